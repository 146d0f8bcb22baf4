"""Rough ranges of a graph's nodes. They only choose between forms that are both right."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from cyxla.solvers.scip import library
from cyxla.solvers.scip.graph import Graph

Range = tuple[float, float]
_ANY = -math.inf, math.inf


def _span(values: Iterable[float]) -> Range:
    numbers = list(values)
    return _ANY if any(map(math.isnan, numbers)) else (min(numbers), max(numbers))


def _of_argument(given: Any) -> Range:
    if not library.is_linear(given):
        return _ANY
    low = high = 0.0
    for term, factor in given.terms.items():
        ends = (term[0].getLbOriginal(), term[0].getUbOriginal()) if len(term) else (1, 1)
        least, most = _span(factor * end for end in ends)
        low, high = low + least, high + most
    return low, high


def _of_node(kind: str, detail: Any, a: Range = _ANY, b: Range = _ANY) -> Range:
    holds_zero = a[0] <= 0 <= a[1]
    match kind:
        case "add":
            return _span((a[0] + b[0], a[1] + b[1]))
        case "scale":
            return _span(detail * x for x in a)
        case "multiply":
            return _span(x * y for x in a for y in b)
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "power" if detail > 0 or not holds_zero:
            return _span([*np.power(a, detail).tolist(), *[0.0] * holds_zero])
        case "abs":
            return _span([*map(abs, a), *[0.0] * holds_zero])
        case "exp" | "log" | "tanh":
            return _span(getattr(np, kind)(a).tolist())
        case "softplus":
            return _span(np.logaddexp(a, 0).tolist())
        case "sin" | "cos" | "step":
            return -1, 1
    return _ANY


def of_nodes(graph: Graph, order: Iterable[int], inputs: list[Any]) -> dict[int, Range]:
    """By interval arithmetic, from the bounds that the variables have now."""
    found: dict[int, Range] = {}
    with np.errstate(all="ignore"):
        for index in order:
            kind, detail, *operands = graph.nodes[index]
            if kind == "number":
                found[index] = _span([float(graph.known(index))])
            elif kind == "input":
                found[index] = _of_argument(inputs[detail])
            else:
                found[index] = _of_node(kind, detail, *(found[x] for x in operands))
    return found
