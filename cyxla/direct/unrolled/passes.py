"""Emits a pass: a loop over lanes, a vector at a time.

The last vector is moved back so that it ends with the last lane. Some lanes are then computed
twice, which needs no second copy of the body and never touches memory out of bounds.
"""

import math
from typing import TYPE_CHECKING

from cyxla.direct.unrolled.access import Neighbours
from cyxla.direct.unrolled.folding import type_bounds
from cyxla.direct.unrolled.instructions import compute
from cyxla.direct.unrolled.nodes import POINTER, Node
from cyxla.direct.unrolled.schedule import Calls, Pass
from cyxla.direct.unrolled.writer import Operand, element_type, number, sequence
from cyxla.program.evaluator.operations import DType

if TYPE_CHECKING:
    from cyxla.direct.unrolled.emitter import Emitter

#: A body with more nodes than this has enough independent work for one register at a time.
_LARGEST_DOUBLED = 400


def pass_width(step: Pass, vector_size: int) -> int:
    """The lanes of one trip. Several registers side by side hide the latency of each step."""
    sizes = [x.dtype.itemsize for x in step.nodes if x.dtype != POINTER and x.dtype.kind != "b"]
    width = min(vector_size // max(4, max(sizes, default=8)), 1 << step.lanes.bit_length() - 1)
    count = len(step.nodes)
    if count <= _LARGEST_DOUBLED and 2 * width <= step.lanes:
        width *= 2 if -step.lanes % (2 * width) <= max(step.lanes // 8, -step.lanes % width) else 1
    # In a single trip, each scalar factor of a matrix product is broadcast only once.
    is_short = step.lanes in (2 * width, 4 * width) and count <= _LARGEST_DOUBLED // 2
    is_dense = all(abs(x.data[1]) == 1 for x in step.nodes if x.op in ("load", "store"))
    return step.lanes if is_short and is_dense else width


def _identity(name: str, dtype: DType) -> float:
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else type_bounds(dtype)
    ones = -1 if dtype.kind == "i" else high
    return {"add": -0.0, "multiply": 1, "maximum": low, "minimum": high, "and": ones}.get(name, 0)


class PassEmitter:
    """Emits one pass into the function that `outer` is writing."""

    def __init__(self, outer: "Emitter", step: Pass) -> None:
        self._outer, self._step = outer, step
        self._w, self._access = outer.writer, outer.access
        self._width = pass_width(step, outer.vector_size)
        self._vectors: dict[Node, Operand] = {}
        self._totals: dict[Node, Operand] = {}
        strided = (x for x in step.nodes if x.op == "store" and x.data[1] != 1)
        self._neighbours = Neighbours(strided, outer.vector_size, min(self._width, 8))
        self._lane = self._due = number("i64", 0, 0)

    def emit(self) -> None:
        """Writes the loop, and leaves the results of reductions with the outer emitter."""
        w, lanes, width = self._w, self._step.lanes, self._width
        reductions = [node for node in self._step.nodes if node.op == "reduce"]
        before, body, after = w.block, w.name(), w.name()
        w.lines.append(f"br label %{body}")
        w.start(body)
        self._due, place = w.reserve("i64", 0)
        places = {}
        for node in reductions:
            self._totals[node], places[node] = w.reserve(element_type(node.dtype), width)
        self._lane = self._due
        if lanes % width:
            self._lane = w.intrinsic("umin", self._due, number("i64", 0, lanes - width))
        for step in self._step.steps:
            if isinstance(step, Calls):
                self._calls(step)
            else:
                self._node(step)
        following = w.binary("add nuw nsw", self._due, width)
        w.merge(place, (number("i64", 0, 0), before), (following, w.block))
        for node in reductions:
            start = self._constant(node.dtype, _identity(node.data[0], node.dtype))
            w.merge(places[node], (start, before), (self._totals[node], w.block))
        goes_on = w.binary("icmp ult", following, lanes) if lanes > width else number("i1", 0, 0)
        w.lines.append(f"br {goes_on}, label %{body}, label %{after}")
        w.start(after)
        for node in reductions:
            self._outer.values[node] = self._across(node, self._totals[node])

    def _constant(self, dtype: DType, value: float) -> Operand:
        return number(element_type(dtype), self._width, value)

    def _vector(self, node: Node) -> Operand:
        if node.op == "constant":
            return self._constant(node.dtype, node.value)
        if node not in self._vectors:
            if node.lanes:
                self._vectors[node] = self._load(self._step.reloads[node])
            else:
                self._vectors[node] = self._w.splat(self._outer.value(node), self._width)
        return self._vectors[node]

    def _calls(self, calls: Calls) -> None:
        found = {
            arguments: self._outer.library(calls.routine, [self._vector(x) for x in arguments])
            for arguments in calls.arguments()
        }
        for node in calls.nodes:
            self._vectors[node] = found[node.operands][node.op == "cosine"]

    def _node(self, node: Node) -> None:
        match node.op:
            case "iota":
                self._vectors[node] = self._numbers(self._lane, "i64")
            case "load":
                self._vectors[node] = self._load(node)
            case "store":
                self._store(node)
            case "accumulate":
                self._accumulate(node)
            case "reduce":
                name, t = node.data[0], node.dtype
                term = self._once(self._vector(node.operands[0]), name, t)
                self._totals[node] = compute(self._w, name, t, t, [self._totals[node], term])
            case _:
                operands, source = [self._vector(x) for x in node.operands], node.operands[0].dtype
                self._vectors[node] = compute(self._w, node.op, source, node.dtype, operands)

    def _numbers(self, first: Operand, element: str) -> Operand:
        steps = sequence(element, range(self._width))
        return self._w.binary("add", self._w.splat(first, self._width), steps)

    def _once(self, term: Operand, name: str, dtype: DType) -> Operand:
        """`term`, with no effect in the lanes that the previous trip has done."""
        if self._lane is self._due or name not in ("add", "multiply", "xor"):
            return term
        repeated = self._w.splat(self._w.binary("sub", self._due, self._lane), self._width)
        is_old = self._w.binary("icmp sgt", repeated, sequence("i64", range(self._width)))
        return self._w.select(is_old, self._constant(dtype, _identity(name, dtype)), term)

    def _across(self, node: Node, total: Operand) -> Operand:
        while total.width > 1:
            half = total.width // 2
            halves = [self._w.shuffle(range(k, k + half), total) for k in (0, half)]
            total = compute(self._w, node.data[0], node.dtype, node.dtype, halves)
        return self._w.extract(total, 0)

    def _start(self, node: Node, dtype: DType) -> Operand:
        """The address of the trip's first lane."""
        position = self._w.binary("mul", self._lane, node.data[1])
        return self._access.at(self._outer.address(node), dtype, position)

    def _addresses(self, node: Node, dtype: DType, index: Node | None) -> list[Operand]:
        start, at = self._start(node, dtype), self._access.at
        addresses = [at(start, dtype, k * node.data[1]) for k in range(self._width)]
        if index is None or not index.lanes:
            return addresses
        offsets = self._vector(index)
        return [at(x, dtype, self._w.extract(offsets, k)) for k, x in enumerate(addresses)]

    def _load(self, node: Node) -> Operand:
        t, width, stride = node.dtype, self._width, node.data[1]
        is_fixed, index = node.operands[0].op in ("input", "table"), node.operands[-1]
        if index.lanes or abs(stride) != 1:
            addresses = self._addresses(node, t, index)
            return self._w.pack([self._access.load(x, t, 0, is_fixed) for x in addresses])
        lowest = self._access.at(self._start(node, t), t, min(0, stride * (width - 1)))
        vector = self._access.load(lowest, t, width, is_fixed)
        return vector if stride == 1 else self._w.shuffle(range(width)[::-1], vector)

    def _store(self, node: Node) -> None:
        t = node.operands[1].dtype
        if node.data[1] == 1:
            self._access.store(self._start(node, t), t, self._vector(node.operands[1]))
        elif group := self._neighbours.arrive(node):
            columns = [self._vector(member.operands[1]) for member in group]
            self._access.store_columns(self._start(group[0], t), t, node.data[1], columns)

    def _accumulate(self, node: Node) -> None:
        """One lane after another, since their indices may be equal."""
        t = node.operands[1].dtype
        terms = self._once(self._vector(node.operands[1]), "add", t)
        index = node.operands[2] if len(node.operands) > 2 else None
        for lane, address in enumerate(self._addresses(node, t, index)):
            pair = [self._access.load(address, t, 0, False), self._w.extract(terms, lane)]
            self._access.store(address, t, compute(self._w, "add", t, t, pair))
