"""`cx.lower`: from a function, an `Exported` or StableHLO to a program."""

import contextlib
import dataclasses
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxlib.mlir import ir

from cyxla import jax_private, progress
from cyxla.errors import ArgumentError, LoweringError, warn
from cyxla.plugins import clients
from cyxla.program import callbacks, keys, limits, normal_form
from cyxla.program.lowered import LoweredProgram
from cyxla.program.packing import program_of, source_of
from cyxla.program.precision import warn_of_widening
from cyxla.program.shapes import abstract, argument_names, as_traced, is_key, leaf_names, needs_x64
from cyxla.program.tracing_errors import naming_the_users_code
from cyxla.signature import pattern_of
from cyxla.storage import cache, format


def _lower_for(traced: Any, platform: str, name: str) -> jax_private.RawLowering:
    try:
        return jax_private.lower(traced, platform)
    except (NotImplementedError, ValueError) as error:
        # Without the platform's hardware JAX stops at a callback. The CPU's lowering tells where.
        with contextlib.suppress(NotImplementedError, ValueError):
            if platform != "cpu" and (raw := jax_private.lower(traced, "cpu")).callbacks:
                return raw
        raise LoweringError(f"JAX cannot lower {name} for {platform}: {error}") from error


@progress.stage("tracing")
def lower_leaves(
    function: Callable[..., Any],
    names: Sequence[str],
    examples: Sequence[Any],
    *,
    name: str,
    platform: str,
    host_callbacks: bool,
    wide: bool = False,
) -> tuple[LoweredProgram, Any]:
    """Lowers a function of flat arguments. Also returns the structure of its results."""
    jax_private.check_process()
    shapes = list(map(abstract, names, examples))

    def main(*leaves: Any) -> Any:  # a new function, so that JAX cannot reuse an older trace
        return function(*leaves)

    with jax_private.tracing(wide or needs_x64(examples)):
        types = list(map(as_traced, shapes))
        widened = {k: s.dtype for k, s in enumerate(shapes) if s.dtype != types[k].dtype}
        if platform == "tpu":  # which has no float64, even for this
            widened = {k: dtype for k, dtype in widened.items() if dtype.kind == "i"}
        with naming_the_users_code(name, names):
            traced = jax.jit(main, keep_unused=True).trace(*types)
        results, structure = jax.tree.flatten(traced.out_info)
        result_names = leaf_names("result", traced.out_info)
        for result_name, result in zip(result_names, results, strict=True):
            if not is_key(result.dtype) and result.dtype != jax.dtypes.float0:
                normal_form.check_dtype(result_name, result.dtype)
        raw = _lower_for(traced, platform, name)
        with jax_private.ir_context(), ir.Location.unknown():
            module = ir.Module.parse(raw.bytecode)
            warn_of_widening(traced.jaxpr, module)
            adopted = callbacks.adopt(module, raw.callbacks, platform, allowed=host_callbacks)
            program = normal_form.finish(
                module,
                name,
                platform,
                input_names=names,
                output_names=result_names,
                callbacks=adopted,
                widened=widened,
            )
    return program, structure


def lower_remembered(
    function: Callable[..., Any],
    names: Sequence[str],
    examples: Sequence[Any],
    cache_key: str | None,
    structure: Any,
    *,
    needs_results: bool = True,
    **how: Any,
) -> tuple[LoweredProgram, Any]:
    """As `lower_leaves`, but from and to the disk cache if there is a key. See `keys.of_call`."""
    if not isinstance(cache_key, str | None):
        raise ArgumentError(f"`cache_key` must be a string, but is a {type(cache_key).__name__}.")
    key = None
    if cache_key is not None:
        key = keys.of_call(cache_key, names, examples, (needs_results, structure), how["platform"])
    if key and (file := cache.get(key)):
        with contextlib.suppress(Exception):  # a class of the results may be gone, for one
            saved, results = format.entries(file)
            assert isinstance(saved, format.SavedFunction) and isinstance(
                results, format.SavedArray
            )
            return program_of(saved), pickle.loads(results.values.tobytes())
    program, results = lower_leaves(function, names, examples, **how)
    if key and not program.callbacks:
        try:
            pickled = np.frombuffer(pickle.dumps(results if needs_results else None), np.uint8)
        except Exception as error:  # an object's own __reduce__ may raise anything
            warn(f"cache_key={cache_key!r} is not used, since the results do not pickle: {error}")
        else:
            cache.put(key, format.encode(source_of(program), format.SavedArray("results", pickled)))
    return program, results


def name_of(function: object) -> str:
    """What to call a function in messages and files."""
    return str(getattr(function, "__name__", type(function).__name__))


