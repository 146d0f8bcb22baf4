"""Elementwise functions, and the values at which they are most likely to go wrong."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e30, -3e9, np.inf, -np.inf, np.nan]


def edge_values(dtype):
    if dtype.kind == "f":
        return np.array(FLOATS, dtype)
    if dtype.kind == "b":
        return np.array([False, True] * 3)
    info = np.iinfo(dtype)
    small = np.array([0, 1, -1, 2, -7, info.bits - 1, info.bits, 100]).astype(dtype)
    return np.concatenate([small, np.array([info.min, info.max], dtype)])


def assert_same(ours, theirs, name=""):
    assert ours.dtype == theirs.dtype, name
    if ours.dtype.kind != "f":
        return np.testing.assert_array_equal(ours, theirs, name)
    np.testing.assert_allclose(ours, theirs, rtol=50 * np.finfo(ours.dtype).eps, err_msg=name)
    zeros = theirs == 0
    np.testing.assert_array_equal(np.signbit(ours[zeros]), np.signbit(theirs[zeros]), name)


def edge_pairs(dtype):
    pairs = np.array(list(itertools.product(edge_values(dtype), repeat=2)), dtype)
    return pairs[:, 0].copy(), pairs[:, 1].copy()


TYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float32",
    "float64",
]

_ANY = {
    **{f.__name__: f for f in (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min)},
    **{f"to_{name}": lambda x, _, name=name: x.astype(name) for name in TYPES},
    "sort": lambda x, y: jnp.sort(jnp.stack([x, y], -1))[..., 0],
}
_NUMBERS = {
    **{f.__name__: f for f in (lax.add, lax.sub, lax.mul, lax.div, lax.rem)},
    **{f.__name__: lambda x, _, f=f: f(x) for f in (lax.neg, lax.sign, jnp.abs)},
    "clamp": lambda x, y: lax.clamp(y, x, jnp.ones_like(x)),
    "floor_divide": jnp.floor_divide,
    "modulo": jnp.mod,
    "cube": lambda x, _: x**3,
    "plus_zero": lambda x, _: x + 0,
    "zero_minus": lambda x, _: 0 - x,
    "times_zero": lambda x, _: x * 0,
    "times_flag": lambda x, y: x * (y > 0),
    "minus_itself": lambda x, _: x - x,
    "sum": lambda x, y: jnp.where(np.array([True, False]), x[..., None], y[..., None]).sum(-1),
}
_BITS = {f.__name__: f for f in (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor)} | {
    "not": lambda x, _: ~x
}
_INTEGERS = {
    **{
        f.__name__: f for f in (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
    },
    **{f.__name__: lambda x, _, f=f: f(x) for f in (lax.clz, lax.population_count)},
}
_UNARY = (
    *(lax.floor, lax.ceil, lax.round, jnp.rint, lax.sqrt, lax.rsqrt, lax.cbrt, lax.is_finite),
    *(lax.sin, lax.cos, lax.tan, lax.exp, lax.expm1, lax.log, lax.log1p, lax.tanh, lax.logistic),
    *(lax.asin, lax.acos, lax.atan, lax.sinh, lax.cosh, lax.asinh, lax.erf, jnp.signbit),
)
_FLOATS = {
    **{f.__name__: f for f in (lax.pow, lax.atan2, jnp.copysign, jnp.hypot, jnp.logaddexp)},
    **{f.__name__: lambda x, _, f=f: f(x) for f in _UNARY},
    **{
        f"power_{p}": lambda x, _, p=p: lax.pow(x, jnp.full_like(x, p))
        for p in (-1, 0, 0.5, 1.5, 2)
    },
    "relu": lambda x, _: jax.nn.relu(x),
    "scaled_twice": lambda x, _: x * 1e10 * 3 / 7,
    "dot": lambda x, y: jnp.einsum(
        "...k,...k", jnp.stack([x, y], -1), jnp.stack([y, y * 0 + 1], -1)
    ),
}

#: For each kind of type, functions of two arrays.
FUNCTIONS = {
    "b": _ANY | _BITS,
    "i": _ANY | _NUMBERS | _BITS | _INTEGERS,
    "u": _ANY | _NUMBERS | _BITS | _INTEGERS,
    "f": _ANY | _NUMBERS | _FLOATS,
}
