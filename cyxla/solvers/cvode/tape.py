"""The scalar expressions of t and the parameters that decide where a right-hand side jumps.

A *switch* is a comparison or a rounding whose operand varies with t. Every other operation that
has a jump or a kink is spelled with those, so that between the flips of its switches, which
`switches.h` finds, the right-hand side is smooth in t.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cyxla.errors import Unsupported
from cyxla.ir.numbers import compute
from cyxla.ir.operations import COMPARISONS, OPAQUE, DType
from cyxla.solvers._integration import OPCODES
from cyxla.solvers.cvode.spelling import spelling_of

#: An element is the index of a node, or one of these. The least of them wins in any operation.
STATE, LOST_VARYING, LOST = -3, -2, -1  # depends on y; or comes from what the tape cannot spell

_ROUNDINGS = frozenset({"floor", "ceil", "truncate", "round_nearest_afz", "round_nearest_even"})
_SWITCHES = _ROUNDINGS | {"lt", "le"}
_ORDERS = {f"{prefix}{name}" for name in COMPARISONS for prefix in ("", "total_")}
_PIECEWISE = {"sign", "abs", "maximum", "minimum", "clamp", "remainder", "atan2"}
_NOT_SMOOTH = _ORDERS | _ROUNDINGS | _PIECEWISE
_MOST_OPERATIONS = 1_000_000


def may_switch(name: str, dtype: DType) -> bool:
    """Whether an operation with a result of this type has a jump or a kink."""
    return dtype.kind in "iub" if name == "convert" else name in _NOT_SMOOTH


class Kind(enum.IntEnum):
    """How a node depends on t."""

    FIXED, STEPWISE, VARYING = range(3)


@dataclass(frozen=True)
class Tape:
    """The switches and the nodes under them, as `switches.h` takes them."""

    nodes: bytes
    tables: bytes
    constants: bytes
    leaves: tuple[tuple[int, DType], ...]  # of the parameters, which follow the constants

    def inputs(self, packed: Sequence[bytes]) -> bytes:
        """The numbers that the tape reads, for these parameters."""
        leaves = (np.frombuffer(packed[k], dtype).astype(np.float64) for k, dtype in self.leaves)
        return b"".join([self.constants, *(leaf.tobytes() for leaf in leaves)])


class Recorder:
    """A `Domain` that records a tape. It computes in float64, whatever the program's types."""

    def __init__(self) -> None:
        self._nodes: list[tuple[Any, ...]] = []
        self._indices: dict[tuple[Any, ...], int] = {}
        self._kinds: list[Kind] = []
        self._numbers: dict[int, Any] = {}
        self._leaves: dict[int, tuple[int, DType]] = {}
        self._switches: list[int] = []
        self._operations = 0
        self.time = self._node(("time",), Kind.VARYING)
        self.zero, self.one = self.number(0), self.number(1)
        #: Whether it has met a switch that it could not record.
        self.has_missed = False

    def _node(self, node: tuple[Any, ...], kind: Kind) -> int:
        if (index := self._indices.setdefault(node, len(self._nodes))) == len(self._nodes):
            self._nodes.append(node)
            self._kinds.append(kind)
        return index

    def constant(self, value: np.generic) -> int:
        """The node of a literal."""
        index = self._node(("constant", value.dtype, value.tobytes()), Kind.FIXED)
        self._numbers[index] = value
        return index

    def number(self, value: float) -> int:
        """The node of a float64."""
        return self.constant(np.float64(value))

    def parameter(self, leaf: int, size: int, dtype: DType) -> list[int]:
        """The nodes of one leaf of the parameters."""
        self._leaves[leaf] = size, dtype
        return [self._node(("parameter", leaf, k), Kind.FIXED) for k in range(size)]

    def known(self, element: int) -> Any:
        """The value of a literal, or None."""
        return self._numbers.get(element)

    def varies(self, element: int) -> bool:
        """Whether it changes with t between the flips of the switches."""
        return self._kinds[element] == Kind.VARYING if element >= 0 else element == LOST_VARYING

    def lost(self, operands: Sequence[int]) -> int:
        """What stands for the result of an operation that the tape lacks."""
        if STATE in operands:
            return STATE
        return LOST_VARYING if any(map(self.varies, operands)) else LOST

    def __call__(self, opcode: str, *operands: int) -> int:
        """The node for one of the `OPCODES`."""
        self._operations += 1
        if self._operations > _MOST_OPERATIONS:
            raise Unsupported(f"its switches take more than {_MOST_OPERATIONS:,} operations")
        kind = max(self._kinds[operand] for operand in operands)
        if opcode not in _SWITCHES or kind != Kind.VARYING:
            return self._node((opcode, *operands), kind)
        if opcode in ("lt", "le") and operands[0] == operands[1]:  # as in a test for NaN
            return self.one if opcode == "le" else self.zero
        self._switches.append(self._node((opcode, *operands), Kind.STEPWISE))
        return self._switches[-1]

    def apply(self, name: str, dtype: DType, *operands: int) -> int:
        """One of the evaluator's elementwise operations."""
        if name == "select" and (flag := self.known(operands[0])) is not None:
            return operands[1 if flag else 2]
        if min(operands) < 0 or dtype == OPAQUE:
            result = self.lost(operands)
            if result != LOST_VARYING or not may_switch(name, dtype):
                return result
            self.has_missed = True
            return LOST
        if all(operand in self._numbers for operand in operands):
            return self.constant(compute(name, dtype, *map(self.known, operands)))
        spelling = spelling_of(name, dtype)
        if spelling is None and name not in OPCODES:
            return self.lost(operands)
        result = spelling(self, *operands) if spelling else self(name, *operands)
        if result in self._numbers:  # a spelling's own numbers are all float64
            return self.constant(compute("convert", dtype, self._numbers[result]))
        return self("to_float32", result) if dtype == np.float32 else result

    def pick(self, index: int, candidates: Sequence[int]) -> int:
        """The candidate at an index that is not known."""
        if index < 0 or min(candidates) < 0:
            return self.lost([index, *candidates])
        if all(self._kinds[candidate] == Kind.FIXED for candidate in candidates):
            return self._node(("pick", index, *candidates), self._kinds[index])
        result = candidates[0]
        for k in range(1, len(candidates)):
            result = self("select", self("lt", index, self.number(k)), result, candidates[k])
        return result

    def tape(self) -> Tape | None:
        """The tape, if it has any switch."""
        if not self._switches:
            return None
        live = {self.time, *self._switches}
        for index in reversed(range(len(self._nodes))):
            if index in live and self._nodes[index][0] not in ("constant", "parameter"):
                live.update(self._nodes[index][1:])
        places = {index: place for place, index in enumerate(sorted(live))}
        constants = {index: k for k, index in enumerate(live & self._numbers.keys())}
        leaves: dict[int, int] = {}  # where each starts among the inputs
        tables: dict[tuple[int, ...], int] = {}  # likewise among the tables
        rows = []
        for index in places:
            opcode, *operands = self._nodes[index]
            if opcode == "constant":
                opcode, fields = "input", [constants[index]]
            elif opcode == "parameter":
                if (leaf := operands[0]) not in leaves:
                    leaves[leaf] = len(constants) + sum(self._leaves[k][0] for k in leaves)
                opcode, fields = "input", [leaves[leaf] + operands[1]]
            else:
                fields = [places[operand] for operand in operands] or [places[index]]
            if opcode == "pick":
                if (table := tuple(fields[1:])) not in tables:
                    tables[table] = sum(map(len, tables))
                fields[1:] = tables[table], len(table)
            rows.append([OPCODES[opcode], *fields, fields[0], fields[0]][:4])
        return Tape(
            np.array(rows, np.int32).tobytes(),
            np.array([place for table in tables for place in table], np.int32).tobytes(),
            np.array([float(self._numbers[index]) for index in constants]).tobytes(),
            tuple((leaf, self._leaves[leaf][1]) for leaf in leaves),
        )
