"""The expression graph: immutable nodes, of which equal ones are the same object."""

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from cyxla.direct.native.scalar.affine import Affine, Counter, Counters
from cyxla.ir.operations import DType, Operation

#: The type of nodes that stand for memory, or for an effect on it.
POINTER: DType = np.dtype(object)
#: The greatest `Node.weight`: such a node is stored rather than computed a second time.
HEAVY = 24

_T = TypeVar("_T")


@dataclass(eq=False, slots=True)
class Scope:
    """The whole function, the body of a loop, or one side of a branch."""

    parent: "Scope | None" = None
    depth: int = 0
    loops: int = 0  #: how many loops are around its nodes
    trips: int | None = None  #: None if that depends on the arguments
    #: For each ``phi``, its value at first and at the end of the scope.
    phis: dict["Node", tuple["Node", "Node"]] = field(default_factory=dict)
    goes_on: "Node | None" = None  #: a loop's ``phi`` that says whether to make a trip

    def inner(self, *, is_loop: bool, trips: int | None = None) -> "Scope":
        """A new scope in this one."""
        return Scope(self, self.depth + 1, self.loops + is_loop, trips)


class Sink(NamedTuple):
    """How a value is written for each setting of the counters in `domain`."""

    place: Affine
    domain: Counters  #: a ``scatter`` visits them in this order
    combine: str | None = None  #: the operation that joins it with the others for its place
    is_product: bool = False  #: a sum in a matrix product, which may round as BLAS does


class Seams(NamedTuple):
    """The positions along `counter` that each operand of a ``join`` supplies."""

    counter: Counter
    ranges: tuple[range, ...]

    def own(self, positions: range) -> Counter:
        """The counter that runs through one operand."""
        return Counter(self.counter.level, len(positions))


class Matrix(NamedTuple):
    """Where the elements of a batch of matrices lie."""

    offset: int
    batch: int
    row: int
    column: int


class Routine(NamedTuple):
    """A factorisation, a triangular solve or a sort. Its result is the first of its `matrices`."""

    name: str
    dtype: DType
    batch: int
    rows: int
    columns: int
    matrices: tuple[Matrix, ...]


class OverBudget(Exception):
    """A form of a program has grown too large to be the best one."""


@dataclass(eq=False)
class Callee:
    """A function of the program that has been through all stages by itself."""

    code: list[Any]  #: in the loop IR
    arguments: list[tuple[str, int]]  #: the space and position of each array that it is given
    constants: bytes
    scratch_size: int
    cycles: float
    buffers: Any  #: its `Buffers`


class Foreign(NamedTuple):
    """A call of code that is not in this graph."""

    operation: Operation
    arrays: int  #: how many of the operands it is given. The others are only waited for
    cycles: float
    callee: Callee | None = None  #: None for a handler or BLAS


