"""Differential-algebraic equations of index 1, solved by SUNDIALS' IDA with native callbacks."""

from cyxla.solvers.cvode.system import Solution
from cyxla.solvers.ida.problem import Problem, solve

__all__ = ["Problem", "Solution", "solve"]
