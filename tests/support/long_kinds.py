"""Programs of the kinds that keep lanes or loops, each a function of the long axis's length."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax import lax

KINDS = {}


def kind(function):
    KINDS[function.__name__] = function
    return function


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def pendulum(state, torque):
    angle, rate = state
    return state + 0.05 * jnp.stack([rate, torque - jnp.sin(angle) - 0.1 * rate])


def rollout(state, torques):
    return lax.scan(lambda s, u: (pendulum(s, u),) * 2, state, torques)[1]


@kind
def batched_jacobian(n):
    return jax.vmap(jax.jacfwd(pendulum, (0, 1))), normal(n, 2), normal(n)


@kind
def batch_on_the_last_axis(n):
    return jax.vmap(jax.hessian(lambda s: pendulum(s, 1.0).prod()), 1, 2), normal(2, n)


@kind
def shooting_defects(n):
    def defects(z):
        states, torques = z[: 2 * n + 2].reshape(-1, 2), z[2 * n + 2 :]
        gaps = states[1:] - jax.vmap(pendulum)(states[:-1], torques)
        return jnp.concatenate([states[0], gaps.ravel()])

    return lambda z: (defects(z), jax.grad(lambda z: jnp.sum(defects(z) ** 2))(z)), normal(
        3 * n + 2
    )


@kind
def stencil(n):
    def rate(u):
        return jnp.zeros(n).at[1:-1].set(u[2:] - 2 * u[1:-1] + u[:-2]).at[0].set(-u[0]) + jnp.exp(u)

    return rate, normal(n)


@kind
def softmax(n):
    return jax.value_and_grad(jax.nn.logsumexp), normal(n)


@kind
def single_precision(n):
    return lambda x: (jnp.tanh(x) * jnp.log(1 + x * x), jnp.cos(x).max()), np.float32(normal(n))


@kind
def integer_reductions(n):
    def totals(k):
        return k.sum(), k.prod(), k.min(), (k > 0).any(), (k > -9).all(), jnp.bitwise_xor.reduce(k)

    return totals, np.int32(normal(n) * 50) | 1


@kind
def least_squares(n):
    return lambda a, b: jnp.linalg.solve(a.T @ a, a.T @ b), normal(n, 3), normal(n)


@kind
def batched_factorisations(n):
    def solve(a, b):
        factor = jax.scipy.linalg.cho_factor(a @ a.T + jnp.eye(3))
        return jnp.linalg.solve(a + 4 * jnp.eye(3)[::-1], b), jax.scipy.linalg.cho_solve(factor, b)

    return jax.vmap(solve), normal(n, 3, 3), normal(n, 3)


@kind
def batched_orderings(n):
    return jax.vmap(lambda x: (jnp.sort(x), jnp.argmax(x), jnp.cumsum(x), x[x.argmin()])), normal(
        n, 4
    )


@kind
def table_look_up(n):
    return lambda x, table: table[jnp.int32(x * 20)] * x, normal(n), normal(37)


@kind
def springs_on_a_graph(n):
    edges = np.random.default_rng(n).integers(20, size=(2, n))
    return jax.grad(lambda x: jnp.sum(jnp.cos(x[edges[0]] - x[edges[1]]))), normal(20, 2)


@kind
def histogram(n):
    return lambda x: jnp.zeros(5, int).at[jnp.int32(x * 4)].add(1), normal(n)


@kind
def scan_gradient(n):
    return jax.grad(lambda u: jnp.sum(rollout(jnp.array([1.0, 0.0]), u) ** 2)), normal(n)


@kind
def scan_jacobian(n):
    return jax.jacfwd(rollout), normal(2), normal(n)


@kind
def batch_of_long_scans(n):
    return jax.vmap(rollout), normal(18, 2), normal(18, n)


@kind
def long_batch_of_scans(n):
    return jax.vmap(rollout), normal(n, 2), normal(n, 18)


@kind
def time_stepping_of_a_field(n):
    def diffuse(u):
        return lax.fori_loop(0, 21, lambda _, v: (jnp.roll(v, 1) + jnp.roll(v, -1)) / 2 + u / 9, u)

    return diffuse, normal(n)


@kind
def nested_loops(n):
    def advance(state, torque):
        state = lax.fori_loop(0, 17, lambda _, s: pendulum(s, torque), state)
        return state, state[0]

    return lambda s, u: lax.scan(advance, s, u / 9), normal(2) / 9, normal(n)


@kind
def newton_in_each_lane(n):
    def root(a):
        return lax.while_loop(lambda x: abs(x * x - a) > 1e-9, lambda x: (x + a / x) / 2, 1.0)

    return jax.vmap(root), 1 + normal(n) ** 2


@kind
def running_sums(n):
    return lambda x: (jnp.cumsum(x, 0), lax.cummax(x, reverse=True)), normal(n, 2)


@kind
def position_of_the_extreme(n):
    return lambda x: (jnp.argmax(x), jnp.argmin(x, 0)), np.round(normal(n, 2))
