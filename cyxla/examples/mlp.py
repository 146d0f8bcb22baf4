"""A perceptron with one hidden layer, given only the shapes of its arguments."""

import jax
import jax.numpy as jnp


def f(x: jax.Array, layers: list[tuple[jax.Array, jax.Array]]) -> jax.Array:
    *hidden, (weights, bias) = layers
    for inner, offset in hidden:
        x = jnp.tanh(inner @ x + offset)
    return weights @ x + bias


def shape(*lengths: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(lengths, jnp.float32)


args = (shape(8), [(shape(32, 8), shape(32)), (shape(4, 32), shape(4))])