def _lower_exported(
    exported: jax.export.Exported, shapes: Sequence[Any] | None, platform: str | None
) -> LoweredProgram:
    leaves = list(exported.in_avals) if shapes is None else jax.tree.leaves(shapes)
    if len(leaves) != len(exported.in_avals):
        raise ArgumentError(
            f"The exported function takes {len(exported.in_avals)} arrays, but {len(leaves)} "
            "shapes were given. Give one for each, or none."
        )
    chosen = clients.choose_platform(platform)
    if chosen not in exported.platforms:
        if platform is not None:
            raise LoweringError(
                f"The function was exported for {', '.join(exported.platforms)}, not for {chosen}. "
                f"Export it with platforms=[{chosen!r}]."
            )
        chosen = exported.platforms[0]

    def call(*values: Any) -> Any:
        args, kwargs = jax.tree.unflatten(exported.in_tree, values)
        return exported.call(*args, **kwargs)

    return lower_leaves(
        call,
        [f"arg{number}" for number in range(len(leaves))],
        leaves,
        name=exported.fun_name,
        platform=chosen,
        host_callbacks=False,
        wide=needs_x64([*exported.in_avals, *exported.out_avals]),
    )[0]


def _screened(text: str | bytes) -> str | bytes:
    if isinstance(text, str):
        limits.check_text(text)
        return text.removeprefix("\ufeff")
    if not text.startswith(b"ML\xefR"):  # MLIR's bytecode
        limits.check_text(text.decode("latin-1"))
    return text


def _lower_text(text: str | bytes, shapes: Sequence[Any] | None, platform: str) -> LoweredProgram:
    with jax_private.ir_context() as context, ir.Location.unknown():
        try:
            if isinstance(text, bytes) and b"StableHLO_v" in text[:32]:
                module = jax_private.deserialize(text, context)
            else:
                module = ir.Module.parse(_screened(text))
        except (ir.MLIRError, RuntimeError) as error:
            raise LoweringError(f"The text is not StableHLO: {error}") from error
        callbacks.adopt(module, (), platform, allowed=False)
        program = normal_form.finish(module, "main", platform)
    if shapes is not None:
        given = [
            f"{s.dtype}{list(s.shape)}"
            for s in (abstract("shapes", x) for x in jax.tree.leaves(shapes))
        ]
        if given != [spec.type for spec in program.signature.inputs]:
            raise ArgumentError(
                f"The text has the signature {program.signature}, but the shapes are "
                f"({', '.join(given)}). Leave the shapes out."
            )
    return program


def _lower_function(
    function: Callable[..., Any],
    shapes: Sequence[Any],
    platform: str,
    host_callbacks: bool,
    cache_key: str | None,
) -> LoweredProgram:
    leaves, structure = jax.tree.flatten(tuple(shapes))
    arguments = zip(argument_names(function, len(shapes)), shapes, strict=True)
    names = [leaf for argument in arguments for leaf in leaf_names(*argument)]
    program, _ = lower_remembered(
        lambda *values: function(*jax.tree.unflatten(structure, values)),
        names,
        leaves,
        cache_key,
        structure,
        needs_results=False,
        name=name_of(function),
        platform=platform,
        host_callbacks=host_callbacks,
    )
    return dataclasses.replace(program, pattern=pattern_of(function))


def lower(
    function: Callable[..., Any] | jax.export.Exported | str | bytes,
    shapes: Sequence[Any] | None = None,
    *,
    platform: str | None = None,
    host_callbacks: bool = False,
    cache_key: str | None = None,
) -> LoweredProgram:
    """Lowers a function to StableHLO. This needs neither a plugin nor the platform's hardware.

    Args:
        function: A JAX function, a `jax.export.Exported`, or StableHLO as text or bytecode.
        shapes: One entry for each positional argument: a `jax.ShapeDtypeStruct`, an example array,
            or a pytree of them. A 64-bit shape gives a 64-bit program, whatever JAX's x64 setting.
            An `Exported` and StableHLO know their own.
        platform: "cpu", "cuda", "rocm", "tpu" or a plugin's own. The default is the CPU, unless
            `cx.initialize` or the environment chose another.
        host_callbacks: Whether the program may call back into Python.
        cache_key: Keeps the program on disk under this text, so that later processes skip tracing.
            cyxla cannot see a function change: change the key when it does.
    """
    if shapes is not None and not isinstance(shapes, list | tuple):
        raise ArgumentError(
            f"`shapes` must be a list with one entry for each argument, but is a "
            f"{type(shapes).__name__}. Put it in a list."
        )
    if isinstance(function, jax.export.Exported):
        with limits.explaining_recursion(function.fun_name):
            return _lower_exported(function, shapes, platform)
    if isinstance(function, str | bytes):
        return _lower_text(function, shapes, clients.choose_platform(platform))
    if not callable(function):
        raise ArgumentError(
            f"cx.lower takes a function, a jax.export.Exported or StableHLO text, but got a "
            f"{type(function).__name__}."
        )
    if shapes is None:
        raise ArgumentError("Give the arguments' shapes, as in cx.lower(f, [np.zeros(3)]).")
    chosen = clients.choose_platform(platform)
    with limits.explaining_recursion(name_of(function)):
        return _lower_function(function, shapes, chosen, host_callbacks, cache_key)
