"""Problems that the solvers' tests share, and ways to make a solve fail or stop."""

import contextlib
import functools
import os
import signal
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
from systems import IS_WINDOWS

# Hock and Schittkowski's problem 71, and its published optimum.
HS071_X = [1.0, 4.74299963, 3.82114998, 1.37940829]
HS071_FUN = 17.0140173
HS071 = {
    "objective": lambda x: x[0] * x[3] * jnp.sum(x[:3]) + x[2],
    "x0": [1, 5, 5, 1],
    "bounds": (1, 5),
    "constraints": lambda x: jnp.array([jnp.prod(x), x @ x]),
    "constraint_bounds": ([25, 40], [None, 40]),
}


def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def robertson(t, y):
    slow, fast = -0.04 * y[0] + 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return jnp.array([slow, -slow - fast, fast])


def failing(message, x, when=lambda x: True):
    """`x`, through a host callback that raises."""

    def callback(value):
        if when(value):
            raise ValueError(message)
        return np.asarray(value)

    return jax.pure_callback(callback, jax.typeof(x), x, vmap_method="sequential")


def runs_while_the_gil_is_held(solve):
    """Whether a long solve in another thread goes on using the CPU while this one has the GIL."""
    before, thread = sys.getswitchinterval(), threading.Thread(target=solve)
    sys.setswitchinterval(1000)  # so the GIL changes hands only where a thread lets it go
    try:
        thread.start()
        clock = time.pthread_getcpuclockid(thread.ident)
        while time.clock_gettime(clock) < 0.02:  # it is past its set-up
            time.sleep(0.001)
        goal, patience = time.clock_gettime(clock) + 0.04, time.monotonic() + 20
        while time.clock_gettime(clock) < goal and time.monotonic() < patience:
            pass
        return time.clock_gettime(clock) >= goal
    finally:
        sys.setswitchinterval(before)
        thread.join()


@contextlib.contextmanager
def ctrl_c_after(seconds):
    """Sends this process SIGINT, from a thread that can run only if the GIL is free."""
    send = signal.raise_signal if IS_WINDOWS else functools.partial(os.kill, os.getpid())
    timer = threading.Timer(seconds, send, [signal.SIGINT])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
