"""Writes operations of the tensor IR in NumPy's notation, for the passes that expand one."""

import contextlib
import functools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from cyxla.ir.operations import BOOL, COMPARISONS, DType, Operation, Region, Shape, Value

Operand: TypeAlias = "Array | float"
#: What stands for the results of an operation, given its operands; or None to keep it.
Rule = Callable[["Block", Operation, list["Array"]], Sequence["Array"] | None]

_COUNTER = np.dtype(np.int32)


class Block:
    """Collects operations, in the innermost open region."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.origin = 0  #: of what is added

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[Operation]]:
        """Collects the operations that are made meanwhile, instead."""
        outer, self.operations = self.operations, []
        yield self.operations
        self.operations = outer

    def add(
        self,
        name: str,
        operands: Iterable["Array"],
        like: Iterable["Array | Value"],
        regions: Iterable[Region] = (),
        /,
        **attributes: Any,
    ) -> list["Array"]:
        """Appends an operation whose results have the shapes and types of `like`."""
        results = tuple(Value(x.shape, x.dtype, None, self.origin) for x in like)
        values = tuple(x.value for x in operands)
        self.operations.append(Operation(name, values, results, attributes, tuple(regions)))
        return [Array(self, result) for result in results]

    def constant(self, values: Any, dtype: DType, shape: Shape | None = None) -> "Array":
        """A literal, broadcast to `shape` if that is given."""
        array = np.asarray(values, dtype)
        array = array if shape is None else np.broadcast_to(array, shape)
        return Array(self, Value(array.shape, dtype, array))

    def region(
        self, like: Iterable["Array | Value"], body: Callable[..., Sequence["Array"]]
    ) -> Region:
        """The region that `body` writes, given arguments with the shapes and types of `like`."""
        arguments = tuple(Value(x.shape, x.dtype) for x in like)
        with self.nested() as operations:
            results = body(*(Array(self, x) for x in arguments))
        return Region(arguments, tuple(operations), tuple(x.value for x in results))

    def iota(self, shape: Shape, axis: int, dtype: DType) -> "Array":
        """The position along an axis."""
        return self.add("iota", [], [Value(shape, dtype)], iota_dimension=axis % len(shape))[0]

    def loop(
        self,
        state: Sequence["Array"],
        test: Callable[..., "Array"],
        body: Callable[..., Sequence["Array"]],
    ) -> list["Array"]:
        """The last state of a ``while``."""
        regions = self.region(state, lambda *xs: [test(*xs)]), self.region(state, body)
        return self.add("while", state, state, regions)

    def repeat(
        self, trips: int, state: Sequence["Array"], body: Callable[..., Sequence["Array"]]
    ) -> list["Array"]:
        """The last state of a counted loop. `body` is given the count first."""
        start = [self.constant(0, _COUNTER), *state]
        return self.loop(start, lambda k, *_: k < trips, lambda k, *xs: [k + 1, *body(k, *xs)])[1:]

    def branch(self, flag: "Array", *sides: Callable[[], Sequence["Array"]]) -> list["Array"]:
        """The results of the first side if `flag` is false, and else of the second."""
        regions = [self.region([], side) for side in sides]
        return self.add("case", [flag.to(_COUNTER)], regions[0].results, regions)


def _binary(name: str, is_reflected: bool = False) -> Callable[["Array", Operand], "Array"]:
    return lambda x, y: x.lift(y)(name, x) if is_reflected else x(name, y)


class Array:
    """A value being built. Operands broadcast, and a Python number stands for a constant."""

    def __init__(self, block: Block, value: Value) -> None:
        self.block, self.value, self.shape, self.dtype = block, value, value.shape, value.dtype

    def _then(
        self, name: str, shape: Iterable[int], *others: "Array", **attributes: Any
    ) -> "Array":
        like = [Value(tuple(shape), self.dtype)]
        return self.block.add(name, [self, *others], like, **attributes)[0]

    def lift(self, other: Any) -> "Array":
        """`other`, which if it is a number or a NumPy array gets this array's type."""
        return other if isinstance(other, Array) else self.block.constant(other, self.dtype)

    def filled(self, number: float) -> "Array":
        """A constant of this shape and type."""
        return self.block.constant(number, self.dtype, self.shape)

    def __call__(self, name: str, *others: Any) -> "Array":
        """An elementwise operation."""
        is_test = name.removeprefix("total_") in COMPARISONS or name == "is_finite"
        return _elementwise(name, BOOL if is_test else self.dtype, self, *map(self.lift, others))

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right_logical")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")

    def __neg__(self) -> "Array":
        return self("negate")

    def __abs__(self) -> "Array":
        return self("abs")

    def __invert__(self) -> "Array":
        return self("not")

    def unless(self, flags: "Array", other: Operand) -> "Array":
        """These values, but `other` where `flags` are true."""
        return _elementwise("select", self.dtype, flags, self.lift(other), self)

    def to(self, dtype: Any) -> "Array":
        """Converted."""
        return self if dtype == self.dtype else _elementwise("convert", np.dtype(dtype), self)

    def view(self, dtype: Any) -> "Array":
        """The same bits in another type of this width."""
        return _elementwise("bitcast_convert", np.dtype(dtype), self)

    def broadcast(self, shape: Shape) -> "Array":
        """As `numpy.broadcast_to`."""
        if self.value.constant is not None:
            return self.block.constant(self.value.constant, self.dtype, shape)
        if shape == self.shape:
            return self
        axes = tuple(range(len(shape) - len(self.shape), len(shape)))
        return self._then("broadcast_in_dim", shape, broadcast_dimensions=axes)

    def reshape(self, *shape: int) -> "Array":
        """The same elements, in row-major order."""
        return self if shape == self.shape else self._then("reshape", shape)

    def transpose(self, order: Sequence[int]) -> "Array":
        """With its axes in this order."""
        if list(order) == sorted(order):
            return self
        return self._then("transpose", (self.shape[k] for k in order), permutation=tuple(order))

    def moved(self, source: int, target: int) -> "Array":
        """As `numpy.moveaxis`."""
        order = list(range(len(self.shape)))
        order.insert(target % len(order), order.pop(source))
        return self.transpose(order)

    def __getitem__(self, key: int | slice | tuple[int | slice, ...] | None) -> "Array":
        """Indexes the *last* axes, so that those before them are a batch. None adds an axis."""
        if key is None:
            return self.reshape(*self.shape, 1)
        keys = key if isinstance(key, tuple) else (key,)
        keys = (*[slice(None)] * (len(self.shape) - len(keys)), *keys)
        found = [range(n)[k] for n, k in zip(self.shape, keys, strict=True)]
        ranges = [range(x, x + 1) if isinstance(x, int) else x or range(0) for x in found]
        forward = [x[:: 1 if x.step > 0 else -1] for x in ranges]
        part = self._then(
            "slice",
            map(len, forward),
            start_indices=tuple(x.start for x in forward),
            limit_indices=tuple(x[-1] + 1 if x else 0 for x in forward),
            strides=tuple(x.step for x in forward),
        )
        if backward := tuple(k for k, x in enumerate(ranges) if x.step < 0):
            part = part._then("reverse", part.shape, dimensions=backward)
        return part.reshape(*(len(x) for x in found if not isinstance(x, int)))

    def fitted(self, length: int, filler: float = 0) -> "Array":
        """With its last axis cut or padded to this length."""
        if (more := length - self.shape[-1]) > 0:
            rest = self.block.constant(filler, self.dtype, (*self.shape[:-1], more))
            return concatenate([self, rest])
        return self[:length] if more else self

    def reduce(self, name: str, start: float, axes: Iterable[int] = (-1,)) -> "Array":
        """An associative operation over some axes."""
        over = tuple(sorted(k % len(self.shape) for k in axes))
        first, block = self.lift(start), self.block
        kept = Value(tuple(n for k, n in enumerate(self.shape) if k not in over), self.dtype)
        region = block.region([first, first], lambda x, y: [x(name, y)])
        return block.add("reduce", [self, first], [kept], [region], dimensions=over)[0]

    def any(self) -> "Array":
        """Whether any of these flags is true."""
        return self.reduce("or", False, range(len(self.shape))) if self.shape else self

    def row(self, index: "Array") -> "Array":
        """The slice at an index of the first axis."""
        starts = [index, *[index.filled(0)] * (len(self.shape) - 1)]
        return self._then("dynamic_slice", (1, *self.shape[1:]), *starts).reshape(*self.shape[1:])

    def with_row(self, index: "Array", row: "Array") -> "Array":
        """With the slice at an index of the first axis replaced."""
        starts = [index, *[index.filled(0)] * len(row.shape)]
        return self._then("dynamic_update_slice", self.shape, row.reshape(1, *row.shape), *starts)

    def take(self, indices: "Array") -> "Array":
        """As `numpy.take_along_axis` on the last axis."""
        batch = tuple(range(last := len(self.shape) - 1))
        return self._then(
            *("gather", indices.shape, indices),
            collapsed_slice_dims=(last,),
            start_index_map=(last,),
            operand_batching_dims=batch,
            start_indices_batching_dims=batch,
            index_vector_dim=last + 1,
            slice_sizes=(1,) * (last + 1),
        )


