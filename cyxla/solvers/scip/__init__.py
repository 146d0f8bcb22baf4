"""Convex and concave JAX functions in a PySCIPOpt model, for mixed-integer problems."""

from cyxla.solvers.scip.expression import Expression, optimize, set_objective
from cyxla.solvers.scip.function import Function

__all__ = ["Expression", "Function", "optimize", "set_objective"]
