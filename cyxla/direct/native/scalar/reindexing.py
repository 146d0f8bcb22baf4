"""Moves values without moving data: substitution of counters, and joins along one.

A slice of an expression is the same expression on sliced loads, which keeps a stencil in
registers. That repeats the work behind the slice, so only light nodes are treated this way; heavy
ones go through memory.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from cyxla.direct.native.scalar import tables
from cyxla.direct.native.scalar.affine import Affine, Counter, points, union, without
from cyxla.direct.native.scalar.algebra import Algebra
from cyxla.direct.native.scalar.nodes import HEAVY, Node, Seams
from cyxla.ir.operations import INDEX

#: A loop over a join is written once for each piece.
_MOST_FUSED_PIECES = 6
#: Over this many points, the wait for a store is small beside the work that it saves.
_MANY_POINTS = 1024
_HEAVY_FOR_MANY = 8


class Position(NamedTuple):
    """What replaces a counter: at most one other counter, scaled and moved, plus `shift`."""

    place: Affine
    shift: Node | None = None

    @classmethod
    def along(cls, counter: Counter | None, start: int = 0, step: int = 1) -> "Position":
        """``start + step * counter``, or just `start`."""
        return cls(Affine.of(start, [(counter, step)]))


#: A node, and the positions that it supplies. It runs through them with `Seams.own`.
Piece = tuple[Node, range]


class Reindexing:
    """Makes joins and substitutions. Without `fuses_joins`, every join goes through memory."""

    def __init__(self, algebra: Algebra, fuses_joins: bool) -> None:
        self._algebra, self._graph, self._memory = algebra, algebra.graph, algebra.memory
        self._fuses_joins = fuses_joins

    def substitute(self, node: Node, mapping: Mapping[Counter, Position]) -> Node:
        """`node` with its counters replaced, all at once. Different ones must stay different."""
        changes = tuple(
            (counter, mapping[counter])
            for counter in node.counters
            if counter in mapping and mapping[counter] != (Affine(0, ((counter, 1),)), None)
        )
        if not changes:
            return node
        if (node, changes) not in self._graph.shared:
            outer, self._graph.origin = self._graph.origin, node.origin
            self._graph.shared[node, changes] = self._substituted(node, dict(changes))
            self._graph.origin = outer
        return self._graph.shared[node, changes]

    def settled(self, node: Node) -> Node:
        """`node`, stored if reading it several times would repeat any work."""
        return self._memory.spilled(node) if node.weight else node

    def join(self, counter: Counter, parts: Iterable[Piece]) -> Node:
        """The node that `parts` make up along `counter`, which they cover exactly once."""
        pieces = _merged(counter, sorted(_spliced(counter, parts), key=lambda p: p[1].start))
        nodes, ranges = zip(*pieces, strict=True)
        if len(pieces) == 1:
            return pieces[0][0]
        seams, dtype = Seams(counter, ranges), nodes[0].dtype
        rests = [without(node.counters, seams.own(at)) for node, at in pieces]
        counters = union((counter,), *set(rests))
        if all(map(tables.is_known, nodes)) and self._memory.tables.has_room(dtype, counters):
            array, axis = np.empty([c.extent for c in counters], dtype), counters.index(counter)
            for node, at in pieces:
                own = union(without(counters, counter), (seams.own(at),))
                array[(slice(None),) * axis + (slice(at.start, at.stop, at.step),)] = tables.values(
                    node, own
                )
            return self._memory.tables.folded(array, counters)
        if all(node.op == "negate" or (node.value == 0 and dtype.kind == "f") for node in nodes):
            negate = functools.partial(self._algebra.primitive, "negate", dtype)  # a sum absorbs it
            if any(node.op == "negate" for node in nodes):
                return negate(self.join(counter, zip(map(negate, nodes), ranges, strict=True)))
        loops = max(node.scope.loops for node in nodes)
        operands = tuple(
            self.settled(x) if x.scope.loops < loops or len(rest) < len(counters) - 1 else x
            for x, rest in zip(nodes, rests, strict=True)
        )
        node = self._graph.node("join", dtype, operands, seams, counters)
        is_simple = len(pieces) <= _MOST_FUSED_PIECES and all(at.step == 1 for at in ranges)
        weight = 1 + max(x.weight for x in operands)
        node.weight = min(weight, HEAVY) if is_simple and self._fuses_joins else HEAVY
        return node

    def _substituted(self, node: Node, mapping: dict[Counter, Position]) -> Node:
        memory, indices = self._memory, [at.shift for at in mapping.values() if at.shift]
        if node.op == "counter":
            return self._value(mapping[node.counters[0]])
        if node.is_plain_load:
            source, *base = node.operands
            index = base[0] if base else None
            for counter, at in mapping.items():
                index = memory.displaced(index, at.shift, node.place.stride(counter))
            place = node.place.substituted({counter: at.place for counter, at in mapping.items()})
            return memory.load(source, node.dtype, place, index)
        is_invariant = any(index.scope.loops > node.scope.loops for index in indices)
        if node.op == "join":
            if not is_invariant and (found := self._rejoined(node, mapping)):
                return found
        elif not is_invariant and _is_light(node):
            operands = (self.substitute(operand, mapping) for operand in node.operands)
            return self._algebra.primitive(node.op, node.dtype, *operands)
        return self.substitute(memory.spilled(node), mapping)

    def _value(self, at: Position) -> Node:
        algebra, total = self._algebra, at.shift
        for counter, step in at.place.terms:
            total = self._memory.displaced(total, self._memory.counter(counter), step)
        offset = algebra.number(at.place.offset, INDEX)
        return algebra.primitive("add", INDEX, total, offset) if total else offset

    def _rejoined(self, node: Node, mapping: dict[Counter, Position]) -> Node | None:
        """A join's pieces, cut to what is left of them, if that is a plain join or one piece."""
        seams = node.seams
        (start, terms), index = mapping.get(seams.counter, Position.along(seams.counter))
        if index:
            return None
        counter, step = terms[0] if terms else (Counter(0, 1), 1)
        wanted = range(start, start + step * counter.extent, step)
        cuts = [
            (piece, at, kept)
            for piece, at in zip(node.operands, seams.ranges, strict=True)
            if (kept := _overlap(wanted, at))
        ]
        is_plain = all(at.step == 1 for _, at, _ in cuts) and len(cuts) <= _MOST_FUSED_PIECES
        is_whole = len(cuts) == 1 and all(x in cuts[0][1] for x in wanted[:2])
        if not is_whole and not (is_plain and node.weight < HEAVY):
            return None
        pieces = []
        for piece, at, kept in cuts:
            first, own = at.index(wanted[kept.start]), Counter(counter.level, len(kept))
            inner = mapping | {seams.own(at): Position.along(own, first, step // at.step)}
            pieces.append((self.substitute(piece, inner), kept))
        return self.join(counter, pieces)


def _is_light(node: Node) -> bool:
    return node.weight < (_HEAVY_FOR_MANY if points(node.counters) > _MANY_POINTS else HEAVY)


def _overlap(wanted: range, at: range) -> range:
    """The indices into `wanted` from the first to the last that may be in `at`."""
    is_in_step = wanted.step % at.step == 0 or len(wanted) == 1
    if is_in_step and (wanted.start - at.start) % at.step:
        return range(0)
    near, far = (at[0], at[-1]) if wanted.step > 0 else (at[-1], at[0])
    first = -((wanted.start - near) // wanted.step)
    return range(max(first, 0), min((far - wanted.start) // wanted.step + 1, len(wanted)))


def _spliced(counter: Counter, pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Replaces a piece that is a join along the same axis with its own pieces."""
    for node, at in pieces:
        if node.op == "join" and node.seams.counter == (counter.level, len(at)):
            parts = zip(node.operands, node.seams.ranges, strict=True)
            yield from ((x, _tidy(at[part.start : part.stop : part.step])) for x, part in parts)
        elif at:
            yield node, _tidy(at)


def _tidy(at: range) -> range:
    return range(at.start, at[-1] + 1, at.step if len(at) > 1 else 1)


def _merged(counter: Counter, pieces: list[Piece]) -> list[Piece]:
    """Makes one piece of neighbours that have the same value throughout."""
    first = pieces[0][0]
    if all(x is first for x, _ in pieces) and all(c.level != counter.level for c in first.counters):
        return [(first, range(counter.extent))]
    merged = pieces[:1]
    for node, at in pieces[1:]:
        last, before = merged[-1]
        is_next = node is last and before.stop == at.start and before.step == at.step == 1
        if is_next and all(c.level != counter.level for c in node.counters):
            merged[-1] = node, range(before.start, at.stop)
        else:
            merged.append((node, at))
    return merged
