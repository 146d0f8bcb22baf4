"""The stages of one edit. Each step is taken when a stage first needs it, and is then kept."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from ..protocol import Edit, Result
from . import dumps, loading, origins
from .backend import Backend
from .call import Call

if TYPE_CHECKING:
    from .native import Native

_COSTS = ("flops", "transcendentals", "bytes accessed")
_MEMORY = {
    "arguments": "argument_size_in_bytes",
    "results": "output_size_in_bytes",
    "temporaries": "temp_size_in_bytes",
    "aliased": "alias_size_in_bytes",
    "generated code": "generated_code_size_in_bytes",
}


def _analysis(compiled: Any) -> Result:
    estimates, memory = compiled.cost_analysis() or {}, compiled.memory_analysis()
    costs = {name: estimates.get(name, 0) for name in _COSTS}
    rows = {name: f"{n:,.0f}" if estimates and n >= 0 else "unknown" for name, n in costs.items()}
    if costs["flops"] >= 0 and costs["bytes accessed"] > 0:
        rows["flops per byte"] = f"{costs['flops'] / costs['bytes accessed']:.3g}"
    sizes = {name: getattr(memory, field, None) for name, field in _MEMORY.items()}
    return Result(
        lines=[
            "== XLA's estimate of one call",
            *(f"{name:<16}{value:>16}" for name, value in rows.items()),
            "A loop's body counts once.",
            "",
            "== Memory, in bytes",
            *(f"{name:<16}{n:>16,}" for name, n in sizes.items() if n is not None),
        ]
    )


class Pipeline:
    """Nothing here but `timing` and `race` runs the function on values."""

    def __init__(self, edit: Edit, backend: Backend, folder: Path) -> None:
        self._edit, self._backend, self._folder = edit, backend, folder
        self._call = Call(loading.load(edit.source, Path(edit.path)))
        with jax.enable_x64(self._call.x64):
            self._function, self._traced, self._words = self._call.trace(edit.mode)

    @cached_property
    def _lowered(self) -> Any:
        if self._backend.is_present:
            return self._traced.lower()
        return self._traced.lower(lowering_platforms=(self._backend.name,))

    def _compilable(self) -> Any:
        self._backend.require()
        return self._lowered

    @cached_property
    def _compiled(self) -> Any:
        return self._compilable().compile()

    @cached_property
    def _native(self) -> "Native":
        from .native import Native

        self._backend.require()
        zeros = self._edit.structural_zeros or self._edit.mode != "function"
        with jax.enable_x64(self._call.x64):  # a rival's setting may be the one in force
            return Native(self._function, self._call.snippet, self._backend.name, zeros)

    def _sparsity(self) -> Result:
        from .sparsity import sparsity

        return sparsity(self._call, self._edit.mode)

    def run(self, stage: str, raw: bool, rival: "Pipeline | None") -> Result:
        """One stage's result."""
        path = self._edit.path
        stages: dict[str, Callable[[], Result]] = {
            "trace": lambda: Result(facts={"subject": self._words, "x64": self._call.x64}),
            "jaxpr": lambda: origins.jaxpr(self._traced.jaxpr, path),
            "stablehlo": lambda: origins.stablehlo(
                self._lowered.as_text(debug_info=True), path, raw
            ),
            "optimized_hlo": lambda: origins.hlo(
                self._compiled.as_text(), path, metadata=raw, tables=raw
            ),
            "analysis": lambda: _analysis(self._compiled),
            "passes": lambda: dumps.passes(self._compilable(), self._folder, path, raw),
            "llvm_ir": lambda: dumps.llvm_ir(self._compilable(), self._folder, path),
            "plan": lambda: self._native.plan(),
            "ir": lambda: self._native.stages(),
            "assembly": lambda: self._native.code(),
            "timing": lambda: self._native.time(),
            "race": lambda: self._native.time(rival._native if rival else None),
            "sparsity": self._sparsity,
        }
        with jax.enable_x64(self._call.x64):
            return stages[stage]()
