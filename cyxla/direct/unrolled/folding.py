"""The primitive operations on constants, and on the ranges of integers."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from cyxla.direct.unrolled.nodes import Node
from cyxla.program.evaluator.operations import DType


def unsigned(dtype: DType) -> DType:
    """The unsigned integer type of the same width."""
    return np.dtype(f"u{dtype.itemsize}")


def signed(dtype: DType) -> DType:
    """The signed integer type of the same width."""
    return np.dtype(f"i{dtype.itemsize}")


@functools.cache
def type_bounds(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _extreme(choose: Any, merge_signs: Any) -> Callable[[Any, Any], Any]:
    """NumPy does not order -0.0 and 0.0."""

    def function(a: Any, b: Any) -> Any:
        if a.dtype.kind != "f":
            return choose(a, b)
        bits = unsigned(a.dtype)
        return np.where(a == b, merge_signs(a.view(bits), b.view(bits)).view(a.dtype), choose(a, b))

    return function


def _power(x: Any, y: Any) -> Any:
    """NumPy takes a square root for the exponent 0.5, which differs at -0.0 and -inf."""
    return np.power(np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), x), y)


def _round_away(x: Any) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _leading_zeros(x: Any) -> Any:
    smeared = x.view(unsigned(x.dtype))
    for step in range(x.dtype.itemsize.bit_length() + 2):
        smeared = smeared | (smeared >> (1 << step))
    return np.bitwise_count(~smeared)


def _shift_right(reinterpret: Callable[[DType], DType]) -> Callable[[Any, Any], Any]:
    return lambda a, b: a.view(reinterpret(a.dtype)) >> b.view(reinterpret(b.dtype))


def _convert(x: Any, dtype: DType) -> Any:
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    low, high = type_bounds(dtype)
    x = np.nan_to_num(x.astype(np.float64), nan=0.0)
    inside = np.where(x < float(high), np.maximum(x, float(low)), 0.0).astype(dtype)
    return np.where(x < float(high), inside, dtype.type(high))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "remainder": np.fmod,
    "power": _power,
    "negate": np.negative,
    "abs": np.abs,
    "copysign": np.copysign,
    "maximum": _extreme(np.maximum, operator.and_),
    "minimum": _extreme(np.minimum, operator.or_),
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "select": np.where,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "popcnt": lambda x: np.bitwise_count(x.view(unsigned(x.dtype))),
    "count_leading_zeros": _leading_zeros,
    "shift_left": operator.lshift,
    "shift_right_logical": _shift_right(unsigned),
    "shift_right_arithmetic": _shift_right(signed),
    "floor": np.floor,
    "ceil": np.ceil,
    "round_nearest_afz": _round_away,
    "round_nearest_even": np.rint,
    "sqrt": np.sqrt,
    "cbrt": np.cbrt,
    "sine": np.sin,
    "cosine": np.cos,
    "atan2": np.arctan2,
    "tanh": np.tanh,
    "exponential": np.exp,
    "exponential_minus_one": np.expm1,
    "log": np.log,
    "log_plus_one": np.log1p,
}


def fold(name: str, dtype: DType, *values: Any) -> Any:
    """A primitive operation on NumPy scalars or arrays."""
    if name == "convert":
        result = _convert(values[0], dtype)
    elif name == "bitcast_convert":
        result = values[0].view(dtype)
    else:
        result = _FUNCTIONS[name](*values)
    return np.asarray(result).astype(dtype, copy=False)[()]


def bounds_of(node: Node) -> tuple[int, int]:
    """The least and the greatest value that an integer node may have."""
    return node.bounds or type_bounds(node.dtype)


_MONOTONE: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": max,
    "minimum": min,
}


def result_bounds(name: str, dtype: DType, operands: tuple[Node, ...]) -> tuple[int, int] | None:
    """The range of an integer result, if it is known not to wrap around."""
    if name in _MONOTONE:
        left, right = map(bounds_of, operands)
        corners = [_MONOTONE[name](a, b) for a in left for b in right]
    elif name == "select":
        corners = [*bounds_of(operands[1]), *bounds_of(operands[2])]
    elif name == "convert" and operands[0].dtype.kind != "f":
        corners = list(bounds_of(operands[0]))
    else:
        return None
    low, high = type_bounds(dtype)
    return (min(corners), max(corners)) if low <= min(corners) and max(corners) <= high else None
