"""The Cholesky factor of a 4x4 matrix."""

import jax
import jax.numpy as jnp
import numpy as np


def f(x: jax.Array) -> jax.Array:
    a = x.reshape(4, 4)
    return jnp.asarray(jnp.linalg.cholesky(a @ a.T + jnp.eye(4)))


args = (np.random.default_rng(16).uniform(0.5, 1.0, 16),)
