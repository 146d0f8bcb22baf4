"""Compiles a CasADi function's generated C, and calls it from a loop in C."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

import casadi as ca
import numpy as np

FLAGS = ["-O3", "-march=native", "-fno-math-errno"]

# The pointer is volatile so that the compiler cannot hoist the work out of the loop.
_LOOP = """
void repeat(long count, const double **inputs, double **outputs, casadi_int *iw, double *w) {
  __typeof__(twin) *volatile function = twin;
  while (count--) function(inputs, outputs, iw, w, 0);
}
"""


class GeneratedC:
    """A function named ``twin``, built in an empty `folder` and bound to one argument."""

    def __init__(self, function: ca.Function, point: np.ndarray, folder: Path) -> None:
        generator = ca.CodeGenerator("twin")
        generator.add(function)
        source, library = folder / "twin.c", folder / "twin.so"
        source.write_text(generator.dump() + _LOOP)
        shared = ["-shared", "-fPIC", "-fno-semantic-interposition"]
        compiler = os.environ.get("CC", "gcc")
        subprocess.run([compiler, *FLAGS, *shared, source, "-o", library, "-lm"], check=True)
        self._repeat = ctypes.CDLL(os.fspath(library)).repeat
        self._repeat.argtypes = [ctypes.c_long] + [ctypes.c_void_p] * 4
        self._point = point.copy()
        self.results = [np.zeros(function.nnz_out(k)) for k in range(function.n_out())]
        self._arrays = [
            _addresses([self._point], function.sz_arg()),
            _addresses(self.results, function.sz_res()),
            np.zeros(function.sz_iw(), np.int64),
            np.zeros(function.sz_w()),
        ]

    def loop(self, count: int) -> float:
        """The seconds that `count` calls take."""
        pointers = [array.ctypes.data for array in self._arrays]
        start = time.perf_counter()
        self._repeat(count, *pointers)
        return time.perf_counter() - start


def _addresses(arrays: list[np.ndarray], size: int) -> np.ndarray:
    return np.array([array.ctypes.data for array in arrays] + [0] * (size - len(arrays)), np.uintp)
