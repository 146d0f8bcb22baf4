"""Hock and Schittkowski's problem 71. The model is JAX; Ipopt calls it without Python."""

import jax
import jax.numpy as jnp
import numpy as np

import cyxla as cx
from hs071 import _solver


def objective(x):
    return x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2]


def constraints(x):
    return jnp.stack([jnp.prod(x), x @ x])


def hessian(x, objective_factor, multipliers):
    """The lower triangle of the Lagrangian's Hessian, row by row."""

    def lagrangian(x):
        return objective_factor * objective(x) + multipliers @ constraints(x)

    return jax.hessian(lagrangian)(x)[np.tril_indices(len(x))]


def solve():
    """Returns Ipopt's status (0 for success), the optimum, and where it is."""
    x = np.array([1.0, 5.0, 5.0, 1.0])
    functions = [objective, jax.grad(objective), constraints, jax.jacfwd(constraints)]
    compiled = [cx.compile(function, x, structural_zeros=True) for function in functions]
    compiled.append(cx.compile(hessian, x, 1.0, np.zeros(2), structural_zeros=True))
    bounds = np.full(4, 1.0), np.full(4, 5.0)
    constraint_bounds = np.array([25.0, 40.0]), np.array([np.inf, 40.0])
    status, optimum = _solver.solve(compiled, x, *bounds, *constraint_bounds)
    return status, optimum, x
