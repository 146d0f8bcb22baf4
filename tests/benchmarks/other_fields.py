"""Workloads from chemistry, robotics, statistics and molecular physics, with made-up parameters."""

import casadi as ca
import jax
import jax.numpy as jnp
import numpy as np
from workloads import Workload

_random = np.random.default_rng(1)

# A reactor with 10 species and 18 reactions of modified Arrhenius form.
_REACTANTS, _PRODUCTS = _random.integers(10, size=(2, 2, 18))
_FACTOR, _EXPONENT, _BARRIER, _HEAT = _random.uniform(0.5, 2, (4, 18))
_YIELDS = np.vstack([(np.eye(10)[_PRODUCTS] - np.eye(10)[_REACTANTS]).sum(0).T, _HEAT])


def _reactor(x, exp, constant):
    first, second = (x[indices] for indices in _REACTANTS)
    speeds = constant(_FACTOR) * x[10] ** constant(_EXPONENT) * exp(constant(-_BARRIER) / x[10])
    return constant(_YIELDS) @ (speeds * first * second)


# An arm of seven joints: each link's length, offset, and the sine of its twist.
_LINKS = [
    (0, 0.3, 0),
    (0, 0, -1),
    (0, 0.3, 1),
    (0.1, 0, 1),
    (-0.1, 0.4, -1),
    (0, 0, 1),
    (0.1, 0, 1),
]


def _hand_position(angles, sin, cos, matrix):
    pose = matrix(np.eye(4).tolist())
    for joint, (length, offset, twist) in enumerate(_LINKS):
        s, c, straight = sin(angles[joint]), cos(angles[joint]), 1 - abs(twist)
        pose = pose @ matrix(
            [
                [c, -s, 0, length],
                [s * straight, c * straight, -twist, -twist * offset],
                [s * twist, c * twist, straight, straight * offset],
                [0, 0, 0, 1],
            ]
        )
    return pose[:3, 3]


# A Kalman filter that tracks a point in a plane through 30 sightings, given six variances.
_SIGHTINGS = _random.normal(size=(30, 2))
_MOTION, _SENSOR = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)


def _filter_step(state, sighting, variances, diag, linalg):
    mean, spread = _MOTION @ state[0], _MOTION @ state[1] @ _MOTION.T + diag(variances[:4])
    doubt = _SENSOR @ spread @ _SENSOR.T + diag(variances[4:])
    gain, surprise = linalg.solve(doubt, _SENSOR @ spread).T, sighting - _SENSOR @ mean
    terms = surprise.T @ linalg.solve(doubt, surprise), linalg.det(doubt)
    return (mean + gain @ surprise, spread - gain @ _SENSOR @ spread), terms


def _deviance(variances):
    def step(state, sighting):
        state, (distance, volume) = _filter_step(state, sighting, variances, jnp.diag, jnp.linalg)
        return state, distance + jnp.log(volume)

    return jax.lax.scan(step, (jnp.zeros(4), jnp.eye(4)), _SIGHTINGS)[1].sum()


def _deviance_gradient(variances):
    state, total = (ca.SX.zeros(4), ca.SX.eye(4)), 0
    for sighting in _SIGHTINGS:
        state, (distance, volume) = _filter_step(state, sighting, variances, ca.diag, ca)
        total += distance + ca.log(volume)
    return [ca.gradient(total, variances)]


# Five charges that repel each other.
_PAIRS = np.triu_indices(5, 1)


def _energy(x):
    places = x.reshape(-1, 3)
    return jnp.sum(1 / jnp.linalg.norm(places[_PAIRS[0]] - places[_PAIRS[1]], axis=1))


def _energy_hessian(x):
    places = ca.vertsplit(x, 3)
    energy = sum(1 / ca.norm_2(places[i] - places[j]) for i, j in zip(*_PAIRS, strict=True))
    return [ca.hessian(energy, x)[0]]


OTHER_FIELDS = {
    "reactor_jacobian": Workload(
        jax.jacfwd(lambda x: _reactor(x, jnp.exp, jnp.asarray)),
        _random.uniform(0.5, 1, 11),
        lambda x: [ca.jacobian(_reactor(x, ca.exp, ca.DM), x)],
    ),
    "arm_jacobian": Workload(
        jax.jacfwd(lambda q: _hand_position(q, jnp.sin, jnp.cos, jnp.array)),
        _random.uniform(-2, 2, 7),
        lambda q: [ca.jacobian(_hand_position(q, ca.sin, ca.cos, ca.blockcat), q)],
    ),
    "kalman30_grad": Workload(jax.grad(_deviance), _random.uniform(0.5, 1, 6), _deviance_gradient),
    "charges5_hessian": Workload(jax.hessian(_energy), _random.normal(size=15), _energy_hessian),
}
