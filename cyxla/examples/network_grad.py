"""The value and gradient of a network with two hidden layers of 32."""

import jax
import jax.numpy as jnp
import numpy as np

random = np.random.default_rng(0)
first, second, last = (random.normal(size=shape).T / 6 for shape in [(8, 32), (32, 32), (32,)])


@jax.value_and_grad
def f(x: jax.Array) -> jax.Array:
    hidden = jnp.tanh(jnp.asarray(second) @ jnp.tanh(jnp.asarray(first) @ x))
    return jnp.sum(jnp.asarray(last) * hidden)


args = (np.random.default_rng(8).uniform(0.5, 1.0, 8),)
