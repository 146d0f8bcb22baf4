"""Every call into JAX's private modules. Each has a test that runs on every supported JAX."""

from .compiling import CpuExecutable, compile_for_cpu, cpu_topology
from .lowering import RawLowering, deserialize, ir_context, lower, serialize, tracing_settings
from .process import check_process
from .scopes import is_tracing, tracing, without_backends, x64

__all__ = [
    "CpuExecutable",
    "RawLowering",
    "check_process",
    "compile_for_cpu",
    "cpu_topology",
    "deserialize",
    "ir_context",
    "is_tracing",
    "lower",
    "serialize",
    "tracing",
    "tracing_settings",
    "without_backends",
    "x64",
]
