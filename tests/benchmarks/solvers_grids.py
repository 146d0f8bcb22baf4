"""Stiff problems on periodic grids, beside SciPy's BDF with the same pattern and tolerances."""

import resource
import timeit

import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import cyxla as cx
from cyxla.solvers import cvode

TOLERANCES = {"rtol": 1e-6, "atol": 1e-9}


def allen_cahn(u, numpy):
    """Diffusion and a reaction, on a grid of any dimension."""
    spread = sum(numpy.roll(u, s, axis) - u for axis in range(u.ndim) for s in (1, -1))
    return 0.01 * len(u) ** 2 * spread + u - u**3


def start(shape):
    waves = np.meshgrid(*(np.sin(2 * np.pi * np.arange(n) / n) for n in shape))
    return 0.1 + np.prod(waves, axis=0)


def best(function):
    return min(timeit.repeat(function, number=1, repeat=3))


def measure(shape, with_scipy):
    u0 = start(shape)
    problem = cvode.Problem(lambda t, u: allen_cahn(u, jnp), u0)
    ours = best(lambda: problem.solve(u0, [0, 2], **TOLERANCES))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    line = f"{shape!s:14} {problem.jacobian:7} {1e3 * ours:8.1f} ms, process {memory:.0f} MB"
    if with_scipy:
        pattern = cx.sparse_jacobian(lambda u: allen_cahn(u, jnp), u0).to_scipy()

        def peer():
            rhs = lambda t, y: allen_cahn(y.reshape(shape), np).ravel()  # noqa: E731
            return solve_ivp(rhs, (0, 2), u0.ravel(), "BDF", jac_sparsity=pattern, **TOLERANCES)

        end = problem.solve(u0, [0, 2], **TOLERANCES).y[1]
        np.testing.assert_allclose(end.ravel(), peer().y[:, -1], atol=1e-3)
        theirs = best(peer)
        line += f"; SciPy {1e3 * theirs:.1f} ms, {theirs / ours:.1f} times"
    print(line, flush=True)


if __name__ == "__main__":
    measure((2000,), True)
    measure((100, 100), True)
    measure((32, 32, 32), False)
