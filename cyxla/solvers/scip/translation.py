"""Runs a traced function on the nodes of a graph."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxlib.mlir import ir
from numpy.typing import NDArray

from cyxla import jax_private
from cyxla.errors import ArgumentError, Unsupported
from cyxla.ir import Interpreter, Operation, evaluate, movement, read
from cyxla.ir.domain import Arithmetic, Elements, each, elements
from cyxla.ir.evaluator import RULES, branch_index
from cyxla.ir.numbers import compute
from cyxla.ir.operations import ELEMENTWISE, OPAQUE, compact
from cyxla.program.places import place_among
from cyxla.program.shapes import leaf_names
from cyxla.program.tracing_errors import naming_the_users_code
from cyxla.solvers.scip.domain import GraphDomain

_BUDGET = 20_000_000  # of the evaluator's element operations
_TURN = 50  # what one turn of a loop is charged at least


class _Translator(Interpreter[NDArray[Any]]):
    """A tensor stays an array of numbers while it is known."""

    def __init__(self, graph: GraphDomain) -> None:
        super().__init__()
        self._graph, self._arithmetic = graph, Arithmetic(graph, _BUDGET)

    def literal(self, array: NDArray[Any]) -> NDArray[Any]:
        """The array itself."""
        return array

    def nodes(self, array: NDArray[Any]) -> Elements:
        """A tensor's elements in the graph."""
        return array if array.dtype == object else self._arithmetic.literal(array)

    def _refused(self, op: Operation, reason: str, operands: Sequence[int] = ()) -> list[Elements]:
        self._graph.operation = op
        node = np.array(self._graph.refuse(reason, operands), object)
        return [np.broadcast_to(node, result.shape) for result in op.results]

    def apply(self, op: Operation, operands: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """The results of one operation."""
        self._graph.operation, name = op, op.name.removeprefix("opaque ")
        if any(value.dtype == OPAQUE for value in (*op.operands, *op.results)):
            return self._refused(op, "SCIP has no complex numbers, narrow floats or effects")
        if name == "while":
            return self._loop(op, list(operands))
        if name == "case":
            return self._branch(op, self.nodes(operands[0]).item())
        if all(array.dtype != object for array in operands):
            if op.name in ELEMENTWISE:
                values = compute(name, op.results[0].dtype, *map(compact, operands))
                return [np.broadcast_to(values, op.results[0].shape)]
            if op.name in movement.RULES and name != "iota":
                return evaluate(self._arithmetic, op, operands)
        arrays = list(map(self.nodes, operands))
        if name.startswith("chlo.") and arrays and len(op.results) == 1:
            if all(array.shape == op.results[0].shape for array in arrays):
                return [self._arithmetic.map(name, op.results[0].dtype, *arrays)]
        elif op.name in ELEMENTWISE or op.name in RULES:
            return evaluate(self._arithmetic, op, arrays)
        return self._refused(op, "SCIP has no such expression")

    def _branch(self, op: Operation, selector: int) -> list[Elements]:
        graph = self._graph
        choose: Callable[..., int]
        if len(op.regions) == 2 and graph.nodes[selector][0] == "test":
            choose = lambda no, yes: graph.apply("select", OPAQUE, selector, yes, no)  # noqa: E731
        else:
            index = branch_index(self._arithmetic, selector, len(op.regions))
            if (known := graph.known(index)) is not None:
                return self.run(op.regions[known], [])
            choose = lambda *candidates: graph.pick(index, candidates)  # noqa: E731
        outcomes = [list(map(self.nodes, self.run(region, []))) for region in op.regions]
        graph.operation = op
        return [each(choose, *outcome) for outcome in zip(*outcomes, strict=True)]

    def _loop(self, op: Operation, state: list[NDArray[Any]]) -> list[NDArray[Any]]:
        condition, body = op.regions
        while goes_on := self._graph.known(self.nodes(self.run(condition, state)[0]).item()):
            self._arithmetic.spend(_TURN + len(body.operations))
            state = self.run(body, state)
        if goes_on is None:
            return self._refused(op, "its number of turns depends on the variables")
        return state


class Traced:
    """A function of one vector of variables and one of constants, for any number of uses."""

    def __init__(self, name: str, function: Callable[..., Any], sizes: Sequence[int]) -> None:
        def main(*leaves: jax.Array) -> Any:  # a new function, so that JAX traces it again
            return function(*leaves)

        jax_private.check_process()
        main.__name__ = self._name = name
        with jax_private.tracing(True):
            shapes = (jax.ShapeDtypeStruct((size,), np.float64) for size in sizes)
            with naming_the_users_code(name, ["of variables", "of constants"]):
                traced = jax.jit(main, keep_unused=True).trace(*shapes)
            raw = jax_private.lower(traced, "cpu")
        leaves = jax.tree.leaves(traced.out_info)
        self.structure: Any = jax.tree.structure(traced.out_info)
        if raw.callbacks or not leaves:
            fault = "calls back into Python" if raw.callbacks else "returns nothing"
            raise ArgumentError(f"{name} {fault}, so it cannot be translated for SCIP.")
        for leaf_name, leaf in zip(leaf_names("result", traced.out_info), leaves, strict=True):
            if leaf.dtype.kind not in "fiu":
                raise ArgumentError(
                    f"{name} must return real numbers, but its {leaf_name} is {leaf.dtype}."
                )
        with jax_private.ir_context(), ir.Location.unknown():
            self._main = read(ir.Module.parse(raw.bytecode), lenient=True, located=True)

    def translate(self, graph: GraphDomain, inputs: list[int], constants: Any) -> list[Elements]:
        """The nodes of each result."""
        translator = _Translator(graph)
        try:
            tensors = translator.run(self._main, [elements(inputs, (len(inputs),)), constants])
        except Unsupported as error:
            raise Unsupported(f"{self._name} cannot be translated for SCIP: {error}.") from None
        results = list(map(translator.nodes, tensors))
        for node in (node for result in results for node in result.flat):
            if node in graph.faults:
                raise self._refusal(*graph.faults[node])
        return results

    def _refusal(self, reason: str, op: Operation | None) -> Unsupported:
        assert op is not None
        name = op.name.removeprefix("opaque ").removeprefix("chlo.")
        name = "the comparison" if "comparison_direction" in op.attributes else name
        return Unsupported(
            f"{self._name} cannot be translated for SCIP, because of {name} at "
            f"{place_among(op.attributes.get('locations', ()))}: {reason}. Write that another way; "
            'or, if the function is convex or concave, declare it with curvature="convex" or '
            '"concave".'
        )
