"""A program as plain Python objects, with calls inlined and attributes decoded."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType = np.dtype[Any]
Shape = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
INDEX: DType = np.dtype(np.int64)
#: After a lenient reading, stands for every type that is lacking: complex, narrow floats, tokens.
OPAQUE: DType = np.dtype(np.complex128)

#: By their names in MLIR, the types that the native compiler computes in wider ones.
NARROW: dict[str, DType] = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{
        f"f8{name}": np.dtype(getattr(ml_dtypes, f"float8_{name.lower()}"))
        for name in ("E3M4", "E4M3", "E4M3FN", "E4M3FNUZ", "E4M3B11FNUZ", "E5M2", "E5M2FNUZ")
    },
    **{f"{u}i{n}": np.dtype(getattr(ml_dtypes, f"{u}int{n}")) for u in ("", "u") for n in (2, 4)},
}

COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
TRANSCENDENTAL = frozenset(
    {"sine", "cosine", "tan", "atan2", "tanh", "logistic", "power", "cbrt"}
    | {"exponential", "exponential_minus_one", "log", "log_plus_one"}
)

#: What a domain must compute. The names are StableHLO's, except that a comparison is named
#: after its direction, with the prefix ``total_`` in the total order of floats. Two more are sums
#: that may leave a product unrounded: ``add_term`` its second operand, and ``add_terms`` either.
ELEMENTWISE = frozenset(
    {
        *COMPARISONS,
        *(f"total_{direction}" for direction in COMPARISONS),
        *("add", "subtract", "multiply", "divide", "remainder", "negate", "abs", "sign"),
        *("add_term", "add_terms", "fma", "copysign"),
        *("maximum", "minimum", "clamp", "select", "convert", "bitcast_convert", "is_finite"),
        *("and", "or", "xor", "not", "popcnt", "count_leading_zeros"),
        *("shift_left", "shift_right_logical", "shift_right_arithmetic"),
        *("floor", "ceil", "round_nearest_afz", "round_nearest_even", "sqrt", "rsqrt"),
        *TRANSCENDENTAL,
    }
)


@dataclass(eq=False, slots=True)
class Value:
    """A tensor of the program; `constant` holds its data if that is a literal."""

    shape: Shape
    dtype: DType
    constant: NDArray[Any] | None = None
    origin: int = 0  #: see `inspection`

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


@dataclass(eq=False, slots=True)
class Operation:
    """One operation, named without its dialect. LAPACK calls are named after their routine."""

    name: str
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attributes: Mapping[str, Any]
    regions: tuple["Region", ...] = ()

    def axes(self, name: str) -> tuple[int, ...]:
        """A list attribute; StableHLO leaves out empty ones."""
        return tuple(self.attributes.get(name, ()))

    @property
    def origin(self) -> int:
        """That of its results."""
        return self.results[0].origin if self.results else 0

    @property
    def has_effect(self) -> bool:
        """Whether it must run even if its results are not needed."""
        inner = (op.has_effect for region in self.regions for op in region.operations)
        return "has_effect" in self.attributes or (bool(self.regions) and any(inner))


@dataclass(eq=False, slots=True)
class Region:
    """A sequence of operations, which may use the values of enclosing regions."""

    arguments: tuple[Value, ...]
    operations: tuple[Operation, ...]
    results: tuple[Value, ...]

    def walk(self) -> Iterator[Operation]:
        """Every operation, including those of nested regions."""
        for operation in self.operations:
            yield operation
            for region in operation.regions:
                yield from region.walk()

    def uses(self) -> Iterator[Value]:
        """Every value that is read here or in a nested region, once for each reading."""
        yield from self.results
        for operation in self.operations:
            yield from operation.operands
            for region in operation.regions:
                yield from region.uses()

    def producer(self, value: Value) -> Operation | None:
        """The operation of this region that gives `value`, if there is one."""
        return next((op for op in reversed(self.operations) if value in op.results), None)


@dataclass(eq=False, repr=False)
class Function:
    """What the operation ``function`` calls. Its body uses no value from outside."""

    name: str
    body: Region

    def __repr__(self) -> str:
        return self.name

    def specialised(self, known: Mapping[int, NDArray[Any]]) -> Region:
        """The body with literals in place of the arguments at some positions."""
        arguments, operations, results = (
            self.body.arguments,
            self.body.operations,
            self.body.results,
        )
        given = (
            Operation("reshape", (Value(x.shape, x.dtype, x),), (arguments[k],), {})
            for k, x in known.items()
        )
        others = tuple(x for k, x in enumerate(arguments) if k not in known)
        return Region(others, (*given, *operations), results)


def needed(operations: Sequence[Operation], results: Iterable[Value]) -> tuple[Operation, ...]:
    """Those that have an effect, or that lead to one or to `results`."""
    live, kept = set(results), []
    for op in reversed(operations):
        if not live.isdisjoint(op.results) or op.has_effect:
            kept.append(op)
            live.update(op.operands, *(region.uses() for region in op.regions))
    return tuple(reversed(kept))


def unsigned(dtype: DType) -> DType:
    """The unsigned integer type of the same width."""
    return np.dtype(f"u{dtype.itemsize}")


def signed(dtype: DType) -> DType:
    """The signed integer type of the same width."""
    return np.dtype(f"i{dtype.itemsize}")


@functools.cache
def type_bounds(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def compact(array: NDArray[Any]) -> NDArray[Any]:
    """A view of `array` with each broadcast axis cut to length 1."""
    if 0 not in array.strides:
        return array
    return part(array, (slice(None if stride else 1) for stride in array.strides))


def part(array: NDArray[Any], cuts: Iterable[slice]) -> NDArray[Any]:
    """A view of a block of `array`, which stays an array even if it has no axes."""
    index: Any = (*cuts, ...)
    return np.asarray(array[index])
