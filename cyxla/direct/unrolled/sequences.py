"""Reductions that visit a long axis in order, such as ``cumsum`` and ``argmax``, as loops."""

from collections.abc import Sequence

from cyxla.direct.unrolled.lanes import Lanes
from cyxla.direct.unrolled.loops import Loop
from cyxla.direct.unrolled.memory import Write
from cyxla.direct.unrolled.nodes import Node, innermost
from cyxla.direct.unrolled.tensors import Rows, Tensor
from cyxla.program.evaluator import Operation
from cyxla.program.evaluator.domain import elements
from cyxla.program.evaluator.operations import BOOL, INDEX
from cyxla.program.evaluator.reductions import cumulative_axis


def in_sequence(lanes: Lanes, op: Operation, operands: Sequence[Tensor]) -> list[Tensor] | None:
    """The results of `op` if it is such a reduction, otherwise None."""
    if op.name == "reduce" and len(op.axes("dimensions")) == 1:
        axis, is_backward = op.axes("dimensions")[0], False
    elif op.name == "reduce_window" and (found := cumulative_axis(op)):
        axis, is_backward = found
    else:
        return None
    algebra, memory, layouts = lanes.algebra, lanes.memory, lanes.layouts
    count, length = len(op.results), operands[0].shape[axis]
    if not layouts.is_long(length):
        return None
    views = [layouts.view(tensor, axis) for tensor in operands[:count]]
    initial = [layouts.scalar(tensor) for tensor in operands[count:]]
    rows = list(zip(*(view.flat for view in views), strict=True))
    loop = Loop(lanes, innermost([*initial, *(node for row in rows for node in row)]), length)
    index = loop.counter
    if is_backward:
        index = algebra.apply("subtract", INDEX, algebra.number(length - 1, INDEX), index)
    combine = lanes.arithmetic.function(op.regions[0])
    states: list[list[Node]] = []
    for row in rows:
        states.append([loop.variable(node.dtype) for node in initial])
        following = combine(*states[-1], *(memory.take(node, 0, 0, 0, index) for node in row))
        loop.scope.carried.update(
            zip(states[-1], zip(initial, following, strict=True), strict=True)
        )
    closed = loop.close(algebra.number(True, BOOL))
    if op.name == "reduce":
        return [
            Rows(elements((loop.last(closed, s[k]) for s in states), r.shape), r.shape, r.dtype)
            for k, r in enumerate(op.results)
        ]
    (result,), columns = op.results, []
    for (variable,) in states:
        space = memory.space(result.dtype, length, loop.parent)
        stores = memory.stores(space, [Write(loop.scope.carried[variable][1], 0)], index)
        columns.append(
            memory.load(memory.ready(space, [closed], stores), result.dtype, 0, 1, length)
        )
    return [Rows(elements(columns, views[0].shape), result.shape, result.dtype, axis)]
