"""Nonlinear programs, solved by Ipopt with exact sparse derivatives and native callbacks."""

from cyxla.solvers.ipopt.problem import Problem, minimize
from cyxla.solvers.ipopt.result import Callback, Multipliers, Result, State

__all__ = ["Callback", "Multipliers", "Problem", "Result", "State", "minimize"]
