"""The Hessian of the Lagrangian of Hock and Schittkowski's problem 71."""

import jax
import jax.numpy as jnp
import numpy as np


def lagrangian(x: jax.Array, weights: jax.Array) -> jax.Array:
    objective = x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2]
    product = x[0] * x[1] * x[2] * x[3]
    return weights[2] * objective + weights[0] * product + weights[1] * jnp.sum(x * x)


def f(z: jax.Array) -> jax.Array:
    return jnp.asarray(jax.hessian(lagrangian)(z[:4], z[4:]))


args = (np.random.default_rng(7).uniform(0.5, 1.0, 7),)
