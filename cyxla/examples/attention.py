"""One head of attention, which a static argument makes causal."""

import jax
import jax.numpy as jnp


def f(queries: jax.Array, keys: jax.Array, values: jax.Array, causal: bool) -> jax.Array:
    length, width = queries.shape
    scores = queries @ keys.T / width**0.5
    if causal:
        scores = jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf)
    return jax.nn.softmax(scores) @ values


tokens = jax.ShapeDtypeStruct((8, 4), jnp.float32)
args = (tokens, tokens, tokens, True)
static_argnums = (3,)
