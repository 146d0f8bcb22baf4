"""A function's arguments, parted into one vector of variables and one of constants."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from cyxla.errors import ArgumentError
from cyxla.solvers.scip import library
from cyxla.solvers.scip.expression import Expression
from cyxla.solvers.trees import Vector, as_array, is_number_list

_VARIABLES = "variables"  # where a constant has the name of its dtype


class Arguments:
    """The arguments of one application. Those of equal `form` share a program."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        leaves, structure = jax.tree.flatten(arguments, is_leaf=_is_array)
        self.variables: list[Any] = []
        constants, kinds = [np.empty(0)], []
        for leaf in leaves:
            array = np.array(leaf, object) if _holds_variables(leaf) else None
            if array is not None and all(map(_is_variable, array.flat)):
                self.variables.extend(array.flat)
                kinds.append((array.shape, _VARIABLES))
            else:
                array = _constant(leaf)
                constants.append(array.astype(np.float64))
                dtype = array.dtype.name if array.dtype.kind in "biu" else "float64"
                kinds.append((array.shape, dtype))
        self.constants: Vector = np.concatenate(constants, axis=None)
        self.form: tuple[Any, Any] = structure, tuple(kinds)

    def rebuild(self, x: jax.Array, constants: jax.Array) -> Any:
        """While tracing: the arguments as the function takes them."""
        structure, kinds = self.form
        leaves = []
        for shape, kind in kinds:
            if kind == _VARIABLES:
                part, x = jnp.split(x, [math.prod(shape)])
            else:
                part, constants = jnp.split(constants, [math.prod(shape)])
                part = part.astype(kind)
            leaves.append(part.reshape(shape))
        return structure.unflatten(leaves)

    def bounds(self, model: Any) -> tuple[Vector, Vector]:
        """The variables' bounds, which must be finite."""
        pairs = [
            (variable.getLbOriginal(), variable.getUbOriginal()) for variable in self.variables
        ]
        for variable, (lower, upper) in zip(self.variables, pairs, strict=True):
            if not -model.infinity() < lower <= upper < model.infinity():
                raise ArgumentError(
                    f"The variable {variable.name} has the bounds {lower:g} and {upper:g}. Give it "
                    "finite ones with lb <= ub: the curvature is declared and checked between them."
                )
        lowers, uppers = np.array(pairs).T
        return lowers, uppers


def _is_variable(node: Any) -> bool:
    return isinstance(node, library.pyscipopt().Variable)


def _holds_variables(node: Any) -> bool:
    """Whether it is a variable, an array of objects, or a list of only such."""
    if type(node) in (list, tuple):
        return bool(node) and all(map(_holds_variables, node))
    return _is_variable(node) or (isinstance(node, np.ndarray) and node.dtype == object)


def _is_array(node: Any) -> bool:
    return type(node) is list and (_holds_variables(node) or is_number_list(node))


def _constant(leaf: Any) -> NDArray[Any]:
    kind = library.pyscipopt()
    if _holds_variables(leaf) or isinstance(leaf, kind.Expr | kind.GenExpr | Expression):
        raise ArgumentError(
            "An argument must be a variable, a rectangular array of variables, or numbers. For an "
            "expression, add a variable that a constraint makes equal to it, and pass that."
        )
    array = as_array("An argument", leaf)
    if np.iscomplexobj(array) or (array.astype(np.float64).astype(array.dtype) != array).any():
        raise ArgumentError(f"A constant must be real and fit a float64, but is {leaf!r}.")
    return array
