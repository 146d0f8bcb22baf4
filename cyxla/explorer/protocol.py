"""What the explorer asks of its worker, and what it gets back: one line of JSON each way.

The worker imports this too, so it needs only the standard library.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

PLATFORMS = ("cpu", "gpu", "tpu")
MODES = ("function", "gradient", "jacobian", "hessian")
# On standard output it ends what the interpreter printed as it started, and replies follow. On
# standard error it ends what was printed before a reply, since two pipes keep no common order.
MARK = b"\0cyxla\0"

# The snippet's lines that made an instruction: the line itself, and then its callers.
Origin: TypeAlias = Sequence[int]


class Stage(NamedTuple):
    """A step of the worker's. It is tried only once the one that it `needs` has succeeded."""

    title: str
    needs: str | None
    language: str = "text"
    eager: bool = False  # made after every edit, even if its pane is not in view
    uses_cyxla: bool = False


STAGES = {
    "trace": Stage("Tracing", None),
    "jaxpr": Stage("Jaxpr", "trace", "jaxpr", eager=True),
    "stablehlo": Stage("StableHLO", "trace", "mlir", eager=True),
    "optimized_hlo": Stage("Optimized HLO", "stablehlo", "hlo", eager=True),
    "analysis": Stage("Analysis", "optimized_hlo", eager=True),
    "passes": Stage("Passes", "stablehlo", "hlo"),
    "llvm_ir": Stage("LLVM IR", "stablehlo", "llvm"),
    "plan": Stage("Plan", "stablehlo", "prose", uses_cyxla=True),
    "ir": Stage("IR", "plan", "ir", uses_cyxla=True),
    "assembly": Stage("Assembly", "plan", "assembly", uses_cyxla=True),
    "sparsity": Stage("Sparsity", "trace", uses_cyxla=True),
    "timing": Stage("Timing", "plan", uses_cyxla=True),
    "race": Stage("Timing", "timing", uses_cyxla=True),  # this edit and another, taking turns
}
TIMED = ("timing", "race")
PANE_STAGES = tuple(name for name in STAGES if name not in ("trace", *TIMED))


def chain(stage: str) -> list[str]:
    """The stages that lead to one, ending with itself."""
    needs = STAGES[stage].needs
    return [*(chain(needs) if needs else ()), stage]


class Edit(NamedTuple):
    """One state of the buffer, and how to compile it."""

    source: str
    path: str
    revision: int = 0  # tells equal texts apart: the files that they read may have changed
    mode: str = "function"
    platform: str = "cpu"
    structural_zeros: bool = False


class Job(NamedTuple):
    """One stage of one edit."""

    edit: Edit
    stage: str
    raw: bool = False  # IR keeps its metadata, and passes are compared as plain text
    rival: Edit | None = None  # the other edit in a race


@dataclass
class Result:
    """A stage's text; or why there is none, where "unavailable" is no fault of the snippet's."""

    state: Literal["ok", "failed", "unavailable"] = "ok"
    lines: list[str] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)  # one for each line, or none at all
    facts: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    printed: str = ""

    def origin(self, row: int) -> Origin:
        """Where a line came from, if that is known."""
        return self.origins[row] if row < len(self.origins) else ()


def encode(message: object) -> bytes:
    """A message as it is sent."""
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"  # and the bidi marks
)


def plain_lines(text: str) -> list[str]:
    """A text's lines, with all that a terminal would act on spelled out."""
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    return (text.expandtabs(4) if "\t" in text else text).rstrip("\n").split("\n")
