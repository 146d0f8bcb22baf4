"""The Hessians of 1,000 stages of multiple shooting."""

import jax
import jax.numpy as jnp
import numpy as np

from cyxla.examples._models import stage


def f(z: jax.Array) -> jax.Array:
    hessian = jax.hessian(lambda one: jnp.sum(stage(one)))
    return jnp.asarray(jax.vmap(hessian)(z.reshape(-1, 5)))


args = (np.random.default_rng(5000).uniform(0.5, 1.0, 5000),)
