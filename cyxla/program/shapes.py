"""Examples and shapes as JAX traces them, without narrowing any."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from cyxla.errors import ArgumentError
from cyxla.program.normal_form import check_dtype

_WIDE = ("float64", "complex128", "int64", "uint64")


def parameter_names(function: Callable[..., Any]) -> list[str]:
    """The names of the parameters that can be given by position, as far as they can be told."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """A name for each of the first `count` positions."""
    names = parameter_names(function)[:count]
    return names + [f"arg{number}" for number in range(len(names), count)]


def _check_depth(structure: Any) -> None:
    """Compiling a pytree costs the square of its depth."""
    limit, leaves = sys.getrecursionlimit(), [0] * structure.num_leaves
    if structure.num_nodes - len(leaves) <= limit:
        return
    if structure.walk(lambda depths, _: 1 + max(depths, default=0), int, leaves) > limit:
        raise RecursionError


def leaf_names(name: str, tree: Any) -> list[str]:
    """As in `params['weights'][0]`."""
    if sys.version_info >= (3, 14):  # before that, Python's own limit stops JAX's flattening
        _check_depth(jax.tree.structure(tree))
    return [name + jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]


def is_key(dtype: Any) -> bool:
    """Whether it is the dtype of PRNG keys, which cross the boundary as their key data."""
    return bool(jax.numpy.issubdtype(dtype, jax.dtypes.prng_key))


def is_number(example: Any) -> bool:
    """Whether it is one of Python's own numbers, and not NumPy's."""
    return type(example) in (bool, int, float, complex)


def plain(example: Any) -> Any:
    """A native NumPy array for a pandas Series, a big-endian array and their like."""
    if isinstance(example, jax.Array | np.generic | np.ma.MaskedArray):
        return example
    if not hasattr(example, "__array__") or isinstance(example, type):
        return example
    try:
        array = np.asarray(example)
    except TypeError:  # a symbol of CasADi's, for one, which the caller refuses by its name
        return example
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def abstract(name: str, example: Any) -> jax.ShapeDtypeStruct:
    """A Python number is 64 bits wide, and weakly typed as it is under `jax.jit`."""
    if is_number(example):
        dtype = np.dtype(type(example))
        return jax.ShapeDtypeStruct((), dtype, weak_type=not isinstance(example, bool))
    example = plain(example)
    if not (hasattr(example, "shape") and hasattr(example, "dtype")):
        raise ArgumentError(
            f"Argument {name!r} must be an array, a number or a jax.ShapeDtypeStruct, but is a "
            f"{type(example).__name__}. Close over it, or make it static."
        )
    if not all(isinstance(length, int | np.integer) and length >= 0 for length in example.shape):
        raise ArgumentError(f"Argument {name!r} has the shape {example.shape}. Give fixed lengths.")
    dtype = example.dtype
    if not is_key(dtype):
        dtype = np.dtype(dtype).newbyteorder("=")
        check_dtype(name, dtype)
    weak = bool(getattr(example, "weak_type", False))
    return jax.ShapeDtypeStruct(tuple(map(int, example.shape)), dtype, weak_type=weak)


def with_values(example: Any, random: np.random.Generator) -> Any:
    """An example as it is; for a bare shape, values that no index or logarithm objects to."""
    if not isinstance(example, jax.ShapeDtypeStruct):
        return example
    if is_key(example.dtype):
        return jax.random.split(jax.random.key(0), example.shape)
    scale = 2 if example.dtype.kind in "biu" else 1
    return np.asarray(scale * random.uniform(0.5, 1, example.shape)).astype(example.dtype)


def needs_x64(examples: Sequence[Any]) -> bool:
    """Whether JAX must trace with 64-bit types: the user says so, or these leaves do.

    A Python number follows the arrays, as under `jax.jit`. It counts only where there are none.
    """
    dtypes = [getattr(plain(x), "dtype", None) for x in examples if not is_number(x)]
    dtypes = dtypes or [np.dtype(type(number)) for number in examples]
    return bool(jax.enable_x64.value) or any(getattr(t, "name", None) in _WIDE for t in dtypes)


def as_traced(shape: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    """With x64 off, the 32-bit type that JAX gives a Python number. Any other stays as it is."""
    if not shape.weak_type:
        return shape
    dtype = jax.dtypes.canonicalize_dtype(shape.dtype)
    return jax.ShapeDtypeStruct(shape.shape, dtype, weak_type=True)
