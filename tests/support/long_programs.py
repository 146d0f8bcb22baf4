"""Seeded random programs whose arrays have long axes that move, shift and shrink."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

LENGTHS = (1, 2, 3, 16, 17, 21, 40, 67)
MOST_ELEMENTS = 1500

Step = Callable[[np.random.Generator, Any, Any], Any]
STEPS: list[Step] = []


def step(function: Step) -> Step:
    STEPS.append(function)
    return function


def any_axis(rng: np.random.Generator, x: Any) -> int:
    is_longest = rng.random() < 0.6
    return int(np.argmax(x.shape) if is_longest else rng.integers(x.ndim))


@step
def curve(rng, x, _):
    functions = [
        jnp.sin,
        jnp.cos,
        jnp.tanh,
        lambda v: jnp.exp(-v * v),
        lambda v: jnp.log(1 + v * v),
    ]
    return functions[rng.integers(len(functions))](x) + x / 2


@step
def transpose(rng, x, _):
    return x.transpose(rng.permutation(x.ndim))


@step
def reshape(rng, x, _):
    divisors = [k for k in range(1, x.size + 1) if x.size % k == 0]
    return x.reshape([(-1,), (rng.choice(divisors), -1), (*x.shape, 1)][rng.integers(3)])


@step
def stretch(rng, x, _):
    axis = any_axis(rng, x)
    start = rng.integers(min(3, x.shape[axis]))
    stop = max(start + 1, x.shape[axis] - rng.choice([0, 1, 9]))
    return lax.slice_in_dim(x, start, stop, int(rng.choice([1, 1, 2, 3])), axis)


@step
def shift(rng, x, _):
    axis = any_axis(rng, x)
    return x * jnp.roll(x, rng.integers(-2, 3), axis) / 2 + jnp.flip(x, axis)


@step
def pad(rng, x, _):
    widths = [(int(rng.choice([0, 0, 1])), 0, 0) for _ in x.shape]
    axis = any_axis(rng, x)
    low = int(rng.choice([0, 2, 17, -1 if x.shape[axis] > 2 else 0]))
    widths[axis] = (
        low,
        int(rng.choice([0, 1, -1 if x.shape[axis] > 2 else 0])),
        int(rng.integers(3)),
    )
    return lax.pad(x, [0.0, x.ravel()[0]][rng.integers(2)], widths)


@step
def concatenate(rng, x, _):
    axis = any_axis(rng, x)
    return jnp.concatenate([x * x, lax.slice_in_dim(x, 0, 1, axis=axis), jnp.zeros_like(x)], axis)


@step
def reduce(rng, x, _):
    total = [jnp.mean, jnp.max, jnp.min][rng.integers(3)](x, any_axis(rng, x), keepdims=True)
    return total if rng.random() < 0.3 else x - total


@step
def accumulate(rng, x, _):
    axis = any_axis(rng, x)
    return lax.cumsum(x, axis, reverse=bool(rng.integers(2))) / x.shape[axis]


@step
def outer(rng, x, _):
    return x[..., None] * rng.normal(size=rng.choice(LENGTHS))


@step
def product(rng, x, _):
    axis = any_axis(rng, x)
    matrix = rng.normal(size=(x.shape[axis], rng.choice(LENGTHS[:5]))) / x.shape[axis]
    return jnp.tensordot(x, matrix, (axis, 0))


@step
def mask(rng, x, _):
    return jnp.where(lax.broadcasted_iota(int, x.shape, any_axis(rng, x)) % 3 == 0, x * x, 0.0)


@step
def take(rng, x, index):
    axis = any_axis(rng, x)
    indices = rng.integers(x.shape[axis], size=rng.choice(LENGTHS)) + [0, index][rng.integers(2)]
    return jnp.take(x, indices, axis, mode="fill", fill_value=0.5)


@step
def window(rng, x, index):
    axis = any_axis(rng, x)
    return lax.dynamic_slice_in_dim(x, index, max(1, x.shape[axis] - rng.choice([1, 3, 60])), axis)


@step
def update(rng, x, index):
    axis = any_axis(rng, x)
    places = [0, -1, index, slice(1, None), slice(0, 2), np.array([0, 0, x.shape[axis] - 1])]
    place = (slice(None),) * axis + (places[rng.integers(len(places))],)
    return x.at[place].add(jnp.sin(x[place]))


@step
def update_slice(rng, x, index):
    axis = any_axis(rng, x)
    start, size = [(index, 1), (1, 1), (1, max(1, x.shape[axis] - 2))][rng.integers(3)]
    return lax.dynamic_update_slice_in_dim(x, -lax.slice_in_dim(x, 0, size, axis=axis), start, axis)


@step
def scan(rng, x, _):
    def advance(state, row):
        return jnp.sin(state) / 2 + row, state * row

    x = jnp.moveaxis(x, any_axis(rng, x), 0)
    last, rows = lax.scan(advance, jnp.zeros_like(x[0]), x, reverse=bool(rng.integers(2)))
    return rows / 2 + last


@step
def iterate(rng, x, _):
    axis = any_axis(rng, x)
    return lax.fori_loop(
        0, int(rng.choice([3, 18])), lambda _, v: (jnp.roll(v, 1, axis) + x) / 2, x
    )


@step
def branch(_, x, index):
    return lax.cond(index > 1, jnp.cos, lambda v: v * x.ravel()[-1], x)


def long_program(seed: int) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A function, and arguments for it. Every other one is differentiated."""
    rng = np.random.default_rng(seed)
    shape = rng.permutation([rng.choice(LENGTHS[3:]), *rng.choice(LENGTHS[:4], rng.integers(2))])

    def function(x, index):
        choices = np.random.default_rng([seed, 1])
        for _ in range(6):
            y = STEPS[choices.integers(len(STEPS))](choices, x, index)
            x = y if y.size <= MOST_ELEMENTS and y.ndim <= 4 else x
        return x

    def gradient(x, index):
        return jax.grad(lambda x: jnp.sum(jnp.sin(function(x, index))))(x)

    return (function, gradient)[seed % 2], (rng.uniform(-1, 1, shape), rng.integers(-3, 20))
