"""Long counted loops: reusing the pattern of a step gives what stepping through them gives."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from sparse_checks import check_hessian, check_jacobian

from cyxla.sparse import tracer

STEPS = 40
TIMES = np.linspace(0, 1, STEPS)


def rows(x):
    return x.reshape(STEPS, 2)


def mapped(x):
    return lax.map(lambda row: jnp.stack([row[0] * x[0], jnp.sin(row[1]), 2.0]), rows(x))


def accumulated(x):
    total, partial = lax.scan(lambda s, row: (jnp.sin(s + row[0]), s * row[1]), 0.0, rows(x))
    return jnp.append(partial, total)


def backwards(x):
    def step(last, row):
        return jnp.stack([row[0], last[0]]), last[1] * row[1]

    return lax.scan(step, jnp.zeros(2), rows(x), reverse=True)[1]


def timed(x):
    def step(clock, item):
        return clock + 0.1, jnp.sin(item[0] * item[1]) * jnp.cos(clock)

    return lax.scan(step, 0.0, (rows(x), TIMES))[1]


def masked(x):
    masks = np.arange(2 * STEPS).reshape(STEPS, 2) % 3 * 1.0
    return lax.map(lambda item: jnp.sin(item[0] @ item[1]), (rows(x), masks))


def overlapping(x):
    def step(k, y):
        return lax.dynamic_update_slice(y, x[k] * lax.dynamic_slice(x, [2 * k - 3], [2]), [k])

    return lax.fori_loop(2, STEPS, step, x[: STEPS - 5])


def indices_from_a_loop(x):
    return x[lax.scan(lambda k, step: (k + step, k), 0, np.arange(STEPS) % 2 + 1)[1]] ** 2


def nested(x):
    def inner(row):
        return lax.fori_loop(0, 3, lambda _, y: jnp.sin(y * row[0]), row[1])

    return lax.map(inner, rows(x))


def scattered(x):
    return lax.fori_loop(0, STEPS, lambda k, y: y.at[k].add(y[k + 1] * x[2 * k]), x)


#: With whether their steps repeat.
LOOPS = {
    **dict.fromkeys([mapped, accumulated, backwards, timed, masked, overlapping, nested], True),
    **dict.fromkeys([indices_from_a_loop, scattered], False),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_patterns_are_exact(loop, monkeypatch):
    replayed, replay = [], tracer.replay
    monkeypatch.setattr(tracer, "replay", lambda *a: (replay(*a), replayed.append(a))[0])
    pattern, seen = check_jacobian(loop, 2 * STEPS, points=1)
    np.testing.assert_array_equal(pattern.to_scipy().toarray(), seen)
    assert bool(replayed) == LOOPS[loop]
    pattern, seen = check_hessian(lambda x: jnp.sum(loop(x) ** 3), 2 * STEPS, points=1)
    np.testing.assert_array_equal(pattern.to_scipy().toarray(), seen)
