"""Convex and concave JAX functions in a PySCIPOpt model, for mixed-integer problems."""

from cyxla.solvers.scip.expression import Expression, set_objective
from cyxla.solvers.scip.function import Function
from cyxla.solvers.scip.solving import optimize

__all__ = ["Expression", "Function", "optimize", "set_objective"]
