"""A function's arguments, parted into one vector of variables and one of constants."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from cyxla.arguments import refuse_masked
from cyxla.errors import ArgumentError
from cyxla.solvers.scip import library
from cyxla.solvers.scip.expression import Expression, is_expression
from cyxla.solvers.trees import Vector, as_array, is_number_list

_VARIABLES = "variables"  # where a constant has the name of its dtype


class Arguments:
    """The arguments of one application. Those of equal `form` share a program.

    A linear expression becomes part of the program, with its coefficients among the constants.
    For a function that `is_translated`, any exact expression counts as a variable.
    """

    def __init__(self, arguments: tuple[Any, ...], *, is_translated: bool = False) -> None:
        leaves, structure = jax.tree.flatten(arguments, is_leaf=_is_array)
        inputs: list[Any] = []
        constants, kinds = [np.empty(0)], []
        for leaf in leaves:
            array = _objects(leaf) if _holds_variables(leaf) else None
            if array is not None and is_translated:
                inputs.extend(map(_exact, array.flat))
                kinds.append((array.shape, _VARIABLES))
            elif array is not None and all(map(library.is_linear, array.flat)):
                inputs.extend(array.flat)
                kinds.append((array.shape, _VARIABLES))
            else:
                array = _constant(leaf)
                constants.append(array.astype(np.float64))
                dtype = array.dtype.name if array.dtype.kind in "biu" else "float64"
                kinds.append((array.shape, dtype))
        self.variables, entries = inputs, None
        if not (is_translated or all(isinstance(x, library.pyscipopt().Variable) for x in inputs)):
            self.variables, entries, coefficients = _affine_map(inputs)
            constants.insert(0, coefficients)
        self.constants: Vector = np.concatenate(constants, axis=None)
        self.form: tuple[Any, Any, Any] = structure, tuple(kinds), entries

    def rebuild(self, x: jax.Array, constants: jax.Array) -> Any:
        """While tracing: the arguments as the function takes them."""
        structure, kinds, entries = self.form
        if entries is not None:
            rows, columns = np.transpose(entries)
            coefficients, constants = jnp.split(constants, [len(entries)])
            terms = coefficients * jnp.append(x, 1)[columns]
            x = jax.ops.segment_sum(terms, rows, rows[-1] + 1, indices_are_sorted=True)
        leaves = []
        for shape, kind in kinds:
            if kind == _VARIABLES:
                part, x = jnp.split(x, [math.prod(shape)])
            else:
                part, constants = jnp.split(constants, [math.prod(shape)])
                part = part.astype(kind)
            leaves.append(part.reshape(shape))
        return structure.unflatten(leaves)


def _affine_map(expressions: list[Any]) -> tuple[list[Any], tuple[tuple[int, int], ...], Vector]:
    """The variables, and the entries and coefficients of a matrix. Column -1 is the constant."""
    columns: dict[int, int] = {}
    variables: list[Any] = []
    entries, coefficients = [], []
    for row, expression in enumerate(expressions):
        constant = 0.0
        for term, coefficient in expression.terms.items():
            if not len(term):
                constant += coefficient
                continue
            if (column := columns.setdefault(term[0].ptr(), len(columns))) == len(variables):
                variables.append(term[0])
            entries.append((row, column))
            coefficients.append(coefficient)
        entries.append((row, -1))
        coefficients.append(constant)
    return variables, tuple(entries), np.array(coefficients, np.float64)


def _exact(element: Any) -> Any:
    """PySCIPOpt's expression for one element of an array, or a float."""
    if is_expression(element):
        return element.expr if isinstance(element, Expression) else element
    if (number := _constant(element)).ndim:
        raise ArgumentError("An array of variables must be rectangular. Pass its rows as a tuple.")
    return float(number)


def _objects(leaf: Any) -> NDArray[Any]:
    refuse_masked("An argument", leaf)
    return np.array(leaf, object)


def _holds_variables(node: Any) -> bool:
    """Whether it is an expression, an array of objects, or a list of only such."""
    if type(node) in (list, tuple):
        return bool(node) and all(map(_holds_variables, node))
    return is_expression(node) or (isinstance(node, np.ndarray) and node.dtype == object)


def _is_array(node: Any) -> bool:
    return type(node) is list and (_holds_variables(node) or is_number_list(node))


def _constant(leaf: Any) -> NDArray[Any]:
    if _holds_variables(leaf):
        raise ArgumentError(
            "An argument must be a variable, a linear expression, a rectangular array of those, or "
            "numbers. For another expression, add a variable that a constraint makes equal to it, "
            "and pass that."
        )
    array = as_array("An argument", leaf)
    if np.iscomplexobj(array) or (array.astype(np.float64).astype(array.dtype) != array).any():
        raise ArgumentError(f"A constant must be real and fit a float64, but is {leaf!r}.")
    return array
