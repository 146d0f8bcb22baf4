"""The backward slice of a right-hand side from the operations that may switch with t alone.

It looks at whole tensors, so a smooth problem of any size is dismissed in one quick walk.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cyxla.ir import Operation, Region, Value
from cyxla.solvers.cvode.tape import may_switch

_JUMPS = ("lt", "le", "gt", "ge", "sign", "floor", "ceil", "remainder", "round_nearest_even")
_JOINS = ("concatenate", "pad", "dynamic_update_slice")


class _Flow(NamedTuple):
    """Each element of the target comes from all the `inputs`, and from one of the `choices`."""

    target: Value
    inputs: Sequence[Value]
    choices: Sequence[Value] = ()


class Slice(NamedTuple):
    """What must be evaluated to record the switches."""

    free: set[Value]  # may have elements that do not depend on y
    timed: set[Value]  # may have such elements that depend on t
    values: set[Value]
    operations: set[Operation]


def _has_control_flow(op: Operation) -> bool:
    return op.name in ("while", "case")


def _flows(op: Operation) -> Iterator[_Flow]:
    if op.name == "while":
        condition, body = op.regions
        for k, start in enumerate(op.operands):
            for target in condition.arguments[k], body.arguments[k], op.results[k]:
                yield _Flow(target, (), (start, body.results[k]))
    elif op.name == "case":
        for k, result in enumerate(op.results):
            yield _Flow(result, op.operands, [region.results[k] for region in op.regions])
    elif op.name in _JOINS:
        yield _Flow(op.results[0], (), op.operands)
    elif op.name == "select":
        yield _Flow(op.results[0], op.operands[:1], op.operands[1:])
    elif op.name == "scatter":
        yield from (_Flow(result, op.operands[1:], op.operands) for result in op.results)
    else:
        yield from (_Flow(result, op.operands) for result in op.results)


def _controlled(region: Region) -> Iterator[Operation]:
    """Every operation but those of reducers and comparators."""
    for op in region.operations:
        yield op
        for inner in op.regions if _has_control_flow(op) else ():
            yield from _controlled(inner)


def _may_switch(op: Operation) -> bool:
    if op.regions:
        inner = (inner for region in op.regions for inner in region.walk())
        return not _has_control_flow(op) and any(map(_may_switch, inner))
    is_real = any(operand.dtype.kind == "f" for operand in op.operands)
    return is_real and may_switch(op.name, op.results[0].dtype)


def _spread(flows: Sequence[_Flow], free: set[Value], timed: set[Value]) -> None:
    """Adds to both sets until nothing changes, which takes a round for each turn of a loop."""

    def is_free(value: Value) -> bool:
        return value.constant is not None or value in free

    before = None
    while before != (before := len(free) + len(timed)):
        for target, inputs, choices in flows:
            if all(map(is_free, inputs)) and (not choices or any(map(is_free, choices))):
                free.add(target)
                if not timed.isdisjoint((*inputs, *choices)):
                    timed.add(target)


def backward_slice(main: Region) -> Slice:
    """For a program of t, y and the leaves of the parameters."""
    time, _, *leaves = main.arguments
    operations = list(_controlled(main))
    flows = [flow for op in operations for flow in _flows(op)]
    found = Slice({time, *leaves}, {time}, set(), set())
    _spread(flows, found.free, found.timed)

    # To evaluate something takes its sources, and the loop or the branch around it.
    needs: dict[Value | Operation, list[Value | Operation]] = defaultdict(list)
    for target, inputs, choices in flows:
        needs[target] += *inputs, *choices
    for op in operations:
        for result in op.results:
            needs[result].append(op)
        if _has_control_flow(op):
            needs[op] += op.regions[0].results if op.name == "while" else op.operands
            for inner in (inner for region in op.regions for inner in region.operations):
                needs[inner].append(op)
    pending: list[Value | Operation] = [
        op.results[0]
        for op in operations
        if not found.timed.isdisjoint(op.results) and _may_switch(op)
    ]
    while pending:
        if isinstance(item := pending.pop(), Operation):
            found.operations.add(item)
        elif item in found.free:
            found.values.add(item)
        else:
            continue
        pending += needs.pop(item, ())
    return found


def may_jump_with_state(main: Region) -> bool:
    """Whether it orders or rounds real numbers that depend on y."""
    free = backward_slice(main).free
    return any(
        x.dtype.kind == "f" and x.constant is None and x not in free
        for op in _controlled(main)
        if op.name in _JUMPS
        for x in op.operands
    )
