"""Elementary functions to two or three units in the last place, in the oldest StableHLO.

XLA regroups sums and products with constants, so none of these relies on a rounding.
"""

import math
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import chlo
from jaxlib.mlir.dialects import stablehlo as hlo

from cyxla.signature import BY_NAME


class Array:
    """A float32, float64 or integer value being built. A Python number stands for a constant."""

    def __init__(self, value: Any, dtype: np.dtype[Any]) -> None:
        self.value, self.dtype = value, dtype

    def _type(self, dtype: np.dtype[Any]) -> Any:
        return ir.RankedTensorType.get(
            self.value.type.shape, ir.Type.parse(BY_NAME[dtype.name].mlir)
        )

    def lift(self, other: "Array | float") -> "Array":
        """A number, in this array's shape and type."""
        if isinstance(other, Array):
            return other
        scalar = ir.DenseElementsAttr.get(np.array(other, self.dtype)).get_splat_value()
        splat = ir.DenseElementsAttr.get_splat(self.value.type, scalar)
        return Array(hlo.constant(splat), self.dtype)

    def __call__(self, operation: Any, *others: "Array | float") -> "Array":
        return Array(operation(self.value, *(self.lift(x).value for x in others)), self.dtype)

    def __add__(self, other: "Array | float") -> "Array":
        return self(hlo.add, other)

    def __sub__(self, other: "Array | float") -> "Array":
        return self(hlo.subtract, other)

    def __mul__(self, other: "Array | float") -> "Array":
        return self(hlo.multiply, other)

    def __truediv__(self, other: "Array | float") -> "Array":
        return self(hlo.divide, other)

    def test(self, direction: str, bound: float) -> Any:
        """The flags of a comparison such as "LT"."""
        attribute = hlo.ComparisonDirectionAttr.get(direction)
        return hlo.compare(self.value, self.lift(bound).value, attribute)

    def unless(self, flags: Any, other: "Array | float") -> "Array":
        """These values, but `other` where `flags` are true."""
        return Array(hlo.select(flags, self.lift(other).value, self.value), self.dtype)

    def to(self, dtype: np.dtype[Any], operation: Any = hlo.convert) -> "Array":
        """Converted, or with `hlo.bitcast_convert` reinterpreted."""
        return Array(operation(self._type(dtype), self.value), dtype)


def _bits_type(x: Array) -> np.dtype[Any]:
    return np.dtype(f"i{x.dtype.itemsize}")


def _with_sign_of(x: Array, size: Array) -> Array:
    return size.unless(x.test("LT", 0), size(hlo.negate)).unless(x.test("EQ", 0), x)


def exp2(x: Array) -> Array:
    """Exact at integers."""
    limits = np.finfo(x.dtype)
    x = x(hlo.maximum, -2 * limits.maxexp + 4)(hlo.minimum, limits.maxexp + 1)
    whole = x(hlo.round_nearest_even)
    result = ((x - whole) * math.log(2))(hlo.exponential)
    power = whole.to(_bits_type(x))
    half = power(hlo.shift_right_arithmetic, 1)
    for part in (half, power - half):  # the whole power of two may be out of range
        bits = (part + (limits.maxexp - 1))(hlo.shift_left, limits.nmant)
        result = result * bits.to(x.dtype, hlo.bitcast_convert)
    return result


def log2(x: Array) -> Array:
    """Exact at powers of two."""
    limits, integer = np.finfo(x.dtype), _bits_type(x)
    bits = x.to(integer, hlo.bitcast_convert)
    root = int(np.array(math.sqrt(0.5), x.dtype).view(integer))
    is_odd = hlo.or_(x.test("LT", float(limits.tiny)), hlo.not_(hlo.is_finite(x.value)))
    power = (bits - root)(hlo.shift_right_arithmetic, limits.nmant).unless(is_odd, 0)
    near_one = (bits - power(hlo.shift_left, limits.nmant)).to(x.dtype, hlo.bitcast_convert)
    return near_one(hlo.log) * (1 / math.log(2)) + power.to(np.dtype(np.int32)).to(x.dtype)


def rough_exp2(x: Array) -> Array:
    """Hundreds of units off, but plainly smooth."""
    return (x * math.log(2))(hlo.exponential)


def rough_log2(x: Array) -> Array:
    """Likewise."""
    return x(hlo.log) * (1 / math.log(2))


def _halved_if_large(x: Array) -> tuple[Array, Any]:
    """The size of x; or half of it, where its exponential would overflow before the result."""
    size = x(hlo.abs)
    is_large = size.test("GT", (np.finfo(x.dtype).maxexp - 1) * math.log(2))
    return size.unless(is_large, size * 0.5), is_large


def cosh(x: Array) -> Array:
    """CHLO's own form adds log(1/2) to x, and the exponential magnifies that rounding."""
    size, is_large = _halved_if_large(x)
    growth = size(hlo.exponential)
    half = growth * 0.5
    return (half + x.lift(0.5) / growth) * x.lift(1).unless(is_large, growth)


def sinh(x: Array) -> Array:
    """Likewise."""
    size, is_large = _halved_if_large(x)
    excess = size(hlo.exponential_minus_one)
    ratio = (excess / (excess + 1)).unless(is_large, 0)
    return _with_sign_of(x, (excess + ratio) * 0.5 * x.lift(1).unless(is_large, excess))


def cbrt(x: Array) -> Array:
    """An older XLA raises x to a rounded third. One step of Newton's method mends that."""
    guess = x(hlo.cbrt)
    step = (guess - x / (guess * guess)) * (1 / 3)
    return (guess - step).unless(hlo.not_(hlo.is_finite(step.value)), guess)


def erf(x: Array) -> Array:
    """In float32, CHLO's own form underflows near 0, and an older XLA never quite reaches 1."""
    result = x(chlo.erf)
    if x.dtype == np.float32:
        result = result.unless(x(hlo.abs).test("LT", 1e-10), x * (2 / math.sqrt(math.pi)))
        result = result.unless(x(hlo.abs).test("GE", 3.8325069), x(hlo.sign))
    return result


def log_plus_one(x: Array) -> Array:
    """An older XLA is 128 units off near -0.41. There, this takes log(2 + 2x) - log(2)."""
    if x.dtype != np.float64:
        return x(hlo.log_plus_one)
    is_near = hlo.and_(x.test("GT", -0.5), x.test("LT", -0.35))
    moved = x.unless(is_near, x * 2 + 1)
    return moved(hlo.log_plus_one) - x.lift(0).unless(is_near, math.log(2))


def erf_inv(x: Array) -> Array:
    """Before jax 0.12 this is CHLO's, which meets that fault. There, a Newton step mends it."""
    root = x(chlo.erf_inv)
    if x.dtype != np.float64:
        return root
    is_near = hlo.and_((x * x).test("GT", 0.35), (x * x).test("LT", 0.5))
    slope = (root * root)(hlo.exponential) * (math.sqrt(math.pi) / 2)
    return root.unless(is_near, root - (root(chlo.erf) - x) * slope)


def atanh(x: Array) -> Array:
    """CHLO's own form meets that fault of the logarithm. This one has no negative argument."""
    size = x(hlo.abs)
    quotient = (size * 2 / (x.lift(1) - size)).unless(size.test("GT", 1), math.nan)
    return _with_sign_of(x, quotient(hlo.log_plus_one) * 0.5)
