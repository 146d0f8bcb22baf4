"""How compiling, loading and memory grow when a program grows tenfold, beside jax.jit.

Run it as `python tests/benchmarks/scaling.py [AXIS ...]`. Each size and way gets a fresh process.
Times are CPU time. Memory is the rise in the process's peak over that step, in resident bytes.
"""

import argparse
import ctypes
import gc
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import cyxla as cx


def steps(n):
    """Each step is a kernel of its own, since XLA fuses nothing across a barrier."""

    def chain(x):
        for step in range(n):
            x = jax.lax.optimization_barrier(jnp.flip(x) * x + step)
        return x

    return chain, np.ones(4)


def arguments(n):
    return lambda *xs: [x * x for x in xs], *[np.ones(4)] * n


def constant_bytes(n):
    random = np.random.default_rng(0)
    reals, integers = random.normal(size=n // 16), random.integers(-(2**62), 2**62, n // 16)
    return lambda i: (jnp.asarray(reals)[i], jnp.asarray(integers)[i]), np.arange(4)


def constant_count(n):
    tables = list(np.random.default_rng(0).normal(size=(n, 16)))
    return lambda x: sum(x @ table for table in tables), np.ones(16)


def _residuals(x):
    return 10 * (x[1:] - x[:-1] ** 2) + jnp.tanh(x[:-1])


def _objective(x):
    return jnp.sum(_residuals(x) ** 2)


def variables(n):
    return jax.value_and_grad(_objective), np.ones(n)


def jacobian(n):
    return cx.sparse_jacobian(_residuals, np.ones(n)), np.ones(n)


def hessian(n):
    return cx.sparse_hessian(_objective, np.ones(n)), np.ones(n)


#: A function of the size that gives a program and its arguments, and the usual size.
AXES = {
    steps: 50,
    arguments: 100,
    constant_bytes: 4_000_000,
    constant_count: 50,
    variables: 20_000,
    jacobian: 20_000,
    hessian: 20_000,
}
WAYS = {"auto": {}, "kernels": {"generator": "kernels"}, "pjrt": {"engine": "pjrt"}, "jit": None}
#: Below this a rise in memory is the allocator's own noise, so it counts as this much.
LEAST_BYTES = 1 << 20


def _status(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measured(task):
    """What a task returns, its seconds, and the rise in peak memory."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, start = _status("VmRSS"), time.process_time()
    result = task()
    return result, time.process_time() - start, max(_status("VmHWM") - before, LEAST_BYTES)


def _measure_jit(function, *examples):
    traced = jax.jit(function).trace(*examples)
    lowered, lowering, _ = measured(traced.lower)
    _, compiling, memory = measured(lowered.compile)
    return {"compile": compiling, "memory": memory, "lower": lowering}


def _measure_ours(options, function, *examples):
    program, lowering, _ = measured(lambda: cx.lower(function, examples))
    (executable, _), compiling, memory = measured(
        lambda: cx.compile_program(program, disk_cache=False, **options)
    )
    with tempfile.TemporaryDirectory() as folder:
        executable.save(path := Path(folder) / "f.cyxla")
        loads = 5 if executable.engine == "direct" else 1  # a plugin compiles as it loads
        loading = min(measured(lambda: cx.load(path))[1] for _ in range(loads))
    chosen = re.search(r"generator: (\w+)", executable.explain())
    figures = {"compile": compiling, "memory": memory, "load": loading, "lower": lowering}
    return figures | {"chosen": chosen[1] if chosen else "pjrt"}


def measure(axis, size, options):
    """A tiny program of the same kind goes first, so that imports and set-up do not count."""
    jax.config.update("jax_enable_x64", True)
    if options == {}:  # it may take another generator for the larger program
        cx.compile(jnp.sin, 1.0, generator="kernels", disk_cache=False)
    for n in (64 if size > 1000 else 2, size):
        function, *examples = axis(n)
        if options is None:
            figures = _measure_jit(function, *examples)
        else:
            figures = _measure_ours(options, function, *examples)
    return figures


def cell(usual, large):
    ratios = (large[name] / usual[name] for name in ("compile", "memory", "load") if name in usual)
    return " / ".join(f"{ratio:.1f}" for ratio in ratios)


def main():
    by_name = {axis.__name__: axis for axis in AXES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("axes", nargs="*", metavar="AXIS", help=", ".join(by_name))
    parser.add_argument("--figures", action="store_true", help="also print seconds and bytes")
    options = parser.parse_args()
    if unknown := set(options.axes) - set(by_name):
        parser.error(f"there is no axis {min(unknown)}")
    print("Growth for ten times the size, as compile time / peak memory / load time.\n")
    print(f"| axis | usual size | {' | '.join(WAYS)} | lowering | auto took |")
    print("|---|--:|" + "--:|" * (len(WAYS) + 1) + "---|")
    context = multiprocessing.get_context(
        "forkserver"
    )  # which has only imported, and never compiled
    context.set_forkserver_preload(["cyxla.function", "cyxla.direct.choice", "cyxla.sparse"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in options.axes or by_name:
            axis, size = by_name[name], AXES[by_name[name]]
            found = {
                way: [pool.submit(measure, axis, n, WAYS[way]).result() for n in (size, 10 * size)]
                for way in WAYS
            }
            usual, large = found["auto"]
            cells = [name.replace("_", " "), f"{size:,}", *(cell(*pair) for pair in found.values())]
            cells.append(f"{large['lower'] / usual['lower']:.1f}")
            cells.append(", then ".join(dict.fromkeys([usual["chosen"], large["chosen"]])))
            print(f"| {' | '.join(cells)} |", flush=True)
            for way, (usual, large) in found.items() if options.figures else ():
                listed = (f"{k} {usual[k]:.3g} to {large[k]:.3g}" for k in usual if k != "chosen")
                print(f"{name}, {way}: {', '.join(listed)}", file=sys.stderr)


if __name__ == "__main__":
    main()
