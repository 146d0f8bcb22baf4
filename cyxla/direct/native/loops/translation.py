"""Writes a schedule in the loop IR: its scalar code, its loops and its branches."""

from collections.abc import Sequence

from cyxla.direct.machine import Machine
from cyxla.direct.native.loops.buffers import Buffers, Location
from cyxla.direct.native.loops.code import (
    Builder,
    If,
    Instruction,
    Loop,
    Statement,
    Variable,
    constant,
    variable,
)
from cyxla.direct.native.loops.fusion import Nest
from cyxla.direct.native.loops.nests import NestWriter
from cyxla.direct.native.loops.routines import write_routine
from cyxla.direct.native.loops.schedule import Body, Calls, Control, Step
from cyxla.direct.native.loops.sorting import write_sort
from cyxla.direct.native.loops.tiles import Address, neighbours
from cyxla.direct.native.loops.timings import DIVIDER_CYCLES
from cyxla.direct.native.scalar.nodes import POINTER, Node
from cyxla.ir.operations import DType

#: What is assumed of a loop whose trip count depends on the arguments.
USUAL_TRIPS = 10


def translate(
    steps: Sequence[Step], buffers: Buffers, machine: Machine, limit: float
) -> list[Statement]:
    """The statements that carry out `steps`, unless they are far more than `limit`."""
    builder = Builder(machine, limit)
    _Translation(builder, buffers).write(steps)
    return builder.statements


def _origin(step: Step) -> int:
    if isinstance(step, Nest | Calls):
        return (step.sinks if isinstance(step, Nest) else step.nodes)[0].origin
    return (step.node if isinstance(step, Control) else step).origin