def _elementwise(name: str, dtype: DType, *operands: Array) -> Array:
    shapes = {x.shape for x in operands}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    spread = [x if x.shape == shape else x.broadcast(shape) for x in operands]
    return operands[0].block.add(name, spread, [Value(shape, dtype)])[0]


def concatenate(parts: Sequence[Array], axis: int = -1) -> Array:
    """As NumPy's."""
    first, axis = parts[0], axis % len(parts[0].shape)
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in parts), *first.shape[axis + 1 :])
    return first._then("concatenate", shape, *parts[1:], dimension=axis) if parts[1:] else first


def stack(parts: Sequence[Array], axis: int = -1) -> Array:
    """As NumPy's."""
    shape, axis = parts[0].shape, axis % (len(parts[0].shape) + 1)
    return concatenate([x.reshape(*shape[:axis], 1, *shape[axis:]) for x in parts], axis)


def total(terms: Iterable[Array], name: str = "add") -> Array:
    """One or more terms, combined from the left."""
    return functools.reduce(lambda x, y: x(name, y), terms)


def batch_size(x: Array, rank: int) -> int:
    """How many arrays of this rank `x` holds."""
    return math.prod(x.shape[: len(x.shape) - rank])


def rewrite(main: Region, names: Container[str], rule: Rule) -> Region:
    """The program with a rule applied to the operations of these names, inner ones first."""
    if not any(op.name in names for op in main.walk()):
        return main
    block, replaced = Block(), dict[Value, Value]()

    def visit(region: Region) -> Region:
        with block.nested() as operations:
            for op in region.operations:
                if op.regions or not replaced.keys().isdisjoint(op.operands):
                    operands = tuple(replaced.get(x, x) for x in op.operands)
                    op = replace(op, operands=operands, regions=tuple(map(visit, op.regions)))
                found = None
                if op.name in names:
                    block.origin = op.origin
                    found = rule(block, op, [Array(block, x) for x in op.operands])
                if found is None:
                    operations.append(op)
                else:
                    replaced.update(zip(op.results, (x.value for x in found), strict=True))
        results = tuple(replaced.get(x, x) for x in region.results)
        return Region(region.arguments, tuple(operations), results)

    return visit(main)


