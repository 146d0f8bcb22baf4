"""Finds the handlers of custom calls, ours, jaxlib's and other libraries', for libcyxla."""

import contextlib
import ctypes
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cyxla import _runtime
from cyxla.errors import ArgumentError, Unsupported
from cyxla.plugins import lapack
from cyxla.plugins.accelerators import GPU_PLATFORMS

#: The target of a plain C function is this and its name, which starts with LIBM for one of libm's.
C_FUNCTION, LIBM = "c_function.", "libm."

_CPU_MODULES = ("_lapack", "_sparse", "_math")
# In these two GPU modules only a name that ends in _ffi is typed.
_MIXED_GPU_MODULES = ("_solver", "_prng")
_GPU_MODULES = (*_MIXED_GPU_MODULES, "_linalg", "_sparse", "_math", "_hybrid")
_NEEDS_LAPACK = ("_lapack", "_hybrid")
# These give JAX their handlers when they are imported.
_SELF_REGISTERING_GPU_MODULES = ("jaxlib.gpu_rnn", "jaxlib.gpu_triton")
# The custom calls that XLA itself compiles for a GPU.
_COMPILERS_OWN = re.compile(
    r"(__|(mhlo|chlo|stablehlo|xla)[._]|mosaic_gpu|SPMD).*|AllocateBuffer|ApproxTopK|Eigh|"
    r"LayoutConstraint|MoveTo(Host|Device)|(Unp|P)in|Qr|Sharding|TopK|annotate_device_placement"
)


class _Found(NamedTuple):
    handler: Any  # a capsule, or a dictionary of them by stage
    typed: bool
    module: Any = None  # of jaxlib's kernels


# By platform and target: the address, and the object that keeps it valid. Entries last for good.
_registered: dict[tuple[str, str], tuple[int, object]] = {}


def address_of(handler: Any) -> int:
    """Of a capsule, a ctypes or cffi function, or an integer; 0 for anything else."""
    if type(handler).__name__ == "PyCapsule":
        return _runtime.capsule_address(handler)
    if isinstance(handler, ctypes._CFuncPtr | ctypes.c_void_p):  # type: ignore[attr-defined]
        return ctypes.cast(handler, ctypes.c_void_p).value or 0
    if type(handler).__module__ == "_cffi_backend":
        return int(importlib.import_module("cffi").FFI().cast("uintptr_t", handler))
    return handler if type(handler) is int and 0 < handler < 2**64 else 0


def _stages(target: str, platform: str, handler: Any) -> dict[str, int]:
    """The address of each stage, with execute last."""
    given = handler if isinstance(handler, dict) else {"execute": handler}
    if "execute" not in given or given.keys() - _runtime.STAGES.keys():
        raise ArgumentError(
            f"The handler for {target!r} has the stages {list(given)}, but must have 'execute', "
            "and may have 'instantiate', 'prepare', 'initialize' and 'record'."
        )
    addresses = {stage: address_of(given[stage]) for stage in _runtime.STAGES if stage in given}
    for stage, address in addresses.items():
        if stage != "execute" and platform == "cpu":
            raise Unsupported(
                f"The custom call {target!r} is stateful (it has the stage {stage!r}), and on the "
                "CPU cyxla runs only the execute stage. Use a stateless handler, or run it in JAX."
            )
        if not address:
            raise ArgumentError(
                f"The handler for {target!r} must be a capsule, a ctypes or cffi function, or an "
                f"address, but is {given[stage]!r}."
            )
    return addresses


def register(
    target: str,
    platform: str,
    handler: Any,
    *,
    typed: bool = True,
    callers_stack: bool = False,
    command_buffer: bool = False,
) -> None:
    """Gives libcyxla a handler, or a dictionary of them by stage. Raises if it cannot run."""
    stages = _stages(target, platform, handler)
    for stage, address in stages.items():
        _runtime.register_handler(
            target,
            platform,
            address,
            stage=stage,
            untyped=not typed,
            callers_stack=callers_stack,
            command_buffer=command_buffer,
        )
    _registered.setdefault((platform, target), (stages["execute"], handler))


def register_c_function(name: str, address: int = 0, owner: object = None) -> str:
    """Returns its target. Without an address, the name is looked up among the process's symbols."""
    handler = _runtime.register_function(name, address)
    _registered.setdefault(("cpu", C_FUNCTION + name), (handler, owner))
    return C_FUNCTION + name


def _register_types(platform: str) -> None:
    """Gives libcyxla the types of state that libraries have given JAX for a GPU."""
    from cyxla.jax_private.backends import registered_types

    for name, registration in registered_types(platform).items():
        info = address_of(registration.get("type_info"))
        deleter = (ctypes.c_size_t * 3).from_address(info)[2] if info else 0  # of XLA_FFI_TypeInfo
        _runtime.register_type(name, platform, address_of(registration["type_id"]), deleter)


