"""Reads from the StableHLO of a right-hand side where it switches with t."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cyxla.errors import Unsupported
from cyxla.ir import Interpreter, Operation, Region, Value, evaluate, movement, read
from cyxla.ir.domain import Arithmetic, Elements, each, elements
from cyxla.ir.evaluator import RULES, branch_index
from cyxla.ir.numbers import compute
from cyxla.ir.operations import ELEMENTWISE, OPAQUE, compact
from cyxla.program.lowered import LoweredProgram
from cyxla.program.module import parse
from cyxla.solvers.cvode.slicing import Slice, backward_slice
from cyxla.solvers.cvode.tape import LOST, LOST_VARYING, STATE, Recorder, Tape

#: What is known stays an array of numbers while it can. None depends on y, or is not needed.
Followed: TypeAlias = NDArray[Any] | None

_BUDGET = 20_000_000  # of the evaluator's element operations; a few seconds
_OPERATION, _ELEMENT = 100, 10  # what it costs to evaluate a tensor and each number in it
_MIXING = ("convolution", "dot_general", "reduce_window", "sort")


@dataclass(frozen=True)
class Switches:
    """What was found in a right-hand side."""

    tape: Tape | None = None
    missed: str = ""  # why there may be more


def _filled(element: int, value: Value) -> Elements:
    return np.broadcast_to(np.array(element, dtype=object), value.shape)


def _has_state(array: NDArray[Any]) -> bool:
    return array.dtype == object and bool((compact(array) == STATE).any())


class _Follower(Interpreter[Followed]):
    """Runs the slice of a program on a `Recorder`."""

    def __init__(self, needed: Slice, recorder: Recorder) -> None:
        super().__init__()
        self._needed, self._recorder = needed, recorder
        self._arithmetic = Arithmetic(recorder, _BUDGET)

    def follow(self, main: Region) -> None:
        """Records the switches of a program of t, y and the leaves of the parameters."""
        _, _, *leaves = main.arguments
        time = elements([self._recorder.time], ())
        self.run(main, [time, None, *map(self._parameter, range(len(leaves)), leaves)])

    def _parameter(self, position: int, leaf: Value) -> Followed:
        if leaf not in self._needed.values or leaf.dtype == OPAQUE:
            return _filled(LOST, leaf)
        self._arithmetic.spend(_ELEMENT * leaf.size)
        return elements(self._recorder.parameter(position, leaf.size, leaf.dtype), leaf.shape)

    def literal(self, array: NDArray[Any]) -> Followed:
        """The array itself."""
        return array

    def _elements(self, array: NDArray[Any]) -> Elements:
        if array.dtype == object:
            return array
        self._arithmetic.spend(_ELEMENT * compact(array).size)
        return self._arithmetic.literal(array)

    def _arrays(self, tensors: Sequence[Followed], values: Sequence[Value]) -> list[NDArray[Any]]:
        pairs = zip(tensors, values, strict=True)
        return [_filled(STATE, value) if x is None else x for x, value in pairs]

    def apply(self, op: Operation, operands: Sequence[Followed]) -> list[Followed]:
        """The results of one operation."""
        if op not in self._needed.operations:
            return [None] * len(op.results)
        self._arithmetic.spend(_OPERATION)
        arrays = self._arrays(operands, op.operands)
        is_real = all(value.dtype != OPAQUE for value in (*op.operands, *op.results))
        is_known = is_real and all(array.dtype != object for array in arrays)
        if op.name in ELEMENTWISE and is_real:
            return [self._fold(op, arrays) if is_known else self._elementwise(op, arrays)]
        if op.name == "iota":
            (result,) = op.results
            line = np.indices(result.shape, sparse=True)[op.attributes["iota_dimension"]]
            return [np.broadcast_to(line.astype(result.dtype), result.shape)]
        if op.name in movement.RULES and is_known:
            return list(evaluate(self._arithmetic, op, arrays))
        if op.name in _MIXING and any(map(_has_state, arrays)):
            return [None] * len(op.results)
        arrays = list(map(self._elements, arrays))
        if op.name == "while":
            return self._loop(op, arrays)
        if op.name == "case":
            return self._branch(op, arrays[0].item())
        if op.name in RULES and not op.name.startswith("lapack"):
            return list(evaluate(self._arithmetic, op, arrays))
        lost = self._recorder.lost([x for array in arrays for x in compact(array).flat])
        return [_filled(lost, result) for result in op.results]

    def _fold(self, op: Operation, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        (result,) = op.results
        return np.broadcast_to(compute(op.name, result.dtype, *map(compact, arrays)), result.shape)

    def _elementwise(self, op: Operation, arrays: Sequence[NDArray[Any]]) -> Elements:
        """Passes quickly over the elements that depend on y, such as all of a grid but its edge."""
        (result,) = op.results
        arrays = np.broadcast_arrays(*map(compact, arrays))
        is_free = [a != STATE if a.dtype == object else np.ones(a.shape, bool) for a in arrays]
        if op.name == "select":
            is_free[1:] = [is_free[1] | is_free[2]]
        mask = np.logical_and.reduce(is_free)
        self._arithmetic.spend(mask.size // 64 + _ELEMENT * int(np.count_nonzero(mask)))
        out = np.full(mask.shape, STATE, dtype=object)
        operands = (self._elements(array[mask]) for array in arrays)
        out[mask] = self._arithmetic.map(op.name, result.dtype, *operands)
        return np.broadcast_to(out, result.shape)

    def _run(self, region: Region, arguments: Sequence[Elements]) -> list[Elements]:
        return list(map(self._elements, self._arrays(self.run(region, arguments), region.results)))

    def _branch(self, op: Operation, selector: int) -> list[Followed]:
        index = branch_index(self._arithmetic, selector, len(op.regions))
        if (known := self._recorder.known(index)) is not None:
            return list(self._run(op.regions[known], []))
        outcomes = zip(*(self._run(region, []) for region in op.regions), strict=True)
        return [
            each(lambda *candidates: self._recorder.pick(index, candidates), *outcome)
            if result in self._needed.values
            else None
            for result, outcome in zip(op.results, outcomes, strict=True)
        ]

    def _loop(self, op: Operation, state: list[Elements]) -> list[Followed]:
        condition, body = op.regions
        while goes_on := self._recorder.known(flag := self._run(condition, state)[0].item()):
            self._arithmetic.spend(_OPERATION + len(body.operations))
            state = self._run(body, state)
        if goes_on is not None:
            return list(state)
        # The number of turns is not known, so only what no turn changes can be followed.
        for k, (before, after) in enumerate(zip(body.arguments, body.results, strict=True)):
            if before is not after:
                lost = LOST_VARYING if before in self._needed.timed else LOST
                is_free = flag != STATE and after in self._needed.free
                state[k] = _filled(lost if is_free else STATE, before)
        self._run(body, state)
        return list(state)


def find_switches(rhs: LoweredProgram) -> Switches:
    """For a program of t, y and the leaves of the parameters."""
    recorder = Recorder()
    try:
        with parse(rhs) as module:
            main = read(module, lenient=True)
        if not (needed := backward_slice(main)).operations:
            return Switches()
        _Follower(needed, recorder).follow(main)
    except Unsupported as error:
        return Switches(recorder.tape(), str(error))
    reason = (
        "it compares t with what comes from a loop of unknown length, a custom call, linear "
        "algebra, complex numbers or bits"
    )
    return Switches(recorder.tape(), reason if recorder.has_missed else "")
