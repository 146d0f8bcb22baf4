"""Seeded random programs over float64 matrices, whose values stay well conditioned."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def _like(y, x):
    return jnp.resize(y, x.shape)


def _gram(x):
    return x @ x.T + jnp.eye(len(x))


# Each takes two earlier values and a small integer.
STEPS = [
    lambda x, y, k: x + _like(y, x),
    lambda x, y, k: jnp.sin(x * _like(y, x)),
    lambda x, y, k: x / (2 + jnp.cos(_like(y, x))),
    lambda x, y, k: jnp.log1p(x * x) - jnp.exp(-jnp.abs(y[0, 0])),
    lambda x, y, k: jnp.where(x > 0.123, x, _like(y, x) / 2),
    lambda x, y, k: x.T,
    lambda x, y, k: x.reshape(x.shape[::-1])[::-1],
    lambda x, y, k: jnp.concatenate([x, _like(y, x)], k % 2)[:20, :20],
    lambda x, y, k: jnp.pad(x, ((k, 0), (0, 1)))[: len(x), k % 2 :],
    lambda x, y, k: jnp.tanh(x @ _like(y, x).T / x.shape[1]),
    lambda x, y, k: x - x.mean(k % 2, keepdims=True) + y.max(),
    lambda x, y, k: jnp.tanh(jnp.cumsum(x, k % 2)),
    lambda x, y, k: jnp.sort(x, k % 2),
    lambda x, y, k: x[(np.arange(k + 2) * 3) % len(x)],
    lambda x, y, k: x.at[np.array([0, k, k]) % len(x)].add(y[0, 0]),
    lambda x, y, k: lax.dynamic_update_slice(x, y[:1, :1], ((y[0, 0] * 3.3).astype(int), k)),
    lambda x, y, k: lax.cond(y.sum() > 0.123, jnp.cos, lambda v: v[::-1] / 2, x),
    lambda x, y, k: lax.scan(lambda c, row: (jnp.tanh(c + row),) * 2, _like(y, x)[0], x)[1],
    lambda x, y, k: lax.fori_loop(0, k + 1, lambda i, v: jnp.sin(v + i * y[0, 0]), x),
    lambda x, y, k: jax.vmap(jax.grad(lambda row: jnp.sin(row).prod() + row[0] * y[0, 0]))(x),
    lambda x, y, k: jnp.linalg.solve(_gram(x), _like(y, x)),
    lambda x, y, k: jnp.tanh(jnp.linalg.cholesky(_gram(x))),
]


def random_program(seed):
    """A function, and arguments for it. Every third one is a gradient."""
    random = np.random.default_rng(seed)
    args = [random.normal(size=random.choice([1, 2, 3, 5, 17], 2)) for _ in range(2)]
    recipe = [
        (
            STEPS[random.integers(len(STEPS))],
            random.integers(max(0, n - 3), n),
            *random.integers([n, 4]),
        )
        for n in range(2, random.integers(5, 10))
    ]

    def function(*inputs):
        values = list(inputs)
        for step, first, second, k in recipe:
            values.append(step(values[first], values[second], int(k)))
        return values[-1], values[-2], values[0]

    if seed % 3 == 0:
        return jax.value_and_grad(lambda *xs: sum(map(jnp.sum, function(*xs))), (0, 1)), args
    return function, args
