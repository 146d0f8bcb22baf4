"""A quadrotor of 13 states: position, a quaternion, velocity, and the body's rates of turn.

The formulas take lists of scalars, so that JAX and CasADi share them.
"""

import jax.numpy as jnp
import numpy as np

from cyxla.solvers import ocp

HORIZON, INTERVAL, HOVER, MOST_THRUST = 30, 0.05, 9.81 / 4, 4.0
REST = np.array([0, 0, 0, 1.0, *[0] * 9])
START = REST + np.array([2, -1.5, 1, *[0] * 10])
WEIGHTS = np.array([10.0] * 3 + [1.0] * 4 + [1.0] * 3 + [0.1] * 3)


def rates(x, u):
    (a, b, c, d), (p, q, r) = (x[k] for k in range(3, 7)), (x[k] for k in range(10, 13))
    thrust = u[0] + u[1] + u[2] + u[3]
    return [
        *(x[7], x[8], x[9]),
        *((-b * p - c * q - d * r) / 2, (a * p + c * r - d * q) / 2),
        *((a * q - b * r + d * p) / 2, (a * r + b * q - c * p) / 2),
        *(2 * (b * d + a * c) * thrust, 2 * (c * d - a * b) * thrust),
        (1 - 2 * (b * b + c * c)) * thrust - 9.81,
        *(20 * (u[1] - u[3]) - q * r, 20 * (u[2] - u[0]) + p * r, u[0] - u[1] + u[2] - u[3]),
    ]


def step(x, u, vector=jnp.array):
    h = INTERVAL
    k1 = vector(rates(x, u))
    k2 = vector(rates(x + h / 2 * k1, u))
    k3 = vector(rates(x + h / 2 * k2, u))
    k4 = vector(rates(x + h * k3, u))
    return x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def final_cost(x):
    return 10 * (x - REST).T @ (WEIGHTS * (x - REST))


def cost(x, u):
    return final_cost(x) / 10 + 0.1 * (u - HOVER).T @ (u - HOVER)


def problem(**options):
    limits = {"horizon": HORIZON, "final_cost": final_cost, "control_bounds": (0, MOST_THRUST)}
    return ocp.Problem(step, cost, REST, np.full(4, HOVER), **limits, **options)


def closed_loop(controller, steps=100):
    """Flies with gusts. `controller(state)` gives the thrusts. Returns the states."""
    random, states = np.random.default_rng(0), [START]
    for _ in range(steps):
        state = step(states[-1], controller(states[-1]), np.array)
        state[7:10] += 0.02 * random.normal(size=3)
        states.append(state)
    return np.array(states)
