"""The functions that both versions compile, and their right values from NumPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

X = np.array([0.5, 2.0, 1.25, 0.75])
MATRIX = np.cos(np.outer(np.arange(40.0), np.arange(40.0))) + 40 * np.eye(40)


def wave(x):
    return jnp.sin(x) * x + jnp.exp(-x)


def chain(x):
    return x[1:] * x[:-1] ** 2


def cubes(x):
    return jnp.sum(x**3) + x[0] * x[1]


def control_flow(x):
    doubled = jax.lax.while_loop(lambda y: y[0] < 100, lambda y: 2 * y, x)
    last, sums = jax.lax.scan(lambda total, y: (total + y, total + y), 0.0, jnp.sort(x))
    return doubled, jax.lax.cond(last > 0, jnp.negative, jnp.square, sums)


def factorise(a):
    return jnp.linalg.cholesky(a), jnp.linalg.solve(a, a[0] + 1), jnp.linalg.eigvalsh(a), a @ a


def narrow(n, flags, y, z):
    return n * 3, ~flags, y + 1, z * z


def tree(state, power, *, scale):
    return {"sum": scale * (state["a"] + state["b"][0]) ** power, "parts": (state["a"],)}


def decay(t, y, rate):
    return -rate * y


def diffusion(t, y):
    padded = jnp.pad(y, 1)
    return padded[:-2] - 2 * y + padded[2:]


def distance(x, centre):
    return jnp.sum((x - centre) ** 2)


def total(x, centre):
    return jnp.sum(x)


class Case(NamedTuple):
    function: Callable[..., Any]
    inputs: list[Any]
    outputs: list[Any]
    options: dict[str, Any]


def _cases():
    waves = [np.sin(X) * X + np.exp(-X)]
    flow = [256 * X, -np.cumsum(np.sort(X))]
    mixed = [np.int8([1, -2]), np.array([True, False]), np.float32([1.5]), np.complex128([1 + 2j])]
    for generator in ("unrolled", "kernels"):
        chosen = {"generator": generator}
        yield f"wave-{generator}", Case(wave, [X], waves, chosen)
        yield f"baseline-{generator}", Case(wave, [X], waves, chosen | {"target": "x86-64"})
        yield f"control_flow-{generator}", Case(control_flow, [X], flow, chosen)
    yield "dtypes", Case(narrow, mixed, list(narrow(*mixed)), {"generator": "kernels"})
    yield "wave-pjrt", Case(wave, [X], waves, {"engine": "pjrt"})
    small = MATRIX[:3, :3]
    yield "cholesky", Case(jnp.linalg.cholesky, [small], [np.linalg.cholesky(small)], {})
    a = MATRIX
    factors = [np.linalg.cholesky(a), np.linalg.solve(a, a[0] + 1), np.linalg.eigvalsh(a), a @ a]
    yield "lapack", Case(factorise, [a], factors, {"generator": "kernels"})


CASES = dict(_cases())
# The nonzeros of chain's Jacobian, by rows; and the lower triangle of cubes' Hessian.
JACOBIAN = np.column_stack([2 * X[1:] * X[:-1], X[:-1] ** 2]).ravel()
HESSIAN = np.array([6 * X[0], 1, *(6 * X[1:])])
FILES = {name: (case.inputs, case.outputs) for name, case in CASES.items()}
FILES |= {"jacobian": ([X], [JACOBIAN]), "hessian": ([X], [HESSIAN])}
TREE = {"a": X, "b": [2.0]}
