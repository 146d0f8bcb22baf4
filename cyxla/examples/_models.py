"""Models that several examples differentiate."""

import jax
import jax.numpy as jnp


def rosenbrock(x: jax.Array) -> jax.Array:
    """The chained Rosenbrock function."""
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def _cartpole_rate(state: jax.Array, force: jax.Array) -> jax.Array:
    sin, cos, spin = jnp.sin(state[1]), jnp.cos(state[1]), state[3] * state[3]
    mass = 1 + 0.3 * sin * sin
    push = (force + 0.3 * sin * (0.5 * spin + 9.81 * cos)) / mass
    turn = (-force * cos - 0.15 * spin * cos * sin - 1.3 * 9.81 * sin) / (0.5 * mass)
    return jnp.stack([state[2], state[3], push, turn])


def cartpole_step(state: jax.Array, force: jax.Array, h: float = 0.02) -> jax.Array:
    """One RK4 step of a pole on a cart. The state is position, angle and their rates."""
    k1 = _cartpole_rate(state, force)
    k2 = _cartpole_rate(state + h / 2 * k1, force)
    k3 = _cartpole_rate(state + h / 2 * k2, force)
    k4 = _cartpole_rate(state + h * k3, force)
    return state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def stage(z: jax.Array) -> jax.Array:
    """That step, of a state followed by a force."""
    return cartpole_step(z[:4], z[4])
