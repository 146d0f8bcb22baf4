"""JAX functions in a PySCIPOpt model, for mixed-integer and global optimisation."""

from cyxla.solvers.scip.expression import Expression, ExpressionArray, set_objective
from cyxla.solvers.scip.function import Function
from cyxla.solvers.scip.solving import optimize

__all__ = ["Expression", "ExpressionArray", "Function", "optimize", "set_objective"]
