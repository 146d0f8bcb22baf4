"""Follows the seeds of a derivative through its StableHLO."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyxla.errors import Unsupported
from cyxla.program.evaluator import Evaluator, Interpreter, Operation, Region, movement
from cyxla.program.evaluator.domain import Arithmetic
from cyxla.program.evaluator.operations import DType
from cyxla.sparse import blocks, elementwise, indexing, reductions
from cyxla.sparse.graph import FIRST, UNKNOWN, ZERO, Graph
from cyxla.sparse.reader import OPAQUE
from cyxla.sparse.tensors import Tensor, agree, either, fixed, moved, unknown

#: A rule gives None where it does not apply.
Rule = Callable[[Graph, Operation, Sequence[Tensor]], list[Tensor] | None]

_FEWEST_STEPS = 256
_CAREFUL_ROUNDS = 8
_FOLDING_BUDGET = 100_000


class _Numbers:
    """The evaluator's domain in which everything is known."""

    def constant(self, value: np.generic) -> Any:
        return value

    def known(self, element: Any) -> Any:
        return element

    def apply(self, name: str, dtype: DType, *operands: Any) -> Any:
        return elementwise.compute(name, dtype, *operands)

    def pick(self, index: Any, candidates: Sequence[Any]) -> Any:
        return candidates[index]


def _evaluated(op: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
    """Constants that a rule left uncomputed, such as an `argsort`, which may yet be indices."""
    evaluator = Evaluator(_Numbers(), _FOLDING_BUDGET)
    pairs = zip(operands, op.operands, strict=True)
    results = evaluator.apply(op, [evaluator.literal(x.numbers(v.dtype)) for x, v in pairs])
    return [fixed(x.astype(v.dtype)) for x, v in zip(results, op.results, strict=True)]


def _move(_: Graph, op: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
    rule, arithmetic = movement.RULES[op.name], Arithmetic(_Numbers(), 2**62)
    return [moved(lambda *arrays: rule(arithmetic, op, arrays)[0], *operands)]


def _iota(_: Graph, op: Operation, __: Sequence[Tensor]) -> list[Tensor]:
    (result,) = op.results
    line = np.indices(result.shape, sparse=True)[op.attributes["iota_dimension"]]
    return [fixed(line.astype(result.dtype)).spread(result.shape)]


def _pad(_: Graph, op: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
    edges = op.axes("edge_padding_low"), op.axes("edge_padding_high"), op.axes("interior_padding")
    return [moved(lambda array, filler: reductions.padded(array, filler, *edges), *operands)]


_RULES: Mapping[str, Rule] = {
    **dict.fromkeys(movement.RULES, _move),
    "iota": _iota,
    "pad": _pad,
    **elementwise.RULES,
    **indexing.RULES,
    **reductions.RULES,
    **blocks.RULES,
}
_EVALUATED = frozenset({"sort", "reduce", "reduce_window", "scatter"})


class Tracer(Interpreter[Tensor]):
    """Runs a program on what is known of its values, and records dependencies in a graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph

    def literal(self, array: NDArray[Any]) -> Tensor:
        """The tensor for an array of numbers."""
        return unknown(array.shape) if array.dtype == OPAQUE else fixed(array)

    def apply(self, op: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
        """The results of one operation."""
        if op.name == "while":
            return self._loop(op, list(operands))
        if op.name == "case":
            return self._branch(op, operands[0])
        rule = _RULES.get(op.name)
        if rule is None and op.regions:  # they may read anything from outside
            used = {value for region in op.regions for value in region.uses()}
            operands = [*operands, *(self._tensors[v] for v in used if v in self._tensors)]
        if op.name != "iota" and all(x.low == x.high == UNKNOWN for x in operands):
            return [unknown(result.shape) for result in op.results]
        if not any(result.size for result in op.results):
            return [unknown(result.shape) for result in op.results]
        results = rule and rule(self.graph, op, operands)
        results = results or blocks.dense(self.graph, op, operands)
        if op.name in _EVALUATED and not results[0].is_fixed and all(x.is_fixed for x in operands):
            with contextlib.suppress(Unsupported):
                if all(value.dtype != OPAQUE for value in op.operands):
                    return _evaluated(op, operands)
        return results

    def _branch(self, op: Operation, selector: Tensor) -> list[Tensor]:
        if selector.is_fixed:
            index = int(selector.numbers(op.operands[0].dtype))
            return self.run(op.regions[index if 0 <= index < len(op.regions) else -1], [])
        outcomes = zip(*(self.run(region, []) for region in op.regions), strict=True)
        return [functools.reduce(functools.partial(either, self.graph), x) for x in outcomes]

    def _loop(self, op: Operation, state: list[Tensor]) -> list[Tensor]:
        """Steps through a counted loop, for as long as it could still be walking along an array."""
        condition, body = op.regions
        for _ in range(max(_FEWEST_STEPS, *(value.size + 1 for value in body.uses()))):
            (goes_on,) = self.run(condition, state)
            if goes_on.high == ZERO:
                return state
            if not goes_on.is_fixed:
                break
            state = self.run(body, state)
        return self._open_loop(body, state)

    def _open_loop(self, body: Region, start: list[Tensor]) -> list[Tensor]:
        """What holds after any number of steps.

        Each element is assumed to keep its value, or else to stay free of seeds, until a step
        shows otherwise. The rest get nodes that depend on their own successors.
        """
        graph = self.graph
        is_carried = [a is not b for a, b in zip(body.arguments, body.results, strict=True)]
        carried = [k for k, flag in enumerate(is_carried) if flag]
        levels = {k: np.minimum(start[k].nodes, FIRST) for k in carried}
        state, rounds = list(start), 0
        while True:
            for k, level in levels.items():
                nodes = np.array(level)
                nodes[level == FIRST] = graph.fresh(int(np.count_nonzero(level == FIRST)))
                state[k] = Tensor(nodes, start[k].values)
            after, is_stable = self.run(body, state), True
            rounds += 1
            for k, level in levels.items():
                needed = np.where(
                    agree(state[k], after[k]), level, np.clip(after[k].nodes, UNKNOWN, FIRST)
                )
                if (needed > level).any():
                    is_stable = False
                    levels[k] = np.maximum(
                        level, needed if rounds < _CAREFUL_ROUNDS else needed.max()
                    )
            if is_stable:
                break
        for k, level in levels.items():
            for source in start[k], after[k]:
                graph.link(state[k].nodes[level == FIRST], source.nodes[level == FIRST])
        return state


def dependencies(program: Region, seeded: range) -> Any:
    """Which elements of the `seeded` arguments each element of the results may depend on.

    A boolean CSR matrix. It holds for all values of the other arguments.
    """
    graph = Graph(sum(program.arguments[k].size for k in seeded))
    arguments, first = [unknown(value.shape) for value in program.arguments], FIRST
    for k in seeded:
        nodes = np.arange(first, first + program.arguments[k].size, dtype=np.int32)
        arguments[k] = Tensor(nodes.reshape(program.arguments[k].shape))
        first += nodes.size
    results = [result.nodes for result in Tracer(graph).run(program, arguments)]
    return graph.solve(np.concatenate([np.empty(0, np.int32), *results], None))