def _kernel_modules(platform: str) -> Iterator[tuple[str, Any]]:
    if platform == "cpu":
        for name in _CPU_MODULES:
            if importlib.util.find_spec(f"jaxlib.cpu.{name}"):
                yield name, importlib.import_module(f"jaxlib.cpu.{name}")
    elif platform in GPU_PLATFORMS:
        from cyxla.jax_private.backends import gpu_kernel_module

        for name in _GPU_MODULES:
            if module := gpu_kernel_module(platform, name):
                yield name, module


def _known_to_jax(platform: str, wanted: set[str]) -> dict[str, _Found]:
    if not wanted or not importlib.util.find_spec("jaxlib"):
        return {}
    found = {}
    for name, module in _kernel_modules(platform):
        for target, capsule in module.registrations().items():
            typed = target.endswith("_ffi") or name not in _MIXED_GPU_MODULES
            found[target] = _Found(capsule, typed, module if name in _NEEDS_LAPACK else None)
    if wanted - found.keys():
        from cyxla.jax_private.backends import registered_handlers

        for name in _SELF_REGISTERING_GPU_MODULES if platform in GPU_PLATFORMS else ():
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        others = {target: _Found(*entry) for target, entry in registered_handlers(platform).items()}
        found = others | found
    return {target: found[target] for target in wanted & found.keys()}


def bind(targets: Iterable[str], platform: str) -> tuple[str, ...]:
    """Gives libcyxla the handlers that can be found, and returns the targets that have one.

    The others may be the compiler's own, such as `Sharding`; if not, compiling will name them.
    """
    targets = tuple(targets)
    for target in targets if platform == "cpu" else ():
        if target.startswith(C_FUNCTION):
            register_c_function(target.removeprefix(C_FUNCTION))
    wanted = {target for target in targets if (platform, target) not in _registered}
    found, replayable = _known_to_jax(platform, wanted), set()
    if targets and platform in GPU_PLATFORMS and sys.modules.get("jax"):
        from cyxla.jax_private.backends import command_buffer_targets

        _register_types(platform)
        replayable = command_buffer_targets(platform)
    for target, (handler, typed, module) in found.items():
        if module is not None:
            lapack.initialize_kernels(module)
        register(target, platform, handler, typed=typed, command_buffer=target in replayable)
    return tuple(target for target in targets if (platform, target) in _registered)


def may_be_with_plugin(platform: str) -> bool:
    """Whether a GPU's plugin may have handlers from JAX that `bind` can no longer see."""
    if platform not in GPU_PLATFORMS or not sys.modules.get("jax"):
        return False
    from cyxla.jax_private.backends import passes_handlers_on

    return passes_handlers_on(platform)


def needs_gpu_handler(target: str) -> bool:
    """Whether a custom call on a GPU is a library's, rather than the compiler's own."""
    return not _COMPILERS_OWN.fullmatch(target)


def share_with_jaxlib(targets: Iterable[str]) -> None:
    """jaxlib compiles a custom call only if it has a handler, so it is told of ours."""
    import jax

    from cyxla.jax_private.backends import registered_handlers

    if ours := bind(targets, "cpu"):
        theirs = registered_handlers("cpu")
        for target in ours:
            if target not in theirs:
                capsule = _runtime.make_capsule(_registered["cpu", target][0])
                jax.ffi.register_ffi_target(target, capsule, platform="cpu")


def register_ffi_target(
    name: str, handler: Any, *, platform: str = "cpu", api_version: int = 1
) -> None:
    """Makes an XLA FFI handler serve a custom call. This needs no JAX.

    Handlers given to `jax.ffi.register_ffi_target` are found without it.

    Args:
        name: The target, as in `jax.ffi.ffi_call(name, ...)`.
        handler: A capsule, a ctypes or cffi function, or an address. It is kept alive for good.
            For a GPU it may be a dict of these by stage: "instantiate", "prepare", "initialize",
            "record" and "execute".
        platform: The platform that it is for.
        api_version: 1 for the typed FFI; 0 for XLA's older convention, which only GPUs run.
    """
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"A custom call's name must be a string, but is {name!r}.")
    if api_version not in (0, 1):
        raise ArgumentError(f"api_version={api_version!r} for {name!r} must be 0 or 1.")
    platform = {"host": "cpu", "gpu": "cuda"}.get(platform.lower(), platform.lower())
    if sys.modules.get("jax"):
        bind([name], platform)  # so that a name that JAX has for another handler is refused
    register(name, platform, handler, typed=bool(api_version))
