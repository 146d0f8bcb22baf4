"""Writes the nodes of a graph as PySCIPOpt's expressions.

Those are trees, so a large subexpression that is used twice gets a variable. No such variable gets
a bound from those of the arguments, which the user may still change.

A kink has two slacks, and SCIP branches on which is zero. Where the model only pushes the kink's
value down, that holds by itself, so a convex use of `max` or `abs` needs no branching.
"""

import collections
import functools
import heapq
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cyxla.errors import ArgumentError
from cyxla.solvers.scip import library, ranges
from cyxla.solvers.scip.graph import Graph

#: A tree of this many nodes is repeated. SCIP finds the copies, and sees more than in a variable.
_MOST_REPEATED = 12
#: PySCIPOpt and SCIP walk trees by recursion.
_DEEPEST = 40
#: Beyond this, tanh is within 5e-9 of its limit, and its `exp` would mislead SCIP.
_SATURATED = 10.0
_LINEAR = ("add", "scale", "number")
_identities = itertools.count()


@dataclass(eq=False)
class _Slacks:
    """Two variables that are not negative, and whose difference is `gap` or its negative."""

    first: Any
    second: Any
    gap: Any
    is_exclusive: bool = False


class Emitter:
    """One application of a function. Variables and constraints are added as results are used."""

    def __init__(
        self, model: Any, name: str, graph: Graph, inputs: list[Any], roots: Iterable[int]
    ) -> None:
        self._model, self._name, self._graph, self._inputs = model, name, graph, inputs
        self._kinds = library.pyscipopt()
        self._forms: dict[int, Any] = {}
        self._kinks: dict[tuple[int, float], _Slacks] = {}
        self._slacks: dict[int, _Slacks] = {}  # of each "max" and "abs"
        self._pushes: set[tuple[int, int]] = set()
        self._unbounded: list[_Slacks] = []
        self._order = graph.under(roots := list(roots))
        uses = collections.Counter(roots)
        uses.update(operand for index in self._order for operand in graph.nodes[index][2:])
        self._named = self._choose_variables(uses)

    def _choose_variables(self, uses: dict[int, int]) -> set[int]:
        sizes, depths, named = dict[int, int](), dict[int, int](), set()
        for index in self._order:
            kind, detail, *operands = self._graph.nodes[index]
            number = self._graph.known(index) if kind == "number" else detail
            if kind in ("number", "scale", "power") and not math.isfinite(number):
                raise ArgumentError(
                    f"{self._name} computes with the constant {number}, which SCIP cannot take. "
                    "Look for NaN, an infinity or a division by zero among its constants."
                )
            size = (kind not in _LINEAR) + sum(sizes[x] for x in operands)
            depth = (kind not in _LINEAR) + max((depths[x] for x in operands), default=0)
            if kind in ("max", "abs", "step", "tanh"):  # each is written with variables anyway
                size = depth = 1
            elif depth > _DEEPEST or (uses[index] > 1 and size > _MOST_REPEATED):
                named.add(index)
                size = depth = 1
            sizes[index], depths[index] = size, depth
        return named

    @functools.cached_property
    def _ranges(self) -> dict[int, tuple[float, float]]:
        return ranges.of_nodes(self._graph, self._order, self._inputs)

    @functools.cached_property
    def _is_piecewise_linear(self) -> bool:
        kinds = {self._graph.nodes[index][0] for index in self._order}
        is_linear = (isinstance(x, float) or library.is_linear(x) for x in self._inputs)
        return kinds <= {*_LINEAR, "input", "max", "abs"} and all(is_linear)

    def expression(self, root: int, sign: int | None) -> Any:
        """PySCIPOpt's expression for a node, with a `sign` as for `Term.stand_in`."""
        library.open_model(self._model)
        nodes, found, waiting = self._graph.nodes, set(), [root]
        while waiting:
            if (index := waiting.pop()) not in found and index not in self._forms:
                found.add(index)
                waiting.extend(nodes[index][2:])
        for index in sorted(found):
            if nodes[index][0] not in _LINEAR or index in self._named:
                form = self._write(index)
                self._forms[index] = self._equal(form) if index in self._named else form
        self._push(root, [sign] if sign else [1, -1])
        if self._unbounded and (sign is None or not self._is_piecewise_linear):
            self._bound_slacks()
        return self._form(root)

    def _push(self, root: int, signs: list[int]) -> None:
        """Follows the pushes through the graph, and makes exact the kinks that are pushed up."""
        waiting = [(root, sign) for sign in signs]
        while waiting:
            if (push := waiting.pop()) in self._pushes:
                continue
            self._pushes.add(push)
            (kind, factor, *operands), sign = self._graph.nodes[push[0]], push[1]
            if sign < 0 and push[0] in self._slacks:
                self._exclude(self._slacks[push[0]])
            if kind in ("add", "max", "scale"):
                waiting += [(x, sign if (factor or 1) > 0 else -sign) for x in operands]
            else:
                waiting += itertools.product(operands, (1, -1))

    def value(self, root: int, solution: Any) -> float:
        """A node's value from those of the arguments alone, each moved within its bounds."""

        def argument(position: int) -> float:
            given = self._inputs[position]
            value = float(self._model.getSolVal(solution, given))
            if isinstance(given, self._kinds.Variable):
                return float(min(max(value, given.getLbOriginal()), given.getUbOriginal()))
            return value

        return self._graph.value(root, argument)

    def _variable(self, **details: Any) -> Any:
        return self._model.addVar(f"{self._name}_part{next(_identities)}", **details)

    def _equal(self, form: Any, lb: float | None = None, ub: float | None = None) -> Any:
        variable = self._variable(lb=lb, ub=ub)
        self._model.addCons(form - variable == 0)
        return variable

    def _form(self, index: int) -> Any:
        return self._forms[index] if index in self._forms else self._sum(index)

    def _sum(self, root: int) -> Any:
        """Flattens sums and their factors. Later nodes come first, so each is opened once."""
        weights, waiting, constant = {root: 1.0}, [-root], 0.0
        terms = []
        while waiting:
            weight = weights[index := -heapq.heappop(waiting)]
            kind, factor, *operands = self._graph.nodes[index]
            if (form := self._forms.get(index)) is not None:
                if weight:
                    terms.append(form if weight == 1 else weight * form)
            elif kind == "number":
                constant += weight * float(self._graph.known(index))
            else:
                for operand in operands:
                    if operand not in weights:
                        heapq.heappush(waiting, -operand)
                    weights[operand] = weights.get(operand, 0.0) + weight * (factor or 1.0)
        return library.total([*terms, constant])

    def _general(self, index: int) -> Any:
        """A form whose products and powers are not multiplied out."""
        return self._kinds.buildGenExprObj(self._form(index))

    def _write(self, index: int) -> Any:
        kind, detail, *operands = self._graph.nodes[index]
        if kind in _LINEAR:
            return self._sum(index)
        match kind:
            case "input":
                return self._inputs[detail]
            case "multiply":
                return self._general(operands[0]) * self._general(operands[1])
            case "power":
                return self._general(operands[0]) ** detail
            case "abs":
                kink = self._slacks[index] = self._kink(operands[0], 0.0)
                return kink.first + kink.second
            case "max":
                return self._max(index, *operands)
            case "tanh":
                return self._tanh(operands[0])
            case "softplus":
                return self._softplus(operands[0])
            case "step":
                return self._step(operands[0])
        return getattr(self._kinds, kind)(self._general(operands[0]))

    def _exclude(self, slacks: _Slacks) -> _Slacks:
        if not slacks.is_exclusive:
            self._model.addConsSOS1([slacks.first, slacks.second])
            slacks.is_exclusive = True
            self._unbounded.append(slacks)
        return slacks

    def _bound_slacks(self) -> None:
        """Adds constraints that only propagate. Nonlinear uses need them; they slow linear ones."""
        flags = dict.fromkeys(("separate", "enforce", "check"), False)
        while self._unbounded:
            slacks = self._unbounded.pop()
            distance = abs(self._kinds.buildGenExprObj(slacks.gap))
            self._model.addCons(slacks.first + slacks.second - distance <= 0, **flags)

    def _kink(self, index: int, edge: float) -> _Slacks:
        """How far a node is above a number, and how far below."""
        if (index, edge) not in self._kinks:
            made = _Slacks(self._variable(lb=0), self._variable(lb=0), self._form(index) - edge)
            self._model.addCons(made.gap - made.first + made.second == 0)
            self._kinks[index, edge] = made
        return self._kinks[index, edge]

    def _max(self, index: int, a: int, b: int) -> Any:
        if (number := self._graph.known(b)) is not None:
            edge = float(number)
            kind, factor, *inner = self._graph.nodes[a]
            if (kind, factor) == ("scale", -1):
                return self._slacks.setdefault(index, self._kink(inner[0], -edge)).second + edge
            return self._slacks.setdefault(index, self._kink(a, edge)).first + edge
        left, right, largest = self._form(a), self._form(b), self._variable(lb=None)
        made = self._slacks[index] = _Slacks(
            self._variable(lb=0), self._variable(lb=0), left - right
        )
        self._model.addCons(left + made.first - largest == 0)
        self._model.addCons(right + made.second - largest == 0)
        return largest

    def _tanh(self, index: int) -> Any:
        (low, high), argument = self._ranges[index], self._form(index)
        if not (low >= -_SATURATED and high <= _SATURATED):
            top, bottom = (self._exclude(self._kink(index, s * _SATURATED)) for s in (1, -1))
            argument = self._equal(argument - top.first + bottom.second, -_SATURATED, _SATURATED)
        return self._equal(1 - 2 * (self._kinds.exp(2 * argument) + 1) ** -1, -1, 1)

    def _softplus(self, index: int) -> Any:
        log, exp = self._kinds.log, self._kinds.exp
        if self._ranges[index][1] <= 2 * _SATURATED:
            return log(1 + exp(self._general(index)))
        kink = self._exclude(self._kink(index, 0.0))
        return kink.first + log(1 + exp(-kink.first - kink.second))

    def _step(self, index: int) -> Any:
        form, flag = self._form(index), self._variable(vtype="B")
        if not library.is_linear(form):
            form = self._equal(form)
        self._model.addConsIndicator(form >= 1, flag)
        self._model.addConsIndicator(form <= 0, flag, activeone=False)
        return flag
