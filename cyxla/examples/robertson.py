"""The right-hand side of Robertson's stiff chemical kinetics."""

import jax
import jax.numpy as jnp
import numpy as np


def f(y: jax.Array) -> jax.Array:
    slow = -0.04 * y[0] + 1e4 * y[1] * y[2]
    fast = 3e7 * y[1] ** 2
    return jnp.stack([slow, -slow - fast, fast])


args = (np.random.default_rng(3).uniform(0.5, 1.0, 3),)