Data = (
    Affine
    | Sink
    | Seams
    | Routine
    | Foreign
    | int
    | NDArray[Any]
    | tuple["Node", ...]
    | tuple[Scope, ...]
)


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One scalar for each setting of its `counters`.

    Every value is safe to compute for any arguments, so it lives in the outermost `scope` that its
    operands allow, except that it never leaves a branch. Beside arithmetic, `op` is one of these,
    with its operands and the property that holds the rest:

    ========  ======================  =========  ==============================================
    constant                          `value`
    counter                                      the value of its one counter
    join      pieces...               `seams`    a concatenation along one counter
    input                             `number`   an argument; likewise ``output``
    table                             `array`    constants in memory
    alloc                             `number`   so many bytes of scratch memory
    after     memory, effects...      `nodes`    it after these, and `nodes` inside them
    mutable   memory, waits...        `number`   its bytes, to be changed: it, or else a copy
    load      memory, [index]         `place`    the element at that place plus the index
    store     memory, value, [index]  `sink`     writes each place once
    scatter   memory, value, index,   `sink`     writes in order, where `inside` is true
              inside
    reduce    memory, value           `sink`     combines over the counters that `place` lacks
    clear     memory, zero, [index]   `sink`     writes a run of zeros
    copy      output, memory          `number`   so many bytes
    routine   memories...             `routine`
    call      memories..., [wait]     `foreign`
    done      call                               zero, once the call has returned
    signs                                        an array of signs that nobody knows
    phi                               `nodes`    a variable of its scope; the memory it may be
    loop                              `scopes`   its body
    branch    index                   `scopes`   runs the side with that index
    result    loop or branch          `nodes`    the last value of a ``phi`` of each scope
    ========  ======================  =========  ==============================================
    """

    op: str
    dtype: DType
    operands: tuple["Node", ...]
    data: Data | None
    counters: Counters
    scope: Scope
    serial: int  #: operands come before their users
    value: Any = None
    weight: int = 0  #: the work to compute it again from loads, if it has counters
    bounds: tuple[int, int] | None = None  #: of an integer, if narrower than its type's
    element: DType | None = None  #: what it holds, if it has memory of its own
    origin: int = 0  #: see `inspection`

    def _as(self, kind: type[_T]) -> _T:
        assert isinstance(self.data, kind), f"a {self.op} holds no {kind.__name__}"
        return self.data

    @property
    def place(self) -> Affine:
        """Of a load."""
        return self._as(Affine)

    @property
    def sink(self) -> Sink:
        """Of an effect that writes."""
        return self._as(Sink)

    @property
    def seams(self) -> Seams:
        """Of a join."""
        return self._as(Seams)

    @property
    def routine(self) -> Routine:
        """Of a routine."""
        return self._as(Routine)

    @property
    def foreign(self) -> Foreign:
        """Of a call."""
        return self._as(Foreign)

    @property
    def number(self) -> int:
        """A position or a size."""
        return self._as(int)

    @property
    def array(self) -> NDArray[Any]:
        """Of a table."""
        return self._as(np.ndarray)

    @property
    def nodes(self) -> tuple["Node", ...]:
        """Those that it refers to, but that are no operands."""
        return self._as(tuple)

    @property
    def scopes(self) -> tuple[Scope, ...]:
        """Of a loop or a branch."""
        return self._as(tuple)

    @property
    def domain(self) -> Counters:
        """The counters that an effect runs over. It has none of its own."""
        return self.sink.domain if self.op in ("store", "scatter", "reduce") else ()

    @property
    def is_plain_load(self) -> bool:
        """Whether it is a load whose place is affine in the counters."""
        return self.op == "load" and not self.operands[-1].counters


def by_age(nodes: Iterable[Node]) -> list[Node]:
    """`nodes` with operands before their users."""
    return sorted(nodes, key=lambda node: node.serial)


def needs(node: Node) -> Iterator[Node]:
    """The nodes without which `node` cannot be computed."""
    yield from node.operands
    if node.op == "phi":
        yield from node.scope.phis[node]
    elif node.op in ("after", "result"):
        yield from node.nodes
    elif node.op == "loop" and (flag := node.scopes[0].goes_on):
        yield flag


def live_nodes(effects: Iterable[Node]) -> set[Node]:
    """`effects`, and all that they need."""
    live = set(effects)
    pending = list(live)
    while pending:
        for needed in needs(pending.pop()):
            if needed not in live:
                live.add(needed)
                pending.append(needed)
    return live


class Graph:
    """Makes nodes, and raises `OverBudget` rather than make more than `budget`."""

    def __init__(self, budget: float) -> None:
        self.root = Scope()
        self.budget = budget
        self.size = 0
        self.origin = 0  #: of the nodes that are made
        #: What has been built, by its description: hash-consing.
        self.shared: dict[Hashable, Node] = {}
        self._constants: dict[Hashable, Node] = {}
        self._floor = self.root

    @contextlib.contextmanager
    def confined(self, side: Scope) -> Iterator[None]:
        """Keeps the values that are made meanwhile in one side of a branch."""
        outer, count, self._floor = self._floor, len(self.shared), side
        yield
        self._floor = outer
        while len(self.shared) > count:
            self.shared.popitem()

    def scope_for(self, nodes: Iterable[Node | None]) -> Scope:
        """The outermost scope for work that needs `nodes`."""
        scopes = (node.scope for node in nodes if node)
        return max((self._floor, *scopes), key=lambda scope: scope.depth)

    def constant(self, value: np.generic) -> Node:
        """The node of a literal. Its bits identify it, which tells -0.0 from 0.0."""
        key = value.dtype, value.tobytes()
        node = self._constants.get(key)
        if node is None:
            node = self._constants[key] = self.fresh("constant", value.dtype)
            node.value = value
            if value.dtype.kind in "iu":
                node.bounds = int(value.item()), int(value.item())
        return node

    def node(
        self,
        op: str,
        dtype: DType,
        operands: tuple[Node, ...] = (),
        data: Affine | Seams | tuple[Node, ...] | None = None,
        counters: Counters = (),
    ) -> Node:
        """The one value with these fields."""
        key = op, dtype, operands, data, counters
        node = self.shared.get(key)
        if node is None:
            node = self.shared[key] = self.fresh(op, dtype, operands, data, self._floor)
            node.counters = counters
        return node

    def find(
        self, op: str, dtype: DType, operands: tuple[Node, ...], counters: Counters
    ) -> Node | None:
        """The node of an arithmetic operation, if it has been made."""
        return self.shared.get((op, dtype, operands, None, counters))

    def fresh(
        self,
        op: str,
        dtype: DType,
        operands: tuple[Node, ...] = (),
        data: Data | None = None,
        scope: Scope | None = None,
    ) -> Node:
        """A node that is not shared, at least as deep as `scope`."""
        self.size += 1
        if self.size > self.budget:
            raise OverBudget
        scope = scope or self.root
        for operand in operands:
            if operand.scope.depth > scope.depth:
                scope = operand.scope
        return Node(
            op, dtype, operands, data, (), scope, self.size, None, 0, None, None, self.origin
        )

    def memory(
        self,
        op: str,
        element: DType,
        data: int | NDArray[Any],
        operands: tuple[Node, ...] = (),
        scope: Scope | None = None,
    ) -> Node:
        """A node that has memory of its own, for elements of one type."""
        node = self.fresh(op, POINTER, operands, data, scope)
        node.element = element
        return node
