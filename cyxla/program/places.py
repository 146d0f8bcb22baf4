"""Finds the lines of source that made a module's operations."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cyxla.program.module import callee_of, operations, target_of, unescape

_FRAME = re.compile(r'"((?:[^"\\]|\\.)+)":(\d+):\d+')


def frames_among(locations: Iterable[Any]) -> list[tuple[str, str]]:
    """The files and lines that MLIR's locations name, innermost first."""
    return [(unescape(file), line) for file, line in _FRAME.findall(" ".join(map(str, locations)))]


def place_of(operation: Any) -> str:
    """The line that made an operation; for one inside a library, also the user's line above it."""
    return place_among([operation.location])


def place_among(locations: Iterable[Any]) -> str:
    """Likewise, from the location of an operation and those of the calls around it."""
    frames = frames_among(locations)
    frames = [frame for frame in frames if not frame[0].startswith(str(Path(__file__).parents[1]))]
    own = [frame for frame in frames if "-packages" not in frame[0]]
    shown = dict.fromkeys(frames[:1] + own[:1])
    return ", reached from ".join(":".join(frame) for frame in shown) or "an unknown place"


def first_uses(module: Any) -> tuple[tuple[str, str], ...]:
    """Each kind of operation, custom call and element type, with the line that first has it."""
    firsts: dict[str, Any] = {}
    calls: dict[str | None, Any] = {}
    types = set()
    for operation in operations(module):
        calls.setdefault(callee_of(operation), operation)
        firsts.setdefault(target_of(operation) or operation.name.partition(".")[2], operation)
        if len(results := operation.results) and (kind := results[0].type) not in types:
            types.add(kind)
            firsts.setdefault(str(getattr(kind, "element_type", kind)), operation)
    return tuple((name, place_of(_located(x, calls))) for name, x in firsts.items())


def _located(operation: Any, calls: Mapping[str | None, Any]) -> Any:
    """JAX lowers its own functions once, with no source lines. Their calls have those."""
    while not _FRAME.search(str(operation.location)):
        function = operation
        while function is not None and function.name != "func.func":
            function = function.parent
        if function is None or function.attributes["sym_name"].value not in calls:
            break
        operation = calls[function.attributes["sym_name"].value]
    return operation
