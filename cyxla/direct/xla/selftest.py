"""Runs every kind of step against `jax.jit`. `trust` starts this in a child, since it may crash."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cyxla.direct.packing import with_plan
from cyxla.direct.xla import baseline
from cyxla.direct.xla.reader import read
from cyxla.executable import instantiate
from cyxla.program.lowering import lower
from cyxla.program.packing import source_of


def _every_step(x: jax.Array, matrix: jax.Array) -> Any:
    def advance(state: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jnp.sort(jnp.sin(state + row))
        return state, jax.lax.cond(state[0] > row[0], jnp.sort, jnp.cumsum, state * row)

    gram = matrix @ matrix.T + np.eye(len(matrix))
    settled = jax.lax.while_loop(lambda y: y[-1] > 0.01, lambda y: jnp.sort(y / 2), jnp.abs(x) + 1)
    scanned = jax.lax.scan(advance, x, matrix)
    return x, matrix.T, jnp.linalg.cholesky(gram), jnp.argsort(-x), settled, scanned


def main(convention: str) -> None:
    """Prints "passed" only if every result agrees."""
    jax.config.update("jax_enable_x64", True)
    random = np.random.default_rng(0)
    arguments = [random.normal(size=96), random.normal(size=(96, 96))]
    program = lower(_every_step, arguments, platform="cpu")
    compiled, objects = baseline.compile_for(program.stablehlo, None)
    plan, _ = read(
        compiled.serialized,
        program.signature,
        comparator_returns=convention == "returns",
        objects=objects,
    )
    results = instantiate(with_plan(source_of(program), plan)).run(arguments)
    expected = jax.tree.leaves(jax.jit(_every_step)(*arguments))
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-10)
    print("passed")


if __name__ == "__main__":
    main(sys.argv[1])
