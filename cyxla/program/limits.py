"""Refuses programs so deep or so large that a compiler would crash on them, or never end."""

import contextlib
import itertools
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxlib.mlir import ir

from cyxla.errors import LoweringError
from cyxla.program.module import callee_of

#: XLA recurses for each level. Under jaxlib 0.10.2, 180 nested calls compile and 250 crash it.
DEEPEST = 150
MOST_OPERATIONS = 1 << 24

_FLATTEN = "Use lax.scan or lax.fori_loop in place of recursion, and one lax.switch for many cases."


@contextlib.contextmanager
def explaining_recursion(name: str) -> Iterator[None]:
    """Gives a cause and a fix for Python's RecursionError, which jaxlib may wrap in another."""
    try:
        yield
    except (RecursionError, SystemError) as error:
        if not isinstance(error, RecursionError) and not isinstance(
            error.__cause__, RecursionError
        ):
            raise
        raise LoweringError(
            f"{name} nests its calls, loops, branches or pytrees too deeply for Python's recursion "
            f"limit of {sys.getrecursionlimit()}. Flatten them, or call sys.setrecursionlimit."
        ) from error


def _too_deep() -> LoweringError:
    return LoweringError(
        f"The program's calls, loops and branches nest more than {DEEPEST} deep. {_FLATTEN}"
    )


def check_text(text: str) -> None:
    """Before MLIR's parser sees it. The module, a function and attributes have braces too."""
    steps = (1 if brace == "{" else -1 for brace in re.findall(r"[{}]", text))
    if max(itertools.accumulate(steps), default=0) > 2 * DEEPEST:
        raise _too_deep()


class _Extent(NamedTuple):
    depth: int
    operations: int


def check_module(module: Any) -> None:
    """Measures `main` as it will be once every call is inlined."""
    functions = {
        ir.StringAttr(view.attributes["sym_name"]).value: view.operation
        for view in module.body.operations
        if view.operation.name == "func.func"
    }
    known: dict[str, _Extent] = {}

    def inside(holder: Any, level: int) -> _Extent:
        if level > DEEPEST:  # a function that calls itself ends here too
            raise _too_deep()
        depth = count = 0
        for block in (block for region in holder.regions for block in region.blocks):
            for view in block.operations:
                operation, inner = view.operation, _Extent(-1, 0)
                if callee := callee_of(operation):
                    if callee not in known:
                        known[callee] = inside(functions[callee], level + 1)
                    inner = known[callee]
                elif len(operation.regions):
                    inner = inside(operation, level + 1)
                depth, count = max(depth, inner.depth + 1), count + inner.operations + 1
        return _Extent(depth, count)

    depth, operations = inside(functions["main"], 0)
    if depth > DEEPEST:
        raise _too_deep()
    if operations > MOST_OPERATIONS:
        raise LoweringError(
            f"The program has more than {MOST_OPERATIONS:,} operations once its calls are inlined. "
            f"{_FLATTEN}"
        )
