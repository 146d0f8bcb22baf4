"""A driven pendulum, stepped through time by `lax.scan`."""

import jax
import jax.numpy as jnp
import numpy as np


def step(state: jax.Array, torque: jax.Array) -> tuple[jax.Array, jax.Array]:
    angle, rate = state
    rate += 0.05 * (torque - jnp.sin(angle))
    angle += 0.05 * rate
    return jnp.stack([angle, rate]), angle


def f(torques: jax.Array, start: jax.Array) -> jax.Array:
    _, angles = jax.lax.scan(step, start, torques)
    return angles


args = (np.linspace(0.0, 1.0, 16), np.array([0.5, 0.0]))
