"""Spells each elementwise operation of a program with the nodes of a `Graph`, or refuses it."""

import math
from collections.abc import Sequence

import numpy as np

from cyxla.ir.numbers import compute
from cyxla.ir.operations import COMPARISONS, DType
from cyxla.solvers.scip.graph import Graph

_UNARY = {"exponential": "exp", "log": "log", "sine": "sin", "cosine": "cos", "tanh": "tanh"}
_ROUNDINGS = ("floor", "ceil", "round_nearest_afz", "round_nearest_even")
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_JUMP = "it makes the function jump as a continuous variable changes"
_PARTIAL = "a branch has a logarithm, a root or a division, whose domain SCIP would impose on both"


class GraphDomain(Graph):
    """A graph that the evaluator can compute in."""

    def _subtract(self, a: int, b: int) -> int:
        return self.add(a, self.scale(b, -1))

    def _times(self, a: int, b: int) -> int:
        return self.make("multiply", None, a, b)

    def _over(self, a: int, b: int) -> int:
        return self._times(a, self.make("power", -1.0, b))

    def _min(self, a: int, b: int) -> int:
        return self.scale(self.make("max", None, self.scale(a, -1), self.scale(b, -1)), -1)

    def _not(self, a: int) -> int:
        kind, name, *sides = self.nodes[a]
        if kind == "test":
            return self._fault((kind, _NEGATED[name], *sides), self.faults[a])
        return self._subtract(self.number(1), a)

    def apply(self, name: str, dtype: DType, *operands: int) -> int:
        """One of the evaluator's elementwise operations, or one of CHLO's."""
        if name == "select":
            return self._select(*operands)
        if all(x in self._numbers for x in operands) and not name.startswith("chlo."):
            return self.constant(compute(name, dtype, *map(self.known, operands)))
        result = self._spell(name.removeprefix("total_"), dtype, *operands)
        if result is None:
            return self.refuse("SCIP has no such expression", operands)
        if result in self._numbers:  # a spelling's own numbers are all float64
            return self.constant(compute("convert", dtype, self._numbers[result]))
        return result

    def _spell(self, name: str, dtype: DType, a: int, *others: int) -> int | None:
        one, b = self.number(1), others[0] if others else a
        if name in COMPARISONS:
            return self._compare(name, a, b)
        if name in _UNARY:
            return self.make(_UNARY[name], None, a)
        if name in _ROUNDINGS or name == "convert":
            keeps = a in self._whole or self.nodes[a][0] == "test"
            return a if keeps or (name, dtype.kind) == ("convert", "f") else self.refuse(_JUMP, [a])
        if name in ("and", "or", "not") and dtype.kind == "b":
            if name == "not":
                return self._not(a)
            if name == "and":
                return self._times(a, b)
            return self._not(self._times(self._not(a), self._not(b)))
        if name in ("divide", "power") and dtype.kind != "f":
            return None
        match name:
            case "add" | "add_term":
                return self.add(a, b)
            case "subtract":
                return self._subtract(a, b)
            case "multiply":
                return self._times(a, b)
            case "divide":
                return self._over(a, b)
            case "negate":
                return self.scale(a, -1)
            case "abs":
                return self.make("abs", None, a)
            case "maximum":
                return self.make("max", None, a, b)
            case "minimum":
                return self._min(a, b)
            case "clamp":
                return self._min(self.make("max", None, a, b), others[1])
            case "sqrt" | "rsqrt" | "chlo.square":
                return self.make("power", {"sqrt": 0.5, "rsqrt": -0.5}.get(name, 2.0), a)
            case "power":
                return self._raised(a, b)
            case "is_finite":
                return self._tainted(a) if a in self.faults else one
            case "exponential_minus_one":
                return self._subtract(self.make("exp", None, a), one)
            case "log_plus_one":
                return self.make("log", None, self.add(one, a))
            case "logistic":
                return self._over(one, self.add(one, self.make("exp", None, self.scale(a, -1))))
            case "tan" | "chlo.tan":
                return self._over(self.make("sin", None, a), self.make("cos", None, a))
            case "chlo.sinh" | "chlo.cosh":
                up, down = (self.make("exp", None, self.scale(a, sign)) for sign in (1, -1))
                total = self._subtract(up, down) if name == "chlo.sinh" else self.add(up, down)
                return self.scale(total, 0.5)
            case "chlo.atanh":
                logs = (self.make("log", None, self.add(one, self.scale(a, s))) for s in (1, -1))
                return self.scale(self._subtract(*logs), 0.5)
        return None

    def _raised(self, base: int, exponent: int) -> int:
        if exponent in self._numbers:
            return self.make("power", float(self._numbers[exponent]), base)
        if base in self._numbers and self._numbers[base] <= 0:
            return self.refuse("its base is not positive", [exponent])
        if exponent in self._whole and base not in self._numbers:
            return self.refuse(
                "SCIP would exclude a base below zero; write exp(n * log(x))", [base]
            )
        return self.make("exp", None, self._times(exponent, self.make("log", None, base)))

    def _compare(self, name: str, a: int, b: int) -> int:
        if a in self.faults or b in self.faults:
            return self.refuse(_JUMP, (a, b))
        if a in self._numbers:
            name, a, b = _MIRRORED[name], b, a
        bound = float(self._numbers.get(b, 0))
        if a == b or not math.isfinite(bound):  # tests for NaN and infinity
            return self.constant(compute(name, np.dtype(bool), np.float64(0), np.float64(bound)))
        excess = a if b in self._numbers else self._subtract(a, b)
        if excess not in self._whole:
            return self._fault(("test", name, a, b), (_JUMP, self.operation))
        above, reaches = (
            self.make("step", None, self.add(excess, self.number(1 - least)))
            for least in (math.floor(bound) + 1, math.ceil(bound))
        )
        if name in ("gt", "ge", "eq"):
            return {"gt": above, "ge": reaches}.get(name, self._subtract(reaches, above))
        return self._not(self._compare(_NEGATED[name], a, b))

    def _select(self, flag: int, yes: int, no: int) -> int:
        if flag in self._numbers or yes == no:
            return yes if self._numbers.get(flag, True) else no
        if yes in self.faults or no in self.faults:
            return self.refuse(_JUMP, (flag, yes, no))
        if self.nodes[flag][0] == "test":
            return self._join(flag, yes, no)
        if yes in self._partial or no in self._partial:
            return self.refuse(_PARTIAL, [flag])
        return self.add(self._times(flag, yes), self._times(self._not(flag), no))

    def _join(self, test: int, yes: int, no: int) -> int:
        """Branches that meet at `a = c` are `above(max(a, c)) + below(min(a, c)) - above(c)`."""
        _, name, a, b = self.nodes[test]
        if name in ("eq", "ne"):
            return self._tainted(test)
        above, below = (yes, no) if name in ("gt", "ge") else (no, yes)
        if {above, below} == {a, b}:
            return self.make("max", None, a, b) if above == a else self._min(a, b)
        if b not in self._numbers:
            return self._tainted(test)
        factor, a = self._unscaled(a)
        edge = self.number(float(self._numbers[b]) / factor)
        above, below = (above, below) if factor > 0 else (below, above)
        first, second = (self._replaced(branch, a, edge) for branch in (above, below))
        if first in self.faults or second in self.faults:
            return self.refuse(_PARTIAL, (first, second))
        values = [self._numbers.get(end, math.nan) for end in (first, second)]
        if first != second and not math.isclose(*values, rel_tol=1e-12, abs_tol=1e-14):
            return self._tainted(test)
        upper = self._replaced(above, a, self.make("max", None, a, edge))
        return self._subtract(self.add(upper, self._replaced(below, a, self._min(a, edge))), first)

    def _replaced(self, root: int, old: int, new: int) -> int:
        """`root`, with one node in the place of another."""
        inside = self.nodes[old][2] if self.nodes[old][0] == "abs" else old
        made = {old: new}
        for index in self.under([root], stop=old, first=inside):
            kind, detail, *operands = self.nodes[index]
            if kind == "power" and operands == [inside] and detail % 2 == 0:
                operands = [old]  # as in Huber's loss
            if index != old and not made.keys().isdisjoint(operands):
                if any(x in self._partial and x not in made for x in operands):
                    return self.refuse(_PARTIAL)
                changed = (made[x] if x in made else x for x in operands)  # noqa: SIM401
                made[index] = self.make(kind, detail, *changed)
        is_apart = root not in made and root in self._partial
        return self.refuse(_PARTIAL) if is_apart else made.get(root, root)

    def pick(self, index: int, candidates: Sequence[int]) -> int:
        """The candidate at an index that is not known."""
        result = zero = self.number(0)
        for position, candidate in enumerate(candidates):
            is_here = self._compare("eq", index, self.number(position))
            result = self.add(result, self._select(is_here, candidate, zero))
        return result
