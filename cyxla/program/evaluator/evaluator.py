"""Runs regions: the walk over operations, and control flow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from cyxla.errors import Unsupported
from cyxla.program.evaluator import indexing, lapack, movement, reductions
from cyxla.program.evaluator.domain import Arithmetic, Domain, Elements, each
from cyxla.program.evaluator.operations import BOOL, ELEMENTWISE, INDEX, Operation, Region, Value

Tensor = TypeVar("Tensor")

#: Rules take shapes from their operands where they can, so that a caller may shrink an axis.
RULES: dict[str, Callable[[Arithmetic, Operation, Sequence[Elements]], list[Elements]]] = {
    **movement.RULES,
    **indexing.RULES,
    **reductions.RULES,
    **lapack.RULES,
}

OPERATIONS = frozenset({*ELEMENTWISE, *RULES, "while", "case"})


class Interpreter(ABC, Generic[Tensor]):
    """Walks regions, whatever stands for a tensor."""

    def __init__(self) -> None:
        self._tensors: dict[Value, Tensor] = {}

    def run(self, region: Region, arguments: Sequence[Tensor]) -> list[Tensor]:
        """The results of `region` for these arguments."""
        self._tensors.update(zip(region.arguments, arguments, strict=True))
        with np.errstate(all="ignore"):  # folding may overflow or divide by zero, as programs do
            for op in region.operations:
                results = self.apply(op, [self.tensor(operand) for operand in op.operands])
                self._tensors.update(zip(op.results, results, strict=True))
            return [self.tensor(result) for result in region.results]

    def tensor(self, value: Value) -> Tensor:
        """What a literal, or a value that has been computed, stands for."""
        if value.constant is not None and value not in self._tensors:
            self._tensors[value] = self.literal(value.constant)
        return self._tensors[value]

    @abstractmethod
    def literal(self, array: NDArray[Any]) -> Tensor:
        """The tensor for an array of numbers."""

    @abstractmethod
    def apply(self, op: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
        """The results of one operation."""


class Evaluator(Interpreter[Elements]):
    """Gives every element of every tensor a value of the domain.

    Raises `Unsupported` rather than touch more than `budget` elements.
    """

    def __init__(self, domain: Domain[Any], budget: int = 10_000_000) -> None:
        super().__init__()
        self.arithmetic = Arithmetic(domain, budget)

    def literal(self, array: NDArray[Any]) -> Elements:
        """The elements for an array of numbers."""
        return self.arithmetic.literal(array)

    def apply(self, op: Operation, operands: Sequence[Elements]) -> list[Elements]:
        """The results of one operation."""
        if op.name in ELEMENTWISE:
            return [self.arithmetic.map(op.name, op.results[0].dtype, *operands)]
        if op.name == "while":
            return self._loop(op, list(operands))
        if op.name == "case":
            return self._branch(op, operands[0].item())
        self.arithmetic.spend(1)
        return RULES[op.name](self.arithmetic, op, operands)

    def open_loop(self, op: Operation, state: Sequence[Elements]) -> list[Elements]:
        """The results of a loop whose condition at `state` is not known. For subclasses."""
        raise Unsupported("a loop's trip count depends on the arguments")

    def _loop(self, op: Operation, state: list[Elements]) -> list[Elements]:
        condition, body = op.regions
        while True:
            self.arithmetic.spend(1)
            goes_on = self.arithmetic.domain.known(self.run(condition, state)[0].item())
            if goes_on is None:
                return self.open_loop(op, state)
            if not goes_on:
                return state
            state = self.run(body, state)

    def _branch(self, op: Operation, selector: Any) -> list[Elements]:
        domain = self.arithmetic.domain
        index = branch_index(self.arithmetic, selector, len(op.regions))
        if (known := domain.known(index)) is not None:
            return self.run(op.regions[known], [])
        outcomes = [self.run(region, []) for region in op.regions]
        self.arithmetic.spend(len(outcomes) * sum(result.size for result in op.results))
        return [
            each(lambda *candidates: domain.pick(index, candidates), *arrays)
            for arrays in zip(*outcomes, strict=True)
        ]


def branch_index(arithmetic: Arithmetic, selector: Any, count: int) -> Any:
    """The branch that a ``case`` takes: the last one for any selector out of range."""
    apply = arithmetic.domain.apply
    index = apply("convert", INDEX, selector)
    last = arithmetic.number(count - 1, INDEX)
    is_negative = apply("lt", BOOL, index, arithmetic.number(0, INDEX))
    return apply("select", INDEX, is_negative, last, apply("minimum", INDEX, index, last))
