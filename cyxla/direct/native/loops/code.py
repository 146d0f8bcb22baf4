"""The loop IR: loops and branches around instructions on scalars, vectors and pointers.

Every choice has been made by the time that code is in this form. A back end only prints it, and
the cost model only counts it.
"""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cyxla.direct.machine import Machine
from cyxla.direct.native.scalar.nodes import POINTER, OverBudget
from cyxla.ir.operations import BOOL, COMPARISONS, INDEX, DType


@dataclass(eq=False, slots=True, repr=False)
class Instruction:
    """One scalar or, if `width` is positive, a vector. Beside arithmetic, `op` is one of these:

    ========  ===============  ==============================================================
    constant                   `data` is the value of all lanes, or a tuple with each one's
    buffer                     `data` is a `Location`. Like a constant, it is in no block
    variable                   what a `Variable` names
    offset    pointer, index   the pointer, `data` bytes further on for each unit of the index
    load      pointer          adjacent elements, `data` bytes further on
    read      pointer          the same from memory that never changes
    store     pointer, value   the same, written
    clear     pointer          writes `data` zero bytes
    copy      pointer, source  writes `data` bytes
    call      pointers...      `data` is a `Foreign`. If that fails, so does the program
    splat     scalar           the same in every lane
    pack      scalars...       one in each lane
    extract   vector           lane number `data`
    all       vector           whether every lane is true
    shuffle   vector, vector   the lanes of both, counted on, whose numbers are in `data`
    ========  ===============  ==============================================================
    """

    op: str
    dtype: DType
    width: int = 0
    operands: tuple["Instruction", ...] = ()
    data: Any = None
    origin: int = 0  #: see `inspection`


class Variable(NamedTuple):
    """A value that control hands on: from trip to trip of a loop, or out of a branch."""

    sources: tuple[Instruction, Instruction]  #: at first and after a trip; or from each side
    result: Instruction  #: its name afterwards
    inside: Instruction | None = None  #: its name during a trip


class Sharing(NamedTuple):
    """What is known of a loop that counts from 0, and whose trips could run at once."""

    stop: int
    step: int
    fresh: "State"  #: its other variables, which are totals, before they have any terms
    merge: Callable[["Builder", "State", "State"], "State"]  #: earlier totals with later ones


@dataclass(eq=False, slots=True)
class Loop:
    """Runs `body` if `starts`, and again while `goes_on`, which the body computes."""

    starts: Instruction
    goes_on: Instruction
    variables: list[Variable]
    body: list["Statement"]
    trips: float  #: expected
    sharing: Sharing | None = None
    is_parallel: bool = False  #: whether each trip is a task, for any thread


@dataclass(eq=False, slots=True)
class If:
    """Runs the first of `sides` if `condition` holds, and otherwise the second."""

    condition: Instruction
    sides: tuple[list["Statement"], list["Statement"]]
    variables: list[Variable] = field(default_factory=list)
    chance: float = 0.5  #: of the first side


@dataclass(eq=False, slots=True)
class Block:
    """A loop nest or a routine: statements with a title, and what they ask of memory."""

    title: str
    body: list["Statement"]
    traffic: int  #: the distinct bytes that it reads and writes
    follows_stores: bool  #: whether it may load what has only just been stored


Statement = Instruction | Loop | If | Block
State = dict[Hashable, Instruction]
Number = Instruction | int


def insides(x: Statement) -> Sequence[list[Statement]]:
    """The lists of statements directly within `x`."""
    return x.sides if isinstance(x, If) else () if isinstance(x, Instruction) else [x.body]


