"""The gradient of a cart-pole's cost over 50 steps, by the forces."""

import jax
import jax.numpy as jnp
import numpy as np

from cyxla.examples._models import cartpole_step


def advance(state: jax.Array, force: jax.Array) -> tuple[jax.Array, jax.Array]:
    state = cartpole_step(state, force)
    return state, jnp.sum(state * state)


@jax.grad
def f(forces: jax.Array) -> jax.Array:
    return jax.lax.scan(advance, jnp.array([0.0, 3.0, 0.0, 0.0]), forces)[1].sum()


args = (np.random.default_rng(50).uniform(0.5, 1.0, 50),)
