"""Checks the pytrees that users give a solver, and names the elements of their vectors."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from cyxla.arguments import convert, refuse_masked
from cyxla.errors import ArgumentError
from cyxla.program.shapes import leaf_names
from cyxla.ravel import ravel, ravel_traced, size_of, unravel
from cyxla.signature import Spec
from cyxla.solvers._vectors import first_not_finite

Vector: TypeAlias = NDArray[np.float64]
FLOAT64 = np.dtype(np.float64)


def is_number_list(node: Any) -> bool:
    """Whether a list or a plain tuple holds only numbers, at any depth, and so means an array."""
    return (
        type(node) in (list, tuple)
        and len(node) > 0
        and all(isinstance(item, int | float | np.number) or is_number_list(item) for item in node)
    )


def as_array(name: str, value: Any) -> NDArray[Any]:
    """A leaf as an array of numbers."""
    refuse_masked(name, value)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} is no array: {error}") from None
    kind = array.dtype.kind  # to NumPy a duration is an integer, of whatever unit
    if not (kind in "biufc" or (kind != "m" and jnp.issubdtype(array.dtype, jnp.number))):
        raise ArgumentError(f"{name} must hold numbers, but is {value!r}.")
    return array


def conform(spec: Spec, value: Any) -> NDArray[Any]:
    """A leaf with the spec's shape and dtype, though with any strides."""
    if type(value) is np.ndarray and value.shape == spec.shape and value.dtype == spec.dtype:
        return value
    return convert(spec, value)


def split(name: str, structure: Any, tree: Any) -> list[Any]:
    """What stands in a tree where the structure has its leaves."""
    try:
        return list(structure.flatten_up_to(tree))
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} must have the structure {structure}: {error}") from None


def c_ints(values: Any) -> bytes:
    """A table of indices, as native code takes it."""
    return np.asarray(values, np.intc).tobytes()


class Named(Protocol):
    """A vector whose elements have the user's names."""

    @property
    def size(self) -> int:
        """Its length."""

    def element(self, index: int) -> str:
        """The name of one."""


@dataclass(frozen=True)
class Layout:
    """Where each leaf of a pytree lies in one vector."""

    name: str
    structure: Any
    leaves: tuple[Spec, ...]
    size: int

    @classmethod
    def _of(cls, name: str, tree: Any) -> "Layout":
        leaves, structure = jax.tree.flatten(tree)
        names = leaf_names(name, tree)
        specs = tuple(Spec(n, leaf.shape, FLOAT64) for n, leaf in zip(names, leaves, strict=True))
        return cls(name, structure, specs, size_of(specs))

    @classmethod
    def of_variables(cls, name: str, example: Any) -> "Layout":
        """The layout of a user's start. A list of numbers is an array, as it is in SciPy."""
        tree = jax.tree.map(lambda leaf: as_array(name, leaf), example, is_leaf=is_number_list)
        if not (layout := cls._of(name, tree)).size:
            raise ArgumentError(f"{name} holds no numbers. Give at least one variable.")
        return layout

    @classmethod
    def of_results(cls, name: str, results: Any) -> "Layout":
        """The layout of what `jax.eval_shape` gave."""
        for leaf_name, leaf in zip(
            leaf_names(name, results), jax.tree.leaves(results), strict=True
        ):
            if not any(jnp.issubdtype(leaf.dtype, kind) for kind in (jnp.floating, jnp.integer)):
                raise ArgumentError(f"{leaf_name} must be real numbers, but is {leaf.dtype}.")
        return cls._of(name, results)

    @functools.cached_property
    def _is_one_array(self) -> bool:
        return jax.tree_util.treedef_is_leaf(self.structure) and len(self.leaves) == 1

    def flatten(self, tree: Any, name: str | None = None) -> Vector:
        """A new vector of a tree's values, which must be finite."""
        if self._is_one_array:
            vector = conform(self.leaves[0], tree).flatten()
        else:
            parts = map(conform, self.leaves, split(name or self.name, self.structure, tree))
            vector = ravel(parts)
        if (at := first_not_finite(vector)) is not None:
            raise ArgumentError(
                f"{name or self.name} must be finite, but is {vector[at]} at {self.element(at)}."
            )
        return vector

    def flatten_traced(self, function: str, result: Any) -> jax.Array:
        """While tracing: the vector of what a function returns, which must be a tree like this."""
        parts = list(map(jnp.asarray, split(f"The result of {function}", self.structure, result)))
        for spec, part in zip(self.leaves, parts, strict=True):
            one_number = part.size == 1 == math.prod(spec.shape)
            if (part.shape != spec.shape and not one_number) or jnp.iscomplexobj(part):
                raise ArgumentError(
                    f"{function} must return {spec.type} for {spec.name}, but returns "
                    f"{part.dtype}{list(part.shape)}."
                )
        return ravel_traced(parts, np.float64)

    def unflatten(self, vector: Any) -> Any:
        """The tree in the last axis of a NumPy or JAX array. Other axes lead every leaf."""
        if self._is_one_array and len(self.leaves[0].shape) == 1:
            return vector
        return self.structure.unflatten(unravel(vector, self.leaves))

    def element(self, index: int) -> str:
        """As in `x0['speed'][3, 1]`."""
        for spec in self.leaves:
            if index < math.prod(spec.shape):
                break
            index -= math.prod(spec.shape)
        position = list(map(int, np.unravel_index(index, spec.shape)))
        return f"{spec.name}{position or ''}"

    def broadcast(self, name: str, value: Any, missing: float) -> Vector:
        """A value for each element, from a tree in which a number or None may stand for a part."""
        if isinstance(value, int | float):
            return np.full(self.size, value, np.float64)
        parts = _spread(name, value, self.structure.unflatten(self.leaves), missing)
        return ravel(parts)


def _real(name: str, value: Any, missing: float) -> Vector:
    def filled(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return list(map(filled, item))
        return missing if item is None else item

    if np.iscomplexobj(array := as_array(name, filled(value))):
        raise ArgumentError(f"{name} must be real, but is {array.dtype}.")
    return array.astype(np.float64)


def _spread(name: str, value: Any, specs: Any, missing: float) -> list[Vector]:
    if isinstance(specs, Spec):
        array = _real(name, value, missing)
        try:
            return [np.broadcast_to(array, specs.shape or (1,))]
        except ValueError:
            raise ArgumentError(
                f"{name} has the shape {array.shape}, which does not fit {specs.name} of the shape "
                f"{specs.shape}. Give one number, or one for each element."
            ) from None
    children, node = jax.tree.flatten(specs, is_leaf=lambda child: child is not specs)
    if value is None or getattr(value, "ndim", None) == 0 or isinstance(value, int | float):
        values = [value] * len(children)
    elif type(specs) in (list, tuple) and (type(value) in (list, tuple) or hasattr(value, "ndim")):
        if len(value) != len(children):
            raise ArgumentError(
                f"{name} has {len(value)} entries for a sequence of {len(children)}. Give one "
                "number, or one entry for each."
            )
        values = list(value)
    else:
        values = split(name, node, value)
    pairs = zip(values, children, strict=True)
    return [
        part for v, child in pairs if child is not None for part in _spread(name, v, child, missing)
    ]