def walk(code: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement, each before those inside it."""
    for x in code:
        yield x
        for body in insides(x):
            yield from walk(body)


def constant(value: Any, dtype: DType = INDEX, width: int = 0) -> Instruction:
    """A literal."""
    return Instruction("constant", dtype, width, (), value)


def variable(like: Instruction) -> Instruction:
    """A name for a `Variable` of the same type."""
    return Instruction("variable", like.dtype, like.width)


def _lifted(x: Instruction | float, like: Instruction | None = None) -> Instruction:
    if isinstance(x, Instruction):
        return x
    return constant(x, like.dtype, like.width) if like else constant(x)


class Builder:
    """Appends statements to the innermost open list of them."""

    def __init__(self, machine: Machine, limit: float = math.inf) -> None:
        self.machine, self._limit, self._count = machine, limit, 0
        self.statements: list[Statement] = []
        self.origin = 0  #: of the instructions that are made

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        """Collects the statements that are made meanwhile, instead."""
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    def emit(
        self, op: str, dtype: DType, width: int, operands: Sequence[Instruction], data: Any = None
    ) -> Instruction:
        """Appends an instruction."""
        self._count += op != "offset"
        if self._count > self._limit:
            raise OverBudget
        made = Instruction(op, dtype, width, tuple(operands), data, self.origin)
        self.statements.append(made)
        return made

    def apply(self, op: str, x: Instruction, *others: Instruction | float) -> Instruction:
        """Arithmetic on operands like `x`, or a comparison of them."""
        operands = [x, *(_lifted(y, x) for y in others)]
        return self.emit(op, BOOL if op in COMPARISONS else x.dtype, x.width, operands)

    def multiply_add(self, x: Instruction, y: Instruction, z: Instruction) -> Instruction:
        """``x * y + z``, rounded once if the machine can."""
        if self.machine.has_fma and x.dtype.kind == "f":
            return self.apply("fma", x, y, z)
        return self.apply("add", z, self.apply("multiply", x, y))

    def select(self, flag: Instruction, x: Instruction | float, y: Instruction) -> Instruction:
        """`x` where `flag` is true, and `y` elsewhere."""
        return self.emit("select", y.dtype, y.width, [flag, _lifted(x, y), y])

    def convert(self, x: Instruction, dtype: DType) -> Instruction:
        """`x` in another type."""
        return x if x.dtype == dtype else self.emit("convert", dtype, x.width, [x])

    def widen(self, x: Instruction, width: int) -> Instruction:
        """`x` itself, or a scalar `x` in every lane."""
        if x.width == width:
            return x
        if x.op == "constant":
            return constant(x.data, x.dtype, width)
        return self.emit("splat", x.dtype, width, [x])

    def pack(self, scalars: Sequence[Instruction]) -> Instruction:
        """The vector of these scalars."""
        return self.emit("pack", scalars[0].dtype, len(scalars), scalars)

    def extract(self, x: Instruction, lane: int) -> Instruction:
        """One lane of `x`. A scalar is the same in all."""
        return self.emit("extract", x.dtype, 0, [x], lane) if x.width else x

    def shuffle(
        self, lanes: Sequence[int], x: Instruction, y: Instruction | None = None
    ) -> Instruction:
        """These lanes of `x` followed by `y`."""
        return self.emit("shuffle", x.dtype, len(lanes), [x, y or x], tuple(lanes))

    def offset(self, pointer: Instruction, index: Instruction | None, size: int) -> Instruction:
        """`pointer`, `size` bytes further on for each unit of `index`."""
        return (
            self.emit("offset", POINTER, 0, [pointer, index], size) if index and size else pointer
        )

    def load(
        self, pointer: Instruction, dtype: DType, width: int = 0, skip: int = 0
    ) -> Instruction:
        """Adjacent elements, after `skip` others."""
        base = pointer
        while base.op == "offset":
            base = base.operands[0]
        is_fixed = base.op == "buffer" and base.data.space in ("input", "constants")
        return self.emit(
            "read" if is_fixed else "load", dtype, width, [pointer], skip * dtype.itemsize
        )

    def store(self, pointer: Instruction, value: Instruction, skip: int = 0) -> None:
        """Writes adjacent elements, after `skip` others."""
        self.emit("store", value.dtype, value.width, [pointer, value], skip * value.dtype.itemsize)

    def count(
        self,
        span: tuple[Number, Number, int],
        state: Mapping[Hashable, Instruction],
        body: Callable[[Instruction, State], State],
        trips: float | None = None,
    ) -> State:
        """A loop from a start to a stop by a step, whose `body` gives the next state.

        `trips` is a guess for bounds that are not numbers.
        """
        start, stop, step = _lifted(span[0]), _lifted(span[1]), span[2]
        if trips is None:
            trips, starts = len(range(start.data, stop.data, step)), constant(True, BOOL)
            if trips <= 1:
                return body(start, dict(state)) if trips else dict(state)
        else:
            starts = self.apply("lt", start, stop)
        counter, inside = variable(start), {key: variable(x) for key, x in state.items()}
        with self.nested() as statements:
            following = body(counter, dict(inside))
            next_count = self.apply("add", counter, step)
            goes_on = self.apply("lt", next_count, stop)
        results = {key: variable(x) for key, x in state.items()}
        variables = [Variable((state[k], following[k]), results[k], inside[k]) for k in state]
        variables.append(Variable((start, next_count), variable(start), counter))
        self.statements.append(Loop(starts, goes_on, variables, statements, trips))
        return results

    def last_loop(self) -> Loop:
        """The loop that `count` has just made, for more than one trip."""
        loop = self.statements[-1]
        assert isinstance(loop, Loop)
        return loop

    def share(
        self,
        span: tuple[int, int],
        state: State,
        body: Callable[[Instruction, State], State],
        totals: tuple[State, Callable[["Builder", State, State], State]] = ({}, lambda *_: {}),
    ) -> State:
        """`count`, from 0 to a stop by a step, for trips that share nothing but these `totals`."""
        results, (fresh, merge) = self.count((0, *span), state, body), totals
        if span[0] > span[1]:
            self.last_loop().sharing = Sharing(*span, {key: fresh[key] for key in state}, merge)
        return results
