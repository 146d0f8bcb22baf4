"""Writes one tile of a nest: its values and accesses, for a few settings of its counters."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from cyxla.direct.native.loops.code import Builder, Instruction, Number, constant
from cyxla.direct.native.loops.fusion import Nest
from cyxla.direct.native.loops.timings import ROUTINE_OF
from cyxla.direct.native.scalar.affine import Affine, Counter
from cyxla.direct.native.scalar.nodes import Node
from cyxla.ir.operations import DType

_T = TypeVar("_T")
#: The steps from an index to an address or to its test, which are cheaper than a second extraction.
_ON_EACH_LANE = ("convert", "multiply", "le", "and")


class Slot(NamedTuple):
    """The values of a counter from ``variable + offset`` on: one for each lane, or just one."""

    variable: Instruction | None
    offset: int
    width: int
    repeated: Number = 0  #: how many of the first lanes an earlier slot has covered


Point = Mapping[Counter, Slot]


class Address(NamedTuple):
    """The first lane is `skip` elements after `pointer`, and the others follow by `stride`."""

    pointer: Instruction
    skip: int
    stride: int
    width: int


def neighbours(
    items: Iterable[tuple[Address, _T]], most: int
) -> Iterator[tuple[Address, list[_T]]]:
    """Groups items whose addresses are adjacent, in powers of two, each with the first address."""
    families: dict[Hashable, dict[int, _T]] = defaultdict(dict)
    for address, item in items:
        families[address._replace(skip=0)][address.skip] = item
    for family, members in families.items():
        assert isinstance(family, Address)
        for skip in sorted(members):
            size = min(most, family.width or most)
            while size and not all(skip + k in members for k in range(size)):
                size //= 2
            if size:
                yield family._replace(skip=skip), [members.pop(skip + k) for k in range(size)]


def store_groups(items: Sequence[tuple[Address, _T]]) -> list[tuple[Address, list[_T]]]:
    """Groups the items for one call of `Tile.store`: those whose lanes interleave."""
    groups = [(address, [item]) for address, item in items if address.stride in (0, 1, -1)]
    return [*groups, *neighbours((x for x in items if x[0].stride not in (0, 1, -1)), 8)]


def exchange(b: Builder, x: Instruction, y: Instruction, span: int) -> list[Instruction]:
    """One stage of a transposition: the runs of `span` lanes at even places, and those at odd."""
    even = [k + (x.width - span) * bool(k & span) for k in range(x.width)]
    return [b.shuffle([lane + shift for lane in even], x, y) for shift in (0, span)]


class Tile:
    """Makes each value once. `outer` gives those without counters."""

    def __init__(self, builder: Builder, nest: Nest, outer: Callable[[Node], Instruction]) -> None:
        self._b, self._nest, self._outer = builder, nest, outer
        self._made: dict[Hashable, Instruction] = {}
        self._prepared: dict[tuple[int, ...], set[Node]] = {}

    def prepare(self, roots: Iterable[Node], points: Sequence[Point]) -> None:
        """Computes what `roots` need, step by step for all points, whose chains then overlap."""
        pending, fresh = list(roots), []
        prepared = self._prepared.setdefault(tuple(map(id, points)), set())
        while pending:
            node = self.replaced(pending.pop())
            if node.counters and node not in prepared:
                prepared.add(node)
                pending += node.operands * (node.op != "join")
                fresh += [node] * (not node.is_plain_load and node.op != "join")
        for node in sorted(fresh, key=lambda node: node.serial):
            for point in points:
                self.value(node, point)

    def replaced(self, node: Node) -> Node:
        """What stands for `node` in this nest."""
        return self._nest.reloads.get(node, node)

    def value(self, node: Node, point: Point) -> Instruction:
        """That of `node`: a scalar, unless it depends on a counter that has lanes."""
        node = self.replaced(node)
        if not node.counters:
            return self._outer(node)
        key = node, *[point[counter][:3] for counter in node.counters]
        if key not in self._made:
            outer, self._b.origin = self._b.origin, node.origin
            self._made[key] = self._computed(node, point)
            self._b.origin = outer
        return self._made[key]

    def vector(self, node: Node, point: Point, width: int) -> Instruction:
        """That of `node`, with this many lanes."""
        value = self.value(node, point)
        if value.width != width and (value, width) not in self._made:
            self._made[value, width] = self._b.widen(value, width)
        return self._made.get((value, width), value)

    def lane(self, node: Node, point: Point, lane: int) -> Instruction:
        """One lane of `node`. It is cheaper to load that alone, and to test it alone."""
        b, node = self._b, self.replaced(node)
        if not width_of(node, point):
            return self.value(node, point)
        key = lane, node, *[point[counter][:3] for counter in node.counters]
        if key in self._made:
            return self._made[key]
        if node.is_plain_load:
            single = {
                c: Slot(x.variable, x.offset + lane * bool(x.width), 0) for c, x in point.items()
            }
            self._made[key] = self.value(node, single)
        elif node.op in _ON_EACH_LANE and node.operands[0].dtype.kind != "f":
            operands = [self.lane(operand, point, lane) for operand in node.operands]
            self._made[key] = b.emit(node.op, node.dtype, 0, operands)
        else:
            self._made[key] = b.extract(self.value(node, point), lane)
        return self._made[key]

    def counter(self, slot: Slot, dtype: DType) -> Instruction:
        """The values of a counter."""
        b, (variable, offset, width, _) = self._b, slot
        steps = constant(tuple(range(offset, offset + width)) or offset, dtype, width)
        return (
            b.apply("add", b.widen(b.convert(variable, dtype), width), steps) if variable else steps
        )

    def address(self, node: Node, place: Affine, dtype: DType, point: Point) -> Address:
        """Where a load or a sink goes, leaving out an index that has lanes."""
        pointer, skip, lanes = self._outer(node.operands[0]), place.offset, (0, 0)
        indices = node.operands[1:] if node.op == "load" else node.operands[2:3]
        for index in indices:
            if index.value is not None:
                skip += int(index.value)
            elif not width_of(index, point):
                pointer = self._moved(pointer, self.value(index, point), dtype.itemsize)
        for counter, stride in place.terms:
            slot = point[counter]
            pointer = self._moved(pointer, slot.variable, stride * dtype.itemsize)
            skip, lanes = skip + stride * slot.offset, (stride, slot.width) if slot.width else lanes
        return Address(pointer, skip, *lanes)

    def store_all(self, items: Sequence[tuple[Address, Instruction]]) -> None:
        """Writes each value at its address."""
        for address, columns in store_groups(items):
            self.store(address, columns)

    def store(self, address: Address, columns: Sequence[Instruction]) -> None:
        """Writes the values of adjacent addresses. Several vectors are transposed first."""
        b, (pointer, skip, stride, width), size = self._b, address, len(columns)
        if stride in (0, 1):
            b.store(pointer, columns[0], skip)
        elif stride == -1:
            b.store(pointer, b.shuffle(range(width)[::-1], columns[0]), skip - width + 1)
        elif size == 1:
            for lane in range(width):
                b.store(pointer, b.extract(columns[0], lane), skip + lane * stride)
        else:
            for first in range(0, width, size):
                square = [
                    b.shuffle(range(first, first + size), x) if size < width else x for x in columns
                ]
                for span in (1 << k for k in range(size.bit_length() - 1)):
                    for k in (k for k in range(size) if not k & span):
                        square[k], square[k + span] = exchange(b, square[k], square[k + span], span)
                for lane, row in enumerate(square, first):
                    b.store(pointer, row, skip + lane * stride)

    def _moved(self, pointer: Instruction, index: Instruction | None, size: int) -> Instruction:
        if (pointer, index, size) not in self._made:
            self._made[pointer, index, size] = self._b.offset(pointer, index, size)
        return self._made[pointer, index, size]

    def _computed(self, node: Node, point: Point) -> Instruction:
        b, width = self._b, width_of(node, point)
        if node.op == "load":
            return self._load(node, point, width)
        if node.op == "join":
            return self._join(node, point, width)
        if node.op == "counter":
            return self.counter(point[node.counters[0]], node.dtype)
        lanes = width or 2 * (node.op in ROUTINE_OF)  # every element must round alike
        operands = [self.vector(operand, point, lanes) for operand in node.operands]
        result = b.emit(node.op, node.dtype, lanes, operands)
        return result if lanes == width else b.extract(result, 0)

    def _load(self, node: Node, point: Point, width: int) -> Instruction:
        b, t, index = self._b, node.dtype, node.operands[-1]
        pointer, skip, stride, _ = self.address(node, node.place, t, point)
        if width_of(index, point):
            starts = [
                self._moved(pointer, self.lane(index, point, k), t.itemsize) for k in range(width)
            ]
            return b.pack([b.load(x, t, 0, skip + k * stride) for k, x in enumerate(starts)])
        if not width or stride == 1:
            return b.load(pointer, t, width, skip)
        if stride == -1:
            return b.shuffle(range(width)[::-1], b.load(pointer, t, width, skip - width + 1))
        if stride == 2:  # the second half starts early, so as to end with the last element
            halves = (b.load(pointer, t, width, skip + k) for k in (0, width - 1))
            return b.shuffle([k + (k >= width) for k in range(0, 2 * width, 2)], *halves)
        return b.pack([b.load(pointer, t, 0, skip + k * stride) for k in range(width)])

    def _join(self, node: Node, point: Point, width: int) -> Instruction:
        """A slot with a variable lies in one piece on every trip. Any other may span several."""
        seams, slot, result = node.seams, point[node.seams.counter], None
        for piece, at in zip(node.operands, seams.ranges, strict=True):
            first, stop = max(slot.offset, at.start), min(slot.offset + (slot.width or 1), at.stop)
            if stop - first == (slot.width or 1):
                inside = slot._replace(offset=slot.offset - at.start)
                return self.vector(piece, {**point, seams.own(at): inside}, width)
            size = min(width, 1 << len(at).bit_length() - 1)
            for start in (min(k, at.stop - size) for k in range(first, stop, size or 1)):
                inside = Slot(None, start - at.start, size * (size > 1))
                part = self.value(piece, {**point, seams.own(at): inside})
                lanes = [k + slot.offset - start for k in range(width)]
                if part.width:
                    part = self._b.shuffle([min(max(k, 0), size - 1) for k in lanes], part)
                choice = [k + width * (0 <= lane < size) for k, lane in enumerate(lanes)]
                part = self._b.widen(part, width)
                result = self._b.shuffle(choice, result, part) if result else part
        assert result is not None
        return result


def width_of(node: Node, point: Point) -> int:
    """The lanes of `node` at `point`."""
    return max([point[counter].width for counter in node.counters], default=0)
