"""`cyxla bench`."""

import argparse
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cyxla import jax_private, timing
from cyxla.arguments import convert
from cyxla.cli import snippets
from cyxla.cli.output import progress, say, table
from cyxla.errors import CyxlaError, NotFound, Unsupported
from cyxla.executable import Executable
from cyxla.signature import Spec

if TYPE_CHECKING:
    from cyxla.program.lowered import LoweredProgram


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Its command line."""
    snippets.add_arguments(parser)
    parser.add_argument(
        "--host-callbacks", action="store_true", help="let the function call back into Python"
    )


def _difference(spec: Spec, ours: Any, theirs: Any) -> str | None:
    """How two results differ by more than rounding, if they do."""
    import jax.numpy as jnp

    if getattr(theirs, "dtype", None) == "V0":  # JAX's float0, the gradient of an integer
        return None
    theirs = convert(spec, theirs)
    if spec.dtype.kind in "biu":
        wrong = ours != theirs
    else:
        tolerance = float(jnp.finfo(spec.dtype).eps) ** 0.5  # type: ignore[no-untyped-call]
        wide = complex if spec.dtype.kind == "c" else float
        ours, theirs = ours.astype(wide), theirs.astype(wide)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        wrong = ~np.isclose(ours, theirs, tolerance, tolerance * scale + 1e-300, equal_nan=True)
    if not wrong.any():
        return None
    return f"{spec.name} has {ours[wrong][0]} where jax.jit has {theirs[wrong][0]}"


def _compile_each(
    program: "LoweredProgram", options: argparse.Namespace
) -> tuple[dict[str, Executable], list[str]]:
    """An executable for each engine that can run the program, and a line on every engine."""
    from cyxla.compiler import compile_program

    executables, lines = {}, []
    for engine in ("direct", "pjrt"):
        settings = {**snippets.compile_options(options), "engine": engine}
        if engine == "pjrt":
            settings["generator"] = "auto"
        try:
            with progress(f"Compiling for {engine}"):
                executables[engine], statistics = compile_program(program, **settings)
        except (Unsupported, NotFound) as error:
            lines.append(f"{engine}: not run. {error}")
            continue
        verb = "compiled" if statistics.compiled else "loaded from the cache"
        seconds = statistics.compile_seconds + statistics.load_seconds
        lines.append(f"{engine}: {verb} in {timing.duration(seconds)}")
    if not executables:
        raise CyxlaError("No engine can run it.\n" + "\n".join(lines))
    return executables, lines


def _waiting(function: Callable[..., Any], values: list[Any]) -> Callable[[], object]:
    """A call of a jitted function that waits for its results in the cheapest way."""
    import jax

    if isinstance(function(*values), jax.Array):
        return lambda: function(*values).block_until_ready()
    return lambda: jax.block_until_ready(function(*values))


def run(options: argparse.Namespace) -> int:
    """Fails if an engine disagrees with `jax.jit`."""
    snippet, program, parameters, _ = snippets.lower(options, host_callbacks=options.host_callbacks)
    import jax

    from cyxla.program.shapes import abstract, needs_x64, with_values

    executables, lines = _compile_each(program, options)
    random = np.random.default_rng(0)
    examples = parameters.flatten(snippet.args, dict(snippet.kwargs))
    values = [with_values(example, random) for example in examples]
    with jax_private.x64(needs_x64([abstract("args", example) for example in examples])):
        with progress("Checking against jax.jit"):
            jitted = jax.jit(lambda *leaves: parameters.call(snippet.f, leaves))
            on_device = jax.device_put(values)
            try:
                expected = jax.tree.leaves(jax.block_until_ready(jitted(*on_device)))
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                raise CyxlaError(f"jax.jit cannot run {snippet.path}: {error}") from None
            for engine, executable in executables.items():
                results = program.signature.outputs, executable.run(values), expected
                if problem := next(filter(None, map(_difference, *results)), None):
                    raise CyxlaError(f"The {engine} engine disagrees with jax.jit: {problem}.")
        loops = {}
        arrays = list(map(convert, program.signature.inputs, values))
        for engine, executable in executables.items():
            loops[engine, "C"] = timing.native_loop(executable, arrays)
            loops[engine, "Python"] = timing.python_loop(functools.partial(executable.run, arrays))
        loops["jax.jit", "Python"] = timing.python_loop(_waiting(jitted, on_device))
        with progress("Timing"):
            times = timing.seconds_per_call(loops)

    say(f"{program.name}{program.signature}")
    say("\n".join([*lines, "The results agree with jax.jit.\n"]))
    baseline = times["jax.jit", "Python"]
    rows = [(*key, timing.duration(t), f"{baseline / t:,.1f}x") for key, t in times.items()]
    table([("engine", "called from", "time per call", "against jax.jit"), *rows], "<<>>")
    return 0