class Retyping:
    """A pass that stands for each value of some types by one or more values of others."""

    def __init__(self) -> None:
        self.block = Block()
        self._parts: dict[Value, Sequence[Array]] = {}

    def is_retyped(self, value: Value) -> bool:
        """Whether it has one of those types."""
        raise NotImplementedError

    def parts_of(self, value: Value) -> Sequence[Value]:
        """New values to stand for an argument, a result or a literal."""
        raise NotImplementedError

    def in_memory(self, value: Value) -> Value:
        """A value with the same bytes."""
        raise NotImplementedError

    def decoded(self, stored: Array, value: Value) -> Sequence[Array]:
        """The parts of `value`, from its bytes."""
        raise NotImplementedError

    def encoded(self, parts: Sequence[Array], value: Value) -> Array:
        """The reverse."""
        raise NotImplementedError

    def expand(self, op: Operation, operands: list[Sequence[Array]]) -> Sequence[Sequence[Array]]:
        """The parts of each result of an operation that has a value of those types."""
        raise NotImplementedError

    def run(self, main: Region) -> Region:
        """The program, whose arguments and results keep their bytes."""
        if not any(map(self.is_retyped, (*main.arguments, *main.uses()))):
            return main

        def body(*arguments: Array) -> list[Array]:
            self._decode(main.arguments, arguments)
            self._operations(main)
            return self._encode(main.results)

        return self.block.region(self._stored(main.arguments), body)

    def parts(self, value: Value) -> Sequence[Array]:
        """What stands for a value."""
        if value not in self._parts:
            values = self.parts_of(value) if self.is_retyped(value) else [value]
            self._parts[value] = [Array(self.block, x) for x in values]
        return self._parts[value]

    def in_parts(self, op: Operation, arguments: Sequence[int] = ()) -> list[Sequence[Array]]:
        """The same operation on all parts. `arguments` may reorder those of its region."""
        regions = [self._region(region) for region in op.regions]
        if arguments:
            regions = [
                replace(x, arguments=tuple(x.arguments[k] for k in arguments)) for x in regions
            ]
        results = [self.parts(x) for x in op.results]
        operands, values = self._flat(op.operands), self._flat(op.results)
        self.block.operations.append(
            Operation(op.name, operands, values, op.attributes, tuple(regions))
        )
        return results

    def _flat(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(part.value for value in values for part in self.parts(value))

    def _stored(self, values: Iterable[Value]) -> list[Value]:
        return [self.in_memory(x) if self.is_retyped(x) else x for x in values]

    def _decode(self, values: Sequence[Value], stored: Sequence[Array]) -> None:
        for value, x in zip(values, stored, strict=True):
            self._parts[value] = self.decoded(x, value) if self.is_retyped(value) else [x]

    def _encode(self, values: Sequence[Value]) -> list[Array]:
        pairs = ((self.parts(x), x) for x in values)
        return [self.encoded(parts, x) if self.is_retyped(x) else parts[0] for parts, x in pairs]

    def _region(self, region: Region) -> Region:
        with self.block.nested() as operations:
            self._operations(region)
        return Region(self._flat(region.arguments), tuple(operations), self._flat(region.results))

    def _operations(self, region: Region) -> None:
        for op in region.operations:
            self.block.origin = op.origin
            if op.name == "custom_call":
                operands, like = self._encode(op.operands), self._stored(op.results)
                self._decode(op.results, self.block.add(op.name, operands, like, **op.attributes))
            elif op.name in ("while", "case") or not any(
                map(self.is_retyped, (*op.operands, *op.results))
            ):
                self.in_parts(op)
            else:
                found = self.expand(op, [self.parts(x) for x in op.operands])
                self._parts.update(zip(op.results, found, strict=True))
