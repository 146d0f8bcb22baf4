"""Prints the compiler's three representations of a program, for people to read."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from cyxla.direct.native.loops.code import Block, If, Instruction, Statement
from cyxla.direct.native.loops.fusion import Nest
from cyxla.direct.native.loops.schedule import Calls, Control, Step
from cyxla.direct.native.scalar.nodes import POINTER, Foreign, Node
from cyxla.ir import Region
from cyxla.ir.printer import origin_text, print_region

_INDENT = "  "


def stages(main: Region, steps: Sequence[Step], code: Sequence[Statement]) -> str:
    """All three, each under its title."""
    parts = {
        "tensor IR": print_region(main),
        "schedule": print_schedule(steps),
        "loop IR": print_code(code),
    }
    return "\n".join(f"--- {title}\n{text}" for title, text in parts.items())


def _callee(foreign: Foreign) -> str:
    return str(foreign.operation.attributes.get("target", foreign.operation.name))


def _namer() -> Callable[[object], str]:
    numbers = defaultdict[object, int](itertools.count().__next__)
    return lambda thing: f"%{numbers[thing]}"


def print_schedule(steps: Sequence[Step]) -> str:
    """The live nodes of the expression graph, in the order in which they run."""
    number = _namer()

    def name(node: Node) -> str:
        if node.op in ("input", "output"):
            return f"{node.op}{node.number}"
        if node.op in ("alloc", "table"):
            return node.op + number(node)
        return number(node) if node.value is None else str(node.value)

    def line(node: Node) -> str:
        text = f"{node.op} {', '.join(map(name, node.operands))}".rstrip()
        if node.op == "load":
            text += f" at {node.place}"
        elif node.op in ("store", "scatter", "reduce", "clear"):
            text += f" at {node.sink.place}" + f" by {node.sink.combine}" * bool(node.sink.combine)
        elif node.op == "call":
            text += f" to {_callee(node.foreign)}"
        elif node.op == "join":
            starts = ", ".join(str(at.start) for at in node.seams.ranges)
            text += f" along {node.seams.counter} from {starts}"
        elif node.op in ("counter", "result"):
            text += f" {node.counters[0] if node.counters else name(node.nodes[0])}"
        return f"{name(node)} = {text}{origin_text(node.origin)}"

    def lines(steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Nest):
                yield f"nest {', '.join(map(str, step.domain))}"
                yield from (f"{_INDENT}{name(x)} is {name(y)}" for x, y in step.reloads.items())
                yield from (_INDENT + line(x) for x in (*step.nodes(), *step.sinks))
            elif isinstance(step, Control):
                for body in step.bodies:
                    yield line(step.node)
                    for phi in body.phis:
                        sources = ", ".join(map(name, body.scope.phis[phi]))
                        yield f"{_INDENT}{name(phi)} = phi {sources}"
                    yield from (_INDENT + text for text in lines(body.steps))
            else:
                yield from map(line, step.nodes if isinstance(step, Calls) else [step])

    return "\n".join(lines(steps))


def print_code(code: Sequence[Statement]) -> str:
    """The loop IR."""
    number = _namer()

    def name(x: Instruction | None) -> str:
        if x and x.op == "buffer":
            return f"{x.data.space}{x.data.position}" + f"+{x.data.offset}" * bool(x.data.offset)
        return str(x.data) if x and x.op == "constant" else number(x)

    def names(values: Iterable[Instruction]) -> str:
        return ", ".join(map(name, values))

    def inner(statements: Sequence[Statement]) -> Iterator[str]:
        return (_INDENT + text for text in lines(statements))

    def lines(statements: Sequence[Statement]) -> Iterator[str]:
        for x in statements:
            if isinstance(x, Instruction) and x.op == "call":
                yield f"call {names(x.operands)} to {_callee(x.data)}{origin_text(x.origin)}"
            elif isinstance(x, Instruction):
                kind = "" if x.dtype == POINTER else f".{x.dtype}" + f"x{x.width}" * bool(x.width)
                result = "" if x.op in ("store", "clear", "copy") else f"{name(x)} = "
                end = f", {x.data}" * bool(x.data) + origin_text(x.origin)
                yield f"{result}{x.op}{kind} {names(x.operands)}{end}"
            elif isinstance(x, Block):
                yield from (x.title, *inner(x.body))
            elif isinstance(x, If):
                yield from (
                    f"if {name(x.condition)}",
                    *inner(x.sides[0]),
                    "else",
                    *inner(x.sides[1]),
                )
                yield from (f"{name(v.result)} = either {names(v.sources)}" for v in x.variables)
            else:
                firsts = ", ".join(f"{name(v.inside)} = {name(v.sources[0])}" for v in x.variables)
                yield from (f"loop if {name(x.starts)} with {firsts}", *inner(x.body))
                following = names(v.sources[1] for v in x.variables)
                results = names(v.result for v in x.variables)
                yield f"again if {name(x.goes_on)} with {following}; at last they are {results}"

    return "\n".join(lines(code))
