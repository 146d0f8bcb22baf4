"""Ordinary differential equations, solved by SUNDIALS' CVODE with native callbacks."""

from cyxla.solvers.cvode.problem import Problem, Solution, solve

__all__ = ["Problem", "Solution", "solve"]
