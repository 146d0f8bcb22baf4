"""Ipopt from many starts on a Dask cluster. The problem is compiled once, and sent as code."""

import jax
import jax.numpy as jnp
import numpy as np
from distributed import Client, LocalCluster

from cyxla.solvers import ipopt


def styblinski_tang(x: jax.Array) -> jax.Array:
    """It has two minima along each axis, of which that near -2.9 is the lower."""
    return jnp.sum(x**4 - 16 * x**2 + 5 * x) / 2


def multistart(client: Client) -> ipopt.Result:
    """The best of 64 local optima."""
    problem = ipopt.Problem(styblinski_tang, np.zeros(3), bounds=(-5, 5))
    shared = client.scatter(problem, broadcast=True)  # each worker loads it once
    starts = np.random.default_rng(0).uniform(-5, 5, (64, 3))
    results = client.gather([client.submit(ipopt.Problem.solve, shared, x0) for x0 in starts])
    return min((result for result in results if result.success), key=lambda result: result.fun)


def local_cluster() -> LocalCluster:
    """Two worker processes on this machine."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )


if __name__ == "__main__":
    with local_cluster() as cluster, Client(cluster) as client:
        best = multistart(client)
    print(f"{best.fun:.4f} at {best.x}")
