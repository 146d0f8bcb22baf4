"""Optimal control: a model of one stage, solved over a horizon by fatrop or Ipopt."""

from cyxla.solvers.ocp.problem import Problem, Solution

__all__ = ["Problem", "Solution"]
