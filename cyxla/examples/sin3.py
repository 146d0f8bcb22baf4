"""Three sines: about the least that a call can do."""

import jax
import jax.numpy as jnp
import numpy as np


def f(x: jax.Array) -> jax.Array:
    return jnp.sin(x) * 2


args = (np.random.default_rng(3).uniform(0.5, 1.0, 3),)
