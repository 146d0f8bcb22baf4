"""A function as a graph of the scalar operations that SCIP can describe exactly."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from cyxla.ir.operations import Operation

#: A kind, a constant that belongs to it or None, and then the indices of earlier nodes.
Node: TypeAlias = tuple[Any, ...]

_UNARY = ("abs", "exp", "log", "sin", "cos", "tanh")
_FUNCTIONS: dict[str, Any] = {
    "add": lambda _, a, b: a + b,
    "scale": lambda factor, a: factor * a,
    "multiply": lambda _, a, b: a * b,
    "power": lambda exponent, a: np.power(a, exponent),
    "max": lambda _, a, b: np.maximum(a, b),
    "softplus": lambda _, a: np.logaddexp(a, 0),
    "step": lambda _, a: np.float64(a >= 0.5),
    **{name: lambda _, a, name=name: getattr(np, name)(a) for name in _UNARY},
}


class Graph:
    """Nodes are real numbers, and a flag is 0 or 1. Equal expressions share a node.

    Beside the kinds in `_FUNCTIONS` there are "number" and "input". A "step" is 1 where its whole
    operand is at least 1. A "test" compares continuous values, and a "refusal" stands for what has
    no translation. Those two are errors only if a result depends on them.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._indices: dict[Node, int] = {}
        self._numbers: dict[int, Any] = {}
        self._whole: set[int] = set()
        self._partial: set[int] = set()  # not defined everywhere
        #: Why a node has no translation, and the operation that is to blame.
        self.faults: dict[int, tuple[str, Operation | None]] = {}
        self.operation: Operation | None = None  #: the one that is being evaluated

    def _node(self, kind: str, detail: Any, *operands: int, is_whole: bool = False) -> int:
        for operand in operands:
            if operand in self.faults:
                return self._tainted(operand)
        node = (kind, detail, *operands)
        if (index := self._indices.setdefault(node, len(self.nodes))) == len(self.nodes):
            self.nodes.append(node)
            if is_whole and self._whole.issuperset(operands):
                self._whole.add(index)
            is_partial = kind == "log" or (kind == "power" and not is_whole)
            if is_partial or not self._partial.isdisjoint(operands):
                self._partial.add(index)
        return index

    def _fault(self, node: Node, fault: tuple[str, Operation | None]) -> int:
        self.faults[len(self.nodes)] = fault
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _tainted(self, operand: int) -> int:
        is_test = self.nodes[operand][0] == "test"
        return self._fault(("refusal", None), self.faults[operand]) if is_test else operand

    def refuse(self, reason: str, operands: Iterable[int] = ()) -> int:
        """The result of the current operation. A fault among the operands comes first."""
        if (earlier := next((x for x in operands if x in self.faults), None)) is not None:
            return self._tainted(earlier)
        return self._fault(("refusal", None), (reason, self.operation))

    def input(self, position: int, is_whole: bool) -> int:
        """One of the function's scalar arguments."""
        return self._node("input", position, is_whole=is_whole)

    def constant(self, value: np.generic) -> int:
        """The node of a literal."""
        number = float(value)
        index = self._node("number", (value.dtype, value.tobytes()), is_whole=number.is_integer())
        self._numbers[index] = value
        return index

    def number(self, value: float) -> int:
        """The node of a float64."""
        return self.constant(np.float64(value))

    def known(self, element: int) -> Any:
        """The value of a literal, or None."""
        return self._numbers.get(element)

    def make(self, kind: str, detail: Any, *operands: int) -> int:
        """A node in its simplest form."""
        if all(operand in self._numbers for operand in operands):
            values = (np.float64(self._numbers[operand]) for operand in operands)
            return self.number(_FUNCTIONS[kind](detail, *values))
        if kind in _SIMPLIFIERS:
            return _SIMPLIFIERS[kind](self, *operands, *[detail] * (detail is not None))
        return self._node(kind, None, *operands, is_whole=kind in ("abs", "step"))

    def _add(self, a: int, b: int) -> int:
        if self.known(a) == 0 or self.known(b) == 0:
            return b if self.known(a) == 0 else a
        a, b = sorted((a, b))
        if self.nodes[a][0] == "max" and self.nodes[b][0] == "log":  # as in logaddexp
            first, second = self.nodes[a][2:]
            for x, y in ((first, second), (second, first)):
                gap = self.add(x, self.scale(y, -1))
                fade = self.make("exp", None, self.scale(self.make("abs", None, gap), -1))
                if self.nodes[b][2] == self.add(self.number(1), fade):
                    return self.add(y, self.make("softplus", None, gap))
        return self._node("add", None, a, b, is_whole=True)

    def _unscaled(self, a: int) -> tuple[float, int]:
        node = self.nodes[a]
        return (node[1], node[2]) if node[0] == "scale" else (1.0, a)

    def _scale(self, a: int, factor: float) -> int:
        inner, a = self._unscaled(a)
        if (factor := factor * inner) in (0, 1):
            return a if factor else self.number(0)
        return self._node("scale", factor, a, is_whole=factor.is_integer())

    def _base(self, a: int) -> tuple[float, int]:
        """Only whole positive powers merge, so that no domain changes."""
        node = self.nodes[a]
        is_plain = node[0] == "power" and node[1] > 0 and node[1].is_integer()
        return (node[1], node[2]) if is_plain else (1.0, a)

    def _multiply(self, a: int, b: int) -> int:
        if a in self._numbers or b in self._numbers:
            number, other = (a, b) if a in self._numbers else (b, a)
            return self._scale(other, float(self._numbers[number]))
        (left, a), (right, b) = self._unscaled(a), self._unscaled(b)
        (m, x), (n, y) = self._base(a), self._base(b)
        if x == y:
            return self._scale(self._power(x, m + n), left * right)
        return self._scale(
            self._node("multiply", None, *sorted((a, b)), is_whole=True), left * right
        )

    def _power(self, a: int, exponent: float) -> int:
        if exponent in (0, 1):
            return a if exponent else self.number(1)
        if exponent == -1 and (logistic := self._logistic(a)) is not None:
            return logistic
        if exponent.is_integer():
            inner, a = self._base(a)
            exponent *= inner
        return self._node("power", exponent, a, is_whole=exponent > 0 and exponent.is_integer())

    def _logistic(self, a: int) -> int | None:
        """The reciprocal of `c + k exp(u)` by tanh, which is emitted so that it cannot overflow."""
        if self.nodes[a][0] != "add":
            return None
        number, other = sorted(self.nodes[a][2:], key=lambda x: x not in self._numbers)
        c, (k, growth) = float(self._numbers.get(number, 0)), self._unscaled(other)
        if self.nodes[growth][0] != "exp" or not 0 < c * k < math.inf:
            return None
        u = self.add(self.nodes[growth][2], self.number(math.log(k / c)))
        swing = self.scale(self.make("tanh", None, self.scale(u, 0.5)), -0.5 / c)
        return self.add(self.number(0.5 / c), swing)

    def _max(self, a: int, b: int) -> int:
        if a in self._numbers:  # a number comes second
            a, b = b, a
        if a == b or self.known(b) == -math.inf:
            return a
        return self._node("max", None, a, b, is_whole=True)

    def add(self, a: int, b: int) -> int:
        """`a + b`."""
        return self.make("add", None, a, b)

    def scale(self, a: int, factor: float) -> int:
        """`factor * a`."""
        return self.make("scale", float(factor), a)

    def under(self, roots: Iterable[int], stop: int = -1, first: int = 0) -> list[int]:
        """The roots and what they are computed from, in order, from `first` on."""
        found, waiting = set(), list(roots)
        while waiting:
            if (index := waiting.pop()) >= first and index not in found:
                found.add(index)
                waiting.extend(self.nodes[index][2:] if index != stop else ())
        return sorted(found)

    def value(self, root: int, inputs: Callable[[int], float]) -> float:
        """A node's value, where `inputs(position)` gives those of the arguments."""
        values: dict[int, Any] = {}
        with np.errstate(all="ignore"):
            for index in self.under([root]):
                kind, detail, *operands = self.nodes[index]
                if kind in _FUNCTIONS:
                    values[index] = _FUNCTIONS[kind](detail, *(values[x] for x in operands))
                else:
                    number = inputs(detail) if kind == "input" else self._numbers[index]
                    values[index] = np.float64(number)
        return float(values[root])


_SIMPLIFIERS: dict[str, Callable[..., int]] = {
    "add": Graph._add,
    "scale": Graph._scale,
    "multiply": Graph._multiply,
    "power": Graph._power,
    "max": Graph._max,
}
