"""The interpreter exits, or forks, while other threads are inside cyxla."""

import sys

import pytest
from building import python, run

BUSY = """
import atexit, os, signal, sys, threading, time, warnings
import jax, jax.numpy as jnp, numpy as np
import cyxla as cx

small, large = np.eye(3) + 1, np.eye(128) + 1

def calling(function, x, **options):
    compiled = cx.compile(function, x, **options)
    return lambda: compiled(x)

def algebra(x):
    return jnp.linalg.solve(x @ x, x)

def with_callback(x):
    return jax.pure_callback(lambda y: [jnp.sin(y) for _ in range(50)][0], x, x @ x) @ x

def loading():
    cx.compile(algebra, small, generator="kernels").executable.save("f.cyxla")
    return lambda: cx.load("f.cyxla").run([small])

JOBS = {
    "direct": lambda: [calling(jnp.sin, small), calling(jnp.sort, small), loading()],
    "blas": lambda: [calling(algebra, large, engine="direct")] * 2,
    "pjrt": lambda: [calling(f, x, engine="pjrt") for f, x in [(jnp.sin, small), (algebra, large)]],
    "callbacks": lambda: [
        calling(with_callback, large, engine=engine, host_callbacks=True)
        for engine in ("direct", "pjrt", "pjrt")
    ],
}

def keep_busy(kind):
    def repeat(job, started):
        while True:
            job()
            started.set()

    for job in (jobs := JOBS[kind]()):
        started = threading.Event()
        threading.Thread(target=repeat, args=(job, started), daemon=True).start()
        assert started.wait(60)
    return jobs
"""


@pytest.mark.parametrize("kind", ["direct", "blas", "pjrt", "callbacks"])
def test_exit_while_threads_are_calling(kind, tmp_path):
    code = """
atexit.register(lambda: print([job() for job in jobs] and "still working"))
jobs = keep_busy(sys.argv[1])
sys.exit(3)
"""
    done = run(sys.executable, "-c", BUSY + code, kind, status=3, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("still working\n", "")


@pytest.mark.parametrize("kind", ["direct", "blas", "pjrt"])
def test_fork_while_threads_are_calling(kind, tmp_path):
    """Left to itself, OpenBLAS hangs when the process forks during one of its calls."""
    code = """
warnings.simplefilter("ignore")
solve = cx.compile(algebra, large, engine="direct")
solve.executable.save("solve.cyxla")
keep_busy(sys.argv[1])
for _ in range(10):
    if (child := os.fork()) == 0:
        signal.alarm(100)
        results = solve(large), cx.load("solve.cyxla").run([large])[0]
        os._exit(not all(np.allclose(result[0, :2], [128 / 129, -1 / 129]) for result in results))
    print(os.waitpid(child, 0)[1], end="")
"""
    assert python(BUSY + code, kind, cwd=tmp_path) == "0" * 10


def test_a_child_compiles_a_lowered_program_on_its_own_plugin():
    code = """
        import os, warnings, cyxla as cx
        warnings.simplefilter("ignore")
        program = cx.lower(lambda x: 2 * x, [1.0])
        if os.fork() == 0:
            try:
                print(cx.compile_program(program, engine="pjrt")[0].run([4.0])[0], flush=True)
            finally:
                os._exit(0)
        os.wait()
    """
    assert python(code) == "8.0\n"
