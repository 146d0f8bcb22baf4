"""Compiles a random program, runs it between guard pages, and compares it with JAX."""

import random
import re
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from exported import Loaded

import cyxla as cx
from cyxla.direct import targets
from cyxla.direct.targets import BASELINES, runs_here
from fuzzing.guard_pages import Guarded
from fuzzing.source import Function, module

TARGETS = (None, *filter(runs_here, BASELINES.get(targets.HOST, ())))
EXPORTS = "source", "library"
_RUNS = 2  # the arrays start at a guard page in the first, and end at one in the second


class Outcome(NamedTuple):
    #: "agreed", "excused" (see `_excuse`), "refused", "wrong" or "raised"; and for a child
    #: process, "crashed" or "stalled"
    verdict: str
    detail: str = ""

    @property
    def is_failure(self) -> bool:
        return self.verdict not in ("agreed", "excused", "refused")


def options_for(seed: int, way: str) -> dict[str, Any]:
    """Options of `cx.compile_program`. `way` is a generator, "pjrt" or a kind of export."""
    if way == "pjrt":
        return {"engine": way}
    rng = random.Random(f"options {seed}")
    zeros, target = rng.random() < 0.4, rng.choice(TARGETS) if rng.random() < 0.7 else None
    if way == "source":
        flags = rng.choice([("-O2",), ("-O3", "-march=native")])
        return {"kind": way, "structural_zeros": zeros, "flags": flags}
    if way == "library":
        return {"kind": way, "structural_zeros": zeros, "target": target}
    return {"generator": way, "structural_zeros": zeros, "target": target}


def built(lowered, options: dict[str, Any]):
    """What runs a program in the way of these options."""
    if "kind" in options:
        return Loaded(lowered, **options)
    return cx.compile_program(lowered, disk_cache=False, **options)[0]


def script(program: Function, options: dict[str, Any]) -> str:
    """A whole file that prints each result's largest difference from jax.jit's."""
    building = "executable, _ = cx.compile_program(program, disk_cache=False, **options)"
    if "kind" in options:
        building = "from exported import Loaded\n    executable = Loaded(program, **options)"
    return f"""{module(program)}
if __name__ == "__main__":
    import cyxla as cx

    jax.config.update("jax_enable_x64", True)
    options = {options}
    program = cx.lower(f, arguments(0))
    {building}
    for run in range({_RUNS}):
        pairs = zip(executable.run(arguments(run)), jax.jit(f)(*arguments(run)))
        print([float(abs(np.subtract(a, np.asarray(b), dtype=float)).max()) for a, b in pairs])
"""


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return np.nan_to_num(abs(a.astype(float) - b), nan=np.inf)
    bits = f"u{a.itemsize}"  # a bool that holds 2 is wrong
    return (a.view(bits) != b.view(bits)).astype(float)


def _difference(results, expected, tolerance: float, spreads=None) -> str:
    """Describes the first result that is too far off, if there is one."""
    for k, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        allowed = tolerance * max(1, abs(theirs).max()) if theirs.dtype.kind == "f" else 0
        wrong = _distance(ours, theirs) > allowed + (2 * spreads[k] if spreads else 0)
        if wrong.any():
            where = tuple(map(int, np.argwhere(wrong)[0]))
            return (
                f"result {k} differs in {wrong.sum()} of {wrong.size} elements; "
                f"at {where} it is {ours[where]}, and JAX gives {theirs[where]}"
            )
    return ""


def _excuse(results, arguments, function: Callable, jitted: Callable, tolerance: float) -> str:
    """Why a difference from jax.jit is no fault, if it is none."""
    expected, rng = jitted(arguments), np.random.default_rng(0)
    spreads = [np.zeros(result.shape) for result in expected]
    for trial in range(12):
        nudged = []
        for a in arguments:
            signs = rng.choice([-1, 1], a.shape if trial % 2 else ())
            nudged.append(
                np.asarray(a + signs * tolerance / 30, a.dtype) if a.dtype.kind == "f" else a
            )
        spreads = list(map(np.maximum, spreads, map(_distance, jitted(nudged), expected)))
    if not _difference(results, expected, tolerance, spreads):
        return "the elements that differ move as far when the arguments are nudged"
    eager = [np.asarray(result) for result in function(*map(jax.numpy.asarray, arguments))]
    return "" if _difference(results, eager, tolerance) else "jax.jit differs from eager JAX"


def _compare(executable, source: str, function: Callable, arguments_of: Callable) -> Outcome:
    quick = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})
    tolerance, outcome = 3e-4 if "float32" in source else 1e-9, Outcome("agreed")

    def jitted(arguments):
        return [np.asarray(result) for result in quick(*arguments)]

    for run in range(_RUNS):
        arguments = arguments_of(run)
        expected = jitted(arguments)
        if not all(np.isfinite(a).all() for a in expected):  # jax.jit can lose a maximum's place
            expected = list(map(np.asarray, function(*map(jax.numpy.asarray, arguments))))
        assert all(np.isfinite(a).all() for a in expected), "a rule let a value grow without bound"
        inputs = [Guarded(a, at_end=bool(run), is_input=True) for a in arguments]
        outputs = [Guarded(a, at_end=bool(run), is_input=False) for a in expected]
        results = executable.run([g.array for g in inputs], out=[g.array for g in outputs])
        if any(guarded.is_overrun() for guarded in outputs):
            return Outcome("wrong", f"run {run} wrote beside a result")
        if difference := _difference(results, expected, tolerance):
            if not (excuse := _excuse(results, arguments, function, jitted, tolerance)):
                return Outcome("wrong", f"in run {run}, {difference}")
            outcome = Outcome("excused", excuse)
    return outcome


def check(program: Function, options: dict[str, Any]) -> Outcome:
    """Faulty code may end this process. Set CYXLA_STRICT, or "auto" hides internal errors."""
    names: dict[str, Any] = {}
    exec(module(program), names)
    with jax.enable_x64(True), warnings.catch_warnings():
        warnings.simplefilter("ignore", cx.PrecisionWarning)  # some programs mix the two floats
        try:
            lowered = cx.lower(names["f"], names["arguments"](0))
            try:
                executable = built(lowered, options)
            except cx.Unsupported as refusal:
                return Outcome(
                    "refused", re.sub(r"\d[\d,]*", "N", str(refusal.__cause__ or refusal))
                )
            return _compare(executable, program.source(), names["f"], names["arguments"])
        except Exception:
            return Outcome("raised", traceback.format_exc(limit=-6))
