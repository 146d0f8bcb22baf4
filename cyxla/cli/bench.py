"""`cyxla bench`."""

import argparse
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from cyxla import timing
from cyxla.arguments import convert
from cyxla.cli import snippets
from cyxla.cli.output import say, table
from cyxla.errors import CyxlaError, NotFound, Unsupported
from cyxla.executable import Executable
from cyxla.loading import load_all
from cyxla.plugins.clients import choose_platform
from cyxla.progress import stage
from cyxla.signature import Spec

if TYPE_CHECKING:
    from cyxla.program.lowered import LoweredProgram

_JIT = "jax.jit", "Python"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Its command line."""
    snippets.add_arguments(parser)
    parser.add_argument(
        "--host-callbacks", action="store_true", help="let the function call back into Python"
    )


def _difference(spec: Spec, ours: Any, theirs: Any) -> str | None:
    """How two results differ by more than rounding, if they do."""
    import jax.numpy as jnp

    if theirs is None:
        return None
    if spec.dtype.kind in "biu":
        wrong = ours != theirs
    else:
        tolerance = float(jnp.finfo(spec.dtype).eps) ** 0.5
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
            with stage(f"Compiling for {engine}"):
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


def _time_file(options: argparse.Namespace) -> int:
    """A saved file has no Python function to compare with, and no example arguments."""
    random, rows = np.random.default_rng(0), [("function", "called from", "time per call")]
    for name, entry in load_all(options.snippet).items():
        if not isinstance(entry, Executable):
            continue
        arrays = [
            np.asarray(
                random.uniform(0.5, 1, spec.shape) * (1 + (spec.dtype.kind in "biu"))
            ).astype(spec.dtype)
            for spec in entry.signature.inputs
        ]
        python = timing.python_loop(functools.partial(entry.run, arrays))
        with stage(f"Timing {name}"):
            times = timing.seconds_per_call(
                {"C": timing.native_loop(entry, arrays), "Python": python}
            )
        say(f"{name}{entry.signature}")
        rows += [(name, caller, timing.duration(seconds)) for caller, seconds in times.items()]
    say("Its real arguments are drawn from 0.5 to 1, and its integers are 1.\n")
    table(rows, "<<>")
    return 0


def run(options: argparse.Namespace) -> int:
    """Fails if an engine disagrees with `jax.jit`."""
    if str(options.snippet).endswith(".cyxla"):
        return _time_file(options)
    options.platform = choose_platform(options.platform)
    on_tpu = options.platform == "tpu"
    snippet, program, parameters, _ = snippets.lower(
        options, "cpu" if on_tpu else options.platform, host_callbacks=options.host_callbacks
    )
    from cyxla.cli import reference
    from cyxla.jax_private.backends import tpu_chip_count

    values, theirs = reference.example_values(snippet, parameters), None
    if on_tpu and tpu_chip_count():
        with stage("Running jax.jit"):
            theirs = reference.apart(options, values)
    executables, lines = _compile_each(program, options)
    with stage("Checking against jax.jit"):
        theirs = theirs or reference.here(snippet, program, parameters, values)
        for engine, executable in executables.items():
            results = program.signature.outputs, executable.run(values), theirs.results
            if problem := next(filter(None, map(_difference, *results)), None):
                raise CyxlaError(f"The {engine} engine disagrees with jax.jit: {problem}.")
    loops = {}
    arrays = list(map(convert, program.signature.inputs, values))
    for engine, executable in executables.items():
        loops[engine, "C"] = timing.native_loop(executable, arrays)
        loops[engine, "Python"] = timing.python_loop(functools.partial(executable.run, arrays))
    with stage("Timing"):
        if callable(theirs.calls):
            times = timing.seconds_per_call({**loops, _JIT: theirs.calls})
        else:
            times = {**timing.seconds_per_call(loops), _JIT: theirs.calls}

    if theirs.platform != program.platform:
        lines.append(f"JAX has no {program.platform} device here, so jax.jit ran on the CPU.")
    elif program.platform != "cpu":
        lines.append(f"jax.jit ran on {theirs.platform} too, with its arrays left on the device.")
    say(f"{program.name}{program.signature}")
    say("\n".join([*lines, "The results agree with jax.jit.\n"]))
    rows = [(*key, timing.duration(t), f"{times[_JIT] / t:,.1f}x") for key, t in times.items()]
    table([("engine", "called from", "time per call", "against jax.jit"), *rows], "<<>>")
    return 0
