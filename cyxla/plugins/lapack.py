"""Binds LAPACK: jaxlib's kernels to SciPy's, and libcyxla to whatever this Python has."""

import contextlib
import importlib
import importlib.util
import os
import threading
from pathlib import Path
from typing import Any

from cyxla import _runtime, system
from cyxla.errors import CyxlaError, NotFound

_IN_WHEELS = system.choose(
    linux=".libs/*scipy_openblas*.so",
    macos="/.dylibs/*scipy_openblas*.dylib",
    windows=".libs/*scipy_openblas*.dll",
)
_lock = threading.Lock()
_initialized: set[str] = set()


def initialize_kernels(module: Any) -> None:
    """Binds a module of jaxlib's kernels to SciPy's LAPACK, once.

    JAX does so only while lowering, and an unbound kernel is a segmentation fault. jaxlib imports
    SciPy under a lock of its own, which can deadlock with the import lock; so we import it first.
    """
    if module.__name__ in _initialized:
        return
    for name in ("scipy.linalg.cython_blas", "scipy.linalg.cython_lapack"):
        importlib.import_module(name)
    with _lock:
        if module.__name__ not in _initialized:
            module.initialize()
            _initialized.add(module.__name__)


def open_for_libcyxla() -> str | None:
    """Opens the library behind products and served targets, and returns its path if there is one.

    libcyxla looks only beside itself, which misses a SciPy in another folder of `sys.path`.
    """
    if os.environ.get("CYXLA_LAPACK"):
        return _runtime.open_lapack()  # a wrong setting is an error
    for package in ("scipy", "numpy"):
        spec = importlib.util.find_spec(package)
        folder = Path(spec.origin).parents[1] if spec and spec.origin else Path(os.devnull)
        for library in folder.glob(package + _IN_WHEELS):
            with contextlib.suppress(CyxlaError):  # as when another library is already open
                return _runtime.open_lapack(str(library))
    try:
        return _runtime.open_lapack()
    except NotFound:
        return None
