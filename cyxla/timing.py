"""Measures the time of one call."""

import timeit
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from cyxla.arguments import convert
from cyxla.executable import Executable
from cyxla.signature import Spec

Loop: TypeAlias = Callable[[int], float]  # from a number of calls to the seconds that they took
_Key = TypeVar("_Key")


def ordinary_array(spec: Spec) -> NDArray[Any]:
    """Zeros that start 16 bytes past a 64-byte boundary, as memory from malloc may."""
    raw = np.zeros(spec.nbytes + 64, np.uint8)
    start = (16 - raw.ctypes.data) % 64
    return raw[start : start + spec.nbytes].view(spec.dtype).reshape(spec.shape)


def native_loop(executable: Executable, arguments: Sequence[Any]) -> Loop:
    """Calls `cyxla_execute` from C, on ordinary arrays."""
    signature = executable.signature
    inputs, outputs = (list(map(ordinary_array, s)) for s in (signature.inputs, signature.outputs))
    for array, spec, argument in zip(inputs, signature.inputs, arguments, strict=True):
        array[...] = convert(spec, argument)

    def loop(count: int) -> float:
        sources, results = ([array.ctypes.data for array in a] for a in (inputs, outputs))
        return executable._native.time_calls(sources, results, count)

    return loop


def python_loop(call: Callable[[], object]) -> Loop:
    """Calls a function from Python."""
    return timeit.Timer(call).timeit


def seconds_per_call(
    loops: Mapping[_Key, Loop], *, rounds: int = 7, seconds: float = 0.02
) -> dict[_Key, float]:
    """Each loop's best round. They take turns, so a slow spell of the machine hits them all."""
    counts, best = {}, {}
    for key, loop in loops.items():
        loop(1)
        count = 1
        while (elapsed := loop(count)) < seconds / 2:
            count = min(count * 100, int(count * seconds / max(elapsed, 1e-9)) + 1)
        counts[key], best[key] = count, elapsed / count
    for _ in range(rounds - 1):
        for key, loop in loops.items():
            best[key] = min(best[key], loop(counts[key]) / counts[key])
    return best


def duration(seconds: float) -> str:
    """As in "12.3 ns"."""
    for unit, scale in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds:.3g} s"
