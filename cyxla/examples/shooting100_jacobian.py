"""The Jacobians of 100 stages of multiple shooting."""

import jax
import jax.numpy as jnp
import numpy as np

from cyxla.examples._models import stage


def f(z: jax.Array) -> jax.Array:
    return jnp.asarray(jax.vmap(jax.jacfwd(stage))(z.reshape(-1, 5)))


args = (np.random.default_rng(500).uniform(0.5, 1.0, 500),)
