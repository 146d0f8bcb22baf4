"""Turns a program into the graph of effects that write its results."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyxla.direct.native.lowering import (
    arithmetic,
    branches,
    calls,
    fourier,
    indexing,
    linear_algebra,
    movement,
    sorting,
    updates,
    windows,
)
from cyxla.direct.native.lowering.counting import find_count
from cyxla.direct.native.lowering.loops import While
from cyxla.direct.native.lowering.sequences import in_sequence
from cyxla.direct.native.lowering.tensors import Computed, Lowering, Strided, Tensor, row_major
from cyxla.direct.native.scalar.nodes import POINTER, Node, Scope
from cyxla.errors import Unsupported
from cyxla.ir import Interpreter, Operation, Region, Value
from cyxla.ir.evaluator import branch_index
from cyxla.ir.operations import ELEMENTWISE

#: A rule that cannot apply returns None. The operation is then unrolled.
_RULES: dict[str, Callable[[Lowering, Operation, Sequence[Tensor]], list[Tensor] | None]] = {
    **dict.fromkeys(ELEMENTWISE, arithmetic.elementwise),
    **arithmetic.RULES,
    **fourier.RULES,
    **indexing.RULES,
    **linear_algebra.RULES,
    **movement.RULES,
    **sorting.RULES,
    **updates.RULES,
    **windows.RULES,
}

#: A counted loop is unrolled if it stays below both: trips, and operations over all its trips.
_UNROLLED_TRIPS = 16
_UNROLLED_OPERATIONS = 1500


def lower(low: Lowering, main: Region) -> list[Node]:
    """The effects that fill the outputs of `main`."""
    inputs = [
        Strided.whole(low.graph.memory("input", value.dtype, k), value)
        if value.size
        else _empty(value)
        for k, value in enumerate(main.arguments)
    ]
    walk = _Walk(low)
    results, effects = walk.run(main, inputs), walk.kept
    for k, tensor in enumerate(results):
        low.graph.origin = main.results[k].origin
        output, size = low.graph.memory("output", tensor.dtype, k), math.prod(tensor.shape)
        if size and any(low.axes(tensor.shape)) and (buffer := low.whole_buffer(tensor)):
            size *= tensor.dtype.itemsize
            effects.append(low.graph.fresh("copy", POINTER, (output, buffer), size))
        elif size:
            effects += low.memory.stores(output, low.writes(tensor, row_major(tensor.shape)))
    return effects


def _empty(value: Value) -> Tensor:
    return Computed.unrolled(np.empty(value.shape, dtype=object), value.dtype)


class _Walk(Interpreter[Tensor]):
    def __init__(self, low: Lowering) -> None:
        super().__init__()
        self._low = low
        self._scope = low.graph.root
        self.kept: list[Node] = []

    def literal(self, array: NDArray[Any]) -> Tensor:
        return self._low.literal(array)

    def apply(self, op: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
        low = self._low
        low.arithmetic.spend(8)
        low.graph.origin = op.origin
        if op.name == "keep":
            self.kept.append(low.scalar(operands[0]))
        if not any(result.size for result in op.results):
            return [_empty(result) for result in op.results]
        if op.name in ("custom_call", "blas_product", "function"):
            call = calls.function_called if op.name == "function" else calls.called
            found = call(low, op, operands, self._scope)
            return [x if r.size else _empty(r) for x, r in zip(found, op.results, strict=True)]
        if op.name == "unknown_signs":
            signs = low.graph.fresh("signs", POINTER, scope=self._scope)
            low.signs[signs] = op.attributes["call"]
            return [Strided.whole(signs, op.results[0])]
        if op.name == "while":
            return self._loop(op, list(operands))
        if op.name == "case":
            return self._branch(op, low.scalar(operands[0]))
        if results := _RULES[op.name](low, op, operands) or in_sequence(low, op, operands):
            return results
        try:
            return low.unrolled(op, operands)
        except Unsupported as error:
            raise Unsupported(f"it has no loop for this kind of {op.name}, and {error}") from None

    def _run_in(self, region: Region, given: Mapping[Value, Tensor], scope: Scope) -> list[Tensor]:
        hidden = {value: self.tensor(value) for value in given if value not in region.arguments}
        outer, self._scope = self._scope, scope
        self._tensors.update(given)
        results = self.run(region, [given[value] for value in region.arguments])
        self._tensors.update(hidden)
        self._scope = outer
        return results

    def _loop(self, op: Operation, state: list[Tensor]) -> list[Tensor]:
        count = find_count(op, lambda value: self._low.scalar(self.tensor(value)).value)
        body = op.regions[1]
        if count is not None and (count.trips <= 1 or _is_short(body, count.trips)):
            for _ in range(count.trips):
                state = self.run(body, state)
            return state
        return While(self._low, self._run_in, op, state, count).results(self._scope)

    def _branch(self, op: Operation, selector: Node) -> list[Tensor]:
        low = self._low
        index = branch_index(low.arithmetic, selector, len(op.regions))
        if index.value is not None:
            return self.run(op.regions[index.value], [])
        arrays = {k: (x, self.tensor(x)) for k, x in branches.updated_arrays(low, op).items()}
        if not arrays and branches.is_cheap(op):
            return branches.selected(low, index, [self.run(region, []) for region in op.regions])
        return branches.branched(low, self._run_in, op, index, self._scope, arrays)


def _is_short(body: Region, trips: int) -> bool:
    operations = list(body.walk())
    if trips >= _UNROLLED_TRIPS or trips * len(operations) > _UNROLLED_OPERATIONS:
        return False
    return all(op.name != "while" for op in operations)
