"""Calls from several threads for a long time. It checks every result and that memory stays flat,
and prints the times of single calls as Markdown."""

import argparse
import ctypes
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "support"))

import jax
import numpy as np
from building import compile_native
from c_api import Context, footprint

import cyxla as cx
from cyxla import timing
from cyxla.examples import robertson

PLACES = 1_000_000  # in the histogram of times
POINTS = np.random.default_rng(0).uniform(size=(101, 3))
WAYS = {
    "direct, unrolled": ({"generator": "unrolled"}, 100_000_000),
    "direct, kernels": ({"generator": "kernels"}, 100_000_000),
    "pjrt": ({"engine": "pjrt"}, 1_000_000),
}


def soak(library, what, executable, calls, threads):
    """Prints a row. Memory is compared between the end of the first tenth and the end."""
    answers = POINTS
    if executable:
        answers = np.array([executable.run([point])[0] for point in POINTS])
        np.testing.assert_allclose(answers, jax.vmap(robertson.f)(POINTS), rtol=1e-9)
    tick = 50 if executable and executable.engine == "pjrt" else 1  # nanoseconds to a place
    contexts = [executable and Context(executable) for _ in range(threads)]
    counts = np.full((threads, PLACES), 0)

    def work(thread):
        context = contexts[thread] and contexts[thread].pointer
        sizes = map(ctypes.c_size_t, (*POINTS.shape, calls // threads // 10))
        histogram = counts[thread].ctypes, ctypes.c_int64(PLACES), ctypes.c_int64(tick)
        return library.soak(context, POINTS.ctypes, answers.ctypes, *sizes, *histogram)

    worst, footprints = [], []
    with ThreadPoolExecutor(threads) as pool:
        for _tenth in range(10):
            worst += pool.map(work, range(threads))
            footprints.append(footprint())
    assert min(worst) >= 0, f"{what}: a call failed, or gave a wrong result"
    so_far = counts.sum(0).cumsum()
    quantiles = np.searchsorted(so_far, [0.5 * so_far[-1], 0.999 * so_far[-1]])
    times = [timing.duration(n * 1e-9) for n in (*quantiles * tick, max(worst))]
    times[1] = f"over {times[1]}" if quantiles[1] == PLACES - 1 else times[1]
    megabytes, mappings = footprints[-1] - footprints[0]
    cells = what, threads, f"{so_far[-1]:,}", *times, f"{megabytes * 1024:+.0f} KB"
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    assert megabytes < 4 and mappings < 20, f"{what}: memory is not flat"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of calls")
    scale = parser.parse_args().scale
    jax.config.update("jax_enable_x64", True)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).absolute().with_name("soak.c")
        library = ctypes.CDLL(compile_native(Path(folder, "soak.so"), source, "-shared", "-fPIC"))
    library.soak.restype = ctypes.c_int64
    print("| engine | threads | calls | median | 99.9% | worst | memory |\n|---" + "|--:" * 6 + "|")
    for threads in (4, 1):
        soak(library, "the clock alone", None, int(scale * 1e8), threads)
        for what, (options, calls) in WAYS.items():
            executable = cx.compile(robertson.f, POINTS[0], disk_cache=False, **options).executable
            soak(library, what, executable, int(scale * calls), threads)


if __name__ == "__main__":
    main()
