"""Run JAX functions from native code.

Importing this package imports no JAX: the names that compile are loaded on first use.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cyxla.c_functions import c_function
    from cyxla.compiler import Statistics, compile_program
    from cyxla.executable import Executable
    from cyxla.exporting.casadi import to_casadi
    from cyxla.exporting.files import export
    from cyxla.function import CompiledFunction, compile
    from cyxla.holding import hold
    from cyxla.jitting import jit
    from cyxla.loading import load, load_all
    from cyxla.plugins.clients import Client, initialize
    from cyxla.plugins.handlers import register_ffi_target
    from cyxla.program.lowered import LoweredProgram
    from cyxla.program.lowering import lower
    from cyxla.saving import save
    from cyxla.signature import Pattern, Signature, Spec
    from cyxla.solvers.densities import log_density
    from cyxla.solvers.pointers import function_pointer, low_level_callable
    from cyxla.sparse import SparseDerivative, sparse_hessian, sparse_jacobian
    from cyxla.vectorizing import vectorize

if importlib.util.find_spec("cyxla._runtime") is None:
    from cyxla.checkout import yield_to_installed_package

    yield_to_installed_package()
else:
    from cyxla.system import find_dlls

    find_dlls()

from cyxla._runtime import __version__
from cyxla.errors import (
    ArgumentError,
    CyxlaError,
    ExecutionError,
    FileError,
    LoweringError,
    NotFound,
    PerformanceWarning,
    PluginError,
    PrecisionWarning,
    SavingWarning,
    Unsupported,
)
from cyxla.paths import get_include, get_library

_LAZY = {
    "Client": "plugins.clients",
    "CompiledFunction": "function",
    "Executable": "executable",
    "LoweredProgram": "program.lowered",
    "Signature": "signature",
    "Spec": "signature",
    "Statistics": "compiler",
    "compile": "function",
    "compile_program": "compiler",
    "initialize": "plugins.clients",
    "load": "loading",
    "load_all": "loading",
    "save": "saving",
    "export": "exporting.files",
    "to_casadi": "exporting.casadi",
    "Pattern": "signature",
    "lower": "program.lowering",
    "register_ffi_target": "plugins.handlers",
    "SparseDerivative": "sparse",
    "sparse_hessian": "sparse",
    "sparse_jacobian": "sparse",
    "function_pointer": "solvers.pointers",
    "low_level_callable": "solvers.pointers",
    "c_function": "c_functions",
    "hold": "holding",
    "jit": "jitting",
    "log_density": "solvers.densities",
    "vectorize": "vectorizing",
}

__all__ = [
    "ArgumentError",
    "Client",
    "CompiledFunction",
    "CyxlaError",
    "Executable",
    "ExecutionError",
    "FileError",
    "LoweredProgram",
    "LoweringError",
    "NotFound",
    "Pattern",
    "PerformanceWarning",
    "PluginError",
    "PrecisionWarning",
    "SavingWarning",
    "Signature",
    "SparseDerivative",
    "Spec",
    "Statistics",
    "Unsupported",
    "__version__",
    "c_function",
    "compile",
    "compile_program",
    "export",
    "function_pointer",
    "get_include",
    "get_library",
    "hold",
    "initialize",
    "jit",
    "load",
    "load_all",
    "log_density",
    "low_level_callable",
    "lower",
    "register_ffi_target",
    "save",
    "sparse_hessian",
    "sparse_jacobian",
    "to_casadi",
    "vectorize",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'cyxla' has no attribute {name!r}")
    try:
        module = importlib.import_module(f"cyxla.{_LAZY[name]}")
    except ModuleNotFoundError as error:
        error.add_note(f"cyxla.{name} needs cyxla's dependencies; only cyxla.load runs without.")
        raise
    globals()[name] = getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