class _Translation:
    def __init__(self, builder: Builder, buffers: Buffers) -> None:
        self._b, self._buffers = builder, buffers
        self._values: dict[Node, Instruction] = {}
        self._pointers: dict[Location, Instruction] = {}

    def write(self, steps: Sequence[Step]) -> None:
        pairs = _pairs([x for x in steps if isinstance(x, Node) and x.op == "store"])
        for step in steps:
            self._b.origin = _origin(step)
            if isinstance(step, Nest):
                NestWriter(self._b, step, self._value).write()
            elif isinstance(step, Calls):
                self._calls(step)
            elif isinstance(step, Control) and step.node.op == "loop":
                self._loop(*step.bodies)
            elif isinstance(step, Control):
                self._branch(step)
            elif step.op != "store":
                self._node(step)
            elif group := pairs.get(step):
                values = [self._value(store.operands[1]) for store in group]
                pointer = self._pointer(
                    group[0].operands[0], group[0].operands[2:], values[0].dtype
                )
                value = self._b.pack(values) if len(values) > 1 else values[0]
                self._b.store(pointer, value, group[0].sink.place.offset)

    def _value(self, node: Node) -> Instruction:
        if node in self._values:
            return self._values[node]
        if node.op == "constant":
            return self._values.setdefault(node, constant(node.value, node.dtype))
        root, *others = self._buffers.roots(node)
        if others:  # a loop swaps them
            return self._value(node.operands[0])
        location = self._buffers.location(root)
        return self._pointers.setdefault(location, Instruction("buffer", POINTER, 0, (), location))

    def _pointer(self, memory: Node, index: Sequence[Node], dtype: DType) -> Instruction:
        return self._b.offset(
            self._value(memory), self._value(index[0]) if index else None, dtype.itemsize
        )

    def _copy(self, target: Node, source: Node) -> None:
        """Does nothing if they are the same memory."""
        pointers = self._value(target), self._value(source)
        if pointers[0] is not pointers[1]:
            self._b.emit("copy", POINTER, 0, pointers, self._buffers.roots(source)[0].number)

    def _node(self, node: Node) -> None:
        b, operands = self._b, node.operands
        match node.op:
            case "after":
                pass
            case "result":
                if node.nodes[0] in self._values:
                    self._values[node] = self._values[node.nodes[0]]
            case "mutable":
                self._copy(node, operands[0])
            case "copy":
                self._copy(*operands)
            case "routine":
                write = write_sort if node.routine.name == "sort" else write_routine
                write(b, node.routine, [self._value(x) for x in operands])
            case "call":
                arrays = [self._value(x) for x in operands[: node.foreign.arrays]]
                b.emit("call", POINTER, 0, arrays, node.foreign)
            case "done":
                self._values[node] = constant(0, node.dtype)
            case "load":
                pointer = self._pointer(operands[0], operands[1:], node.dtype)
                self._values[node] = b.load(pointer, node.dtype, 0, node.place.offset)
            case "clear":
                t, (run,) = operands[1].dtype, node.sink.domain
                pointer = self._pointer(operands[0], operands[2:], t)
                pointer = b.offset(pointer, constant(node.sink.place.offset), t.itemsize)
                b.emit("clear", POINTER, 0, [pointer], run.extent * t.itemsize)
            case _:
                self._values[node] = b.emit(
                    node.op, node.dtype, 0, [self._value(x) for x in operands]
                )

    def _calls(self, calls: Calls) -> None:
        """Packs scalar arguments into vectors, so that several calls cost as much as one."""
        b, width = self._b, self._b.machine.vector_size // 8
        users: dict[tuple[Node, ...], list[Node]] = {}  # a sine and a cosine share their argument
        for node in calls.nodes:
            users.setdefault(node.operands, []).append(node)
        if len(users) == 1 and calls.routine in ("pow", *DIVIDER_CYCLES):  # alone, libm's pow wins
            self._node(calls.nodes[0])
            return
        arguments = list(users)
        for group in (arguments[k : k + width] for k in range(0, len(arguments), width)):
            padded = group + group[-1:] * (max(2, 1 << (len(group) - 1).bit_length()) - len(group))
            vectors = [
                b.pack([self._value(x) for x in column]) for column in zip(*padded, strict=True)
            ]
            ops = dict.fromkeys(node.op for key in group for node in users[key])
            results = {op: b.apply(op, *vectors) for op in ops}
            for lane, key in enumerate(group):
                self._values.update(
                    (node, b.extract(results[node.op], lane)) for node in users[key]
                )

    def _body(self, body: Body) -> list[Statement]:
        """An array that is updated in place ends where it began."""
        with self._b.nested() as statements:
            self.write(body.steps)
            for phi in filter(_is_in_place, body.phis):
                self._copy(phi, body.scope.phis[phi][1])
        return statements

    def _loop(self, body: Body) -> None:
        sources, flag = body.scope.phis, body.scope.goes_on
        assert flag is not None
        phis = [phi for phi in body.phis if phi is not flag and not _is_in_place(phi)]
        inside = {phi: Instruction("variable", phi.dtype) for phi in phis}
        self._values.update(inside)
        statements = self._body(body)
        ends = {
            phi: (self._value(sources[phi][0]), self._value(sources[phi][1]))
            for phi in (*phis, flag)
        }
        variables = [Variable(ends[phi], variable(x), x) for phi, x in inside.items()]
        self._values.update(zip(phis, (x.result for x in variables), strict=True))
        self._b.statements.append(
            Loop(*ends[flag], variables, statements, body.scope.trips or USUAL_TRIPS)
        )

    def _branch(self, step: Control) -> None:
        """Each side but the last is tried in turn."""
        b, index = self._b, self._value(step.node.operands[0])
        sides = []
        for body in step.bodies:
            phis = [phi for phi in body.phis if not _is_in_place(phi)]
            sides.append((self._body(body), [self._value(body.scope.phis[phi][1]) for phi in phis]))
        rest, values = sides.pop()
        for k, (statements, own) in reversed(list(enumerate(sides))):
            variables = [
                Variable(pair, variable(pair[0])) for pair in zip(own, values, strict=True)
            ]
            with b.nested() as outer:
                chance = 1 / (len(step.bodies) - k)
                outer.append(If(b.apply("eq", index, k), (statements, rest), variables, chance))
            rest, values = outer, [x.result for x in variables]
        b.statements += rest
        self._values.update(
            zip((x for x in step.bodies[0].phis if not _is_in_place(x)), values, strict=True)
        )


def _is_in_place(phi: Node) -> bool:
    return phi.dtype == POINTER and not phi.nodes


def _pairs(stores: Sequence[Node]) -> dict[Node, list[Node]]:
    """Stores to adjacent places, under the later one. More than two cost a shuffle for each."""
    order, families = {store: k for k, store in enumerate(stores)}, dict[object, Instruction]()
    items = []
    for store in stores:
        key = store.operands[0], store.operands[2:]
        family = families.setdefault(key, constant(0))
        items.append((Address(family, store.sink.place.offset, 0, 0), store))
    return {max(group, key=order.__getitem__): group for _, group in neighbours(items, 2)}
