"""Times the engines beside jax.jit and a bare loop of PJRT calls, and prints Markdown."""

import ctypes
import functools
import os
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "support"))

import jax
import jax.numpy as jnp
import numpy as np
from building import compile_native, python, run
from workloads import WORKLOADS

import cyxla as cx
from cyxla import timing
from cyxla.plugins import discovery
from cyxla.storage.format import COMPILE_OPTIONS

HERE = Path(__file__).absolute().parent
PLUGIN = discovery.find("cpu").path


def bare_loop(library, program, point, expected):
    size, address = ctypes.c_size_t, ctypes.c_void_p
    library.prepare.restype, library.loop.restype = address, ctypes.c_double
    blobs = [
        part for blob in (program.stablehlo, COMPILE_OPTIONS) for part in (blob, size(len(blob)))
    ]
    prepared = address(library.prepare(PLUGIN.encode(), *blobs, size(len(point))))
    outputs = list(map(timing.ordinary_array, program.signature.outputs))
    pointers = (address * 8)(*(output.ctypes.data for output in outputs))
    sizes = (size * 8)(*(output.nbytes for output in outputs))

    def loop(count):
        return library.loop(
            prepared, point.ctypes, pointers, sizes, size(len(outputs)), size(count)
        )

    loop(1)
    assert_close(outputs, expected)
    return loop


def jit_loop(function, *args):
    jitted, on_device = jax.jit(function), jax.device_put(args)
    if isinstance(jitted(*on_device), jax.Array):
        return timing.python_loop(lambda: jitted(*on_device).block_until_ready())
    return timing.python_loop(lambda: jitted(*on_device)[-1].block_until_ready())


def assert_close(results, expected):
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)


def engines(folder):
    bare = ctypes.CDLL(compile_native(folder / "bare.so", HERE / "bare_pjrt.c", "-shared", "-fPIC"))
    ways = {"auto": {}, "kernels": {"generator": "kernels"}, "pjrt": {"engine": "pjrt"}}
    ratios = {"pjrt / auto": [], "jax.jit / auto": [], "pjrt / bare": []}
    print("| workload | auto | kernels | pjrt | bare PJRT | jax.jit |", " | ".join(ratios), "|")
    print("|---" + "|--:" * 8 + "|")
    for name, (function, point, *_) in WORKLOADS.items():
        program, expected = cx.lower(function, [point]), jax.tree.leaves(jax.jit(function)(point))
        loops = {}
        for way, options in ways.items():
            executable, _ = cx.compile_program(program, **options)
            assert_close(executable.run([point]), expected)
            loops[way] = timing.native_loop(executable, [point])
        loops |= {
            "bare": bare_loop(bare, program, point, expected),
            "jax.jit": jit_loop(function, point),
        }
        times = timing.seconds_per_call(loops, rounds=12, seconds=0.012)
        for ratio, values in ratios.items():
            over, under = ratio.split(" / ")
            values.append(times[over] / times[under])
        cells = *map(timing.duration, times.values()), *(f"{r[-1]:,.2f}" for r in ratios.values())
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    means = (f"**{statistics.geometric_mean(values):,.2f}**" for values in ratios.values())
    print("| geometric mean" + " |" * 6, " | ".join(means), "|\n")


def row(what, ours, peer, theirs):
    times = map(timing.duration, (ours, theirs))
    print(f"| {what} | {next(times)} | {peer} | {next(times)} | {ours / theirs:.3f} |")


def from_python(what, function, *args):
    call = functools.partial(cx.compile(function, *args), *args)
    times = timing.seconds_per_call(
        {0: timing.python_loop(call), 1: jit_loop(function, *args)}, seconds=0.15
    )
    row(what, times[0], "`jax.jit`", times[1])


def others(folder):
    print("| what | cyxla | peer | its time | ratio |\n|---|--:|---|--:|--:|")
    from_python("`cx.compile` of robertson, from Python", *WORKLOADS["robertson"][:2])
    from_python(
        "256x256 product, from Python",
        jnp.matmul,
        *np.random.default_rng(0).normal(size=(2, 256, 256)),
    )

    stage = WORKLOADS["stage_jacobian"]
    program = cx.lower(stage.function, [stage.point])
    compiling = min(
        cx.compile_program(program, disk_cache=False)[1].compile_seconds for _ in range(2)
    )
    executable, statistics = cx.compile_program(program)
    assert statistics.loaded
    row("cache hit of stage_jacobian", statistics.load_seconds, "compiling it", compiling)

    executable.save(folder / "stage.cyxla")
    first_call = compile_native(folder / "first_call", HERE / "first_call.c")
    (loading, memory), (opening, _) = (
        min(tuple(map(float, run(first_call, path).stdout.split())) for _ in range(5))
        for path in (folder / "stage.cyxla", PLUGIN)
    )
    what = f"load and first call of stage_jacobian from C ({memory / 1024:.1f} MB resident)"
    row(what, loading, "opening the CPU plugin", opening)

    code = """
        from time import perf_counter as now
        start = now(); import numpy; middle = now(); import cyxla
        print(now() - middle, middle - start)
    """
    ours, numpys = min(tuple(map(float, python(code).split())) for _ in range(5))
    row("`import cyxla` after NumPy", ours, "`import numpy`", numpys)
    run("strip", "-o", folder / "stripped", cx.get_library())
    print(f"\nlibcyxla, stripped: {(folder / 'stripped').stat().st_size / 1000:.0f} KB")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CYXLA_CACHE_DIR"] = scratch
        engines(Path(scratch))
        others(Path(scratch))
