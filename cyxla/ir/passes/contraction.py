"""Contraction: which products are fused with a sum, and so are never rounded.

An element may be computed in several places, as in a vector, as a scalar at the end of a stencil,
and again for a gradient. Each must give the same bits, or `y == max(y)` is true nowhere. So the
choice is made here, once for a whole tensor, and LLVM is left none.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace

from cyxla.ir import Operation, Region, Value, movement
from cyxla.ir.operations import compact


class _Numbering:
    """Value numbering: equal expressions are one value, however often they are written."""

    def __init__(self, main: Region) -> None:
        self._numbers: dict[Value, Hashable] = {}
        self._first: dict[Hashable, Value] = {}
        self._uses: Counter[Hashable] = Counter()
        self._visit(main)

    def uses(self, value: Value) -> int:
        """By distinct operations, and as a result."""
        return self._uses[self._number(value)]

    def _number(self, value: Value) -> Hashable:
        if value.constant is not None and value not in self._numbers:
            distinct = compact(value.constant)
            data = distinct.shape, hash(distinct.tobytes())  # a collision only forgoes a fusion
            self._numbers[value] = value.shape, value.dtype, data
        return self._numbers.get(value, value)

    def _visit(self, region: Region) -> None:
        for op in region.operations:
            operands, result = tuple(map(self._number, op.operands)), op.results[0]
            if not op.regions and len(op.results) == 1:
                key = op.name, operands, result.shape, result.dtype, repr(op.attributes)
                self._numbers[result] = self._first.setdefault(key, result)
            if self._number(result) is result:
                self._uses.update(operands)
            for inner in op.regions:
                self._visit(inner)
        self._uses.update(map(self._number, region.results))


def contract(main: Region) -> Region:
    """The program, with `add_term` or `add_terms` for each sum that is a product's one use."""
    numbering, products = _Numbering(main), set[Value]()
    for op in main.walk():
        result = op.results[0]
        if (
            result.dtype.kind == "f"
            and numbering.uses(result) == 1
            and _gives_products(op, products)
        ):
            products.add(result)

    def contracted(region: Region) -> Region:
        operations: list[Operation] = []
        for op in region.operations:
            if op.name in ("while", "case"):
                operations.append(replace(op, regions=tuple(map(contracted, op.regions))))
            elif op.name in ("add", "subtract") and not products.isdisjoint(op.operands):
                operations += _sum(op, *(operand in products for operand in op.operands))
            else:
                operations.append(op)
        return replace(region, operations=tuple(operations))

    return contracted(main)


def _gives_products(op: Operation, products: set[Value]) -> bool:
    """Whether it multiplies, or only hands on constants and products that have no other use."""
    varying = [operand for operand in op.operands if not _is_unit(operand)]
    if op.name == "multiply" and len(varying) == 2:
        return True
    is_passing = op.name in ("multiply", "negate") or op.name in movement.RULES
    return is_passing and all(x in products or x.constant is not None for x in varying)


def _is_unit(value: Value) -> bool:
    distinct = None if value.constant is None else compact(value.constant)
    return distinct is not None and distinct.size == 1 and distinct.item() in (1, -1)


def _sum(op: Operation, is_left_product: bool, is_right_product: bool) -> Iterator[Operation]:
    """A difference of two products stays as written, so that equal ones cancel exactly."""
    left, right = op.operands
    if op.name == "subtract" and is_left_product and is_right_product:
        yield op
        return
    if op.name == "subtract":
        right = Value(right.shape, right.dtype, None, op.origin)
        yield Operation("negate", op.operands[1:], (right,), {})
    name = "add_terms" if is_left_product and is_right_product else "add_term"
    yield Operation(name, (left, right) if is_right_product else (right, left), op.results, {})
