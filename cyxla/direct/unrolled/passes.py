"""Emits a pass: a loop over lanes, a vector at a time.

The last vector is moved back so that it ends with the last lane. Some lanes are then computed
twice, which needs no masked loads or stores and never touches memory out of bounds.
"""

from typing import TYPE_CHECKING, NamedTuple

from cyxla.direct.unrolled.instructions import compute
from cyxla.direct.unrolled.nodes import POINTER, Node
from cyxla.direct.unrolled.schedule import Pass
from cyxla.direct.unrolled.trips import Trip, identity
from cyxla.direct.unrolled.writer import Operand, Writer, element_type, number

if TYPE_CHECKING:
    from cyxla.direct.unrolled.emitter import Emitter

#: A body with more nodes than this has enough independent work for one register at a time.
_LARGEST_DOUBLED = 400
#: A body with no more nodes than this is written twice: for the loop, and for the lanes left over.
_LARGEST_COPIED = 100


class Tiling(NamedTuple):
    """How a pass covers its lanes: with a loop, and perhaps a narrower trip after it."""

    width: int
    trips: int
    tail: int = 0


def tiling(step: Pass, vector_size: int) -> Tiling:
    """Several registers side by side hide the latency of each step."""
    sizes = [x.dtype.itemsize for x in step.nodes if x.dtype != POINTER and x.dtype.kind != "b"]
    lanes, count = step.lanes, len(step.nodes)
    width = min(vector_size // max(4, max(sizes, default=8)), 1 << lanes.bit_length() - 1)
    is_dense = all(abs(x.data[1]) == 1 for x in step.nodes if x.op in ("load", "store"))
    if lanes in (4 * width, 8 * width) and count <= _LARGEST_DOUBLED // 2 and is_dense:
        return Tiling(lanes, 1)  # each scalar factor of a matrix product is broadcast only once
    is_copied = count <= _LARGEST_COPIED
    is_wasteful = -lanes % (2 * width) > max(lanes // 8, -lanes % width) and not is_copied
    if count <= _LARGEST_DOUBLED and 2 * width <= lanes and not is_wasteful:
        width *= 2
    if is_copied and lanes % width:
        return Tiling(width, lanes // width, 1 << (lanes % width - 1).bit_length())
    return Tiling(width, -(-lanes // width))


def emit_pass(outer: "Emitter", step: Pass) -> None:
    """Writes a pass, and leaves the results of its reductions with `outer`."""
    w, (width, trips, tail) = outer.writer, tiling(step, outer.vector_size)
    totals = {
        node: number(element_type(node.dtype), width, identity(node.data[0], node.dtype))
        for node in step.nodes
        if node.op == "reduce"
    }
    if trips == 1:
        totals = Trip(outer, step, width, _index(0), None).emit(totals)
    else:
        totals = _loop(outer, step, width, trips, totals)
    if tail:
        repeated = width * trips + tail - step.lanes
        last = Trip(
            outer, step, tail, _index(step.lanes - tail), _index(repeated) if repeated else None
        )
        totals = last.emit({node: _narrowed(w, node, x, tail) for node, x in totals.items()})
    for node, total in totals.items():
        outer.values[node] = w.extract(_narrowed(w, node, total, 1), 0)


def _loop(
    outer: "Emitter", step: Pass, width: int, trips: int, totals: dict[Node, Operand]
) -> dict[Node, Operand]:
    w = outer.writer
    before, body, after = w.block, w.name(), w.name()
    w.lines.append(f"br label %{body}")
    w.start(body)
    due, place = w.reserve("i64", 0)
    phis = {node: w.reserve(total.element, width) for node, total in totals.items()}
    lane, repeated = due, None
    if width * trips > step.lanes:
        lane = w.intrinsic("umin", due, _index(step.lanes - width))
        repeated = w.binary("sub", due, lane)
    trip = Trip(outer, step, width, lane, repeated)
    following = trip.emit({node: value for node, (value, _) in phis.items()})
    next_due = w.binary("add nuw nsw", due, width)
    w.merge(place, (_index(0), before), (next_due, w.block))
    for node, (_, total_place) in phis.items():
        w.merge(total_place, (totals[node], before), (following[node], w.block))
    w.lines.append(
        f"br {w.binary('icmp ult', next_due, width * trips)}, label %{body}, label %{after}"
    )
    w.start(after)
    return following


def _index(value: int) -> Operand:
    return number("i64", 0, value)


def _narrowed(w: Writer, reduction: Node, total: Operand, width: int) -> Operand:
    while total.width > width:
        half = total.width // 2
        halves = [w.shuffle(range(k, k + half), total) for k in (0, half)]
        total = compute(w, reduction.data[0], reduction.dtype, reduction.dtype, halves)
    return total
