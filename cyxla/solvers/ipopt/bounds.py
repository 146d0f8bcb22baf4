"""Checks a pair of bounds, and gives each element its own."""

from typing import Any

import numpy as np

from cyxla.errors import ArgumentError
from cyxla.solvers.trees import Layout, Vector


def _pair(name: str, bounds: Any) -> tuple[Any, Any]:
    if bounds is None:
        return None, None
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):  # scipy.optimize.Bounds
        return bounds.lb, bounds.ub
    # For two variables, SciPy's list of (min, max) would pass for a pair and mean something else.
    as_in_scipy = type(bounds) is list and all(type(b) is tuple and len(b) == 2 for b in bounds)
    if not isinstance(bounds, tuple | list) or len(bounds) != 2 or as_in_scipy:
        raise ArgumentError(
            f"{name} must be a tuple (lower, upper), each a number, None, or a value for every "
            "element. A list of (min, max) pairs becomes that with tuple(zip(*pairs))."
        )
    return bounds[0], bounds[1]


def expand(name: str, bounds: Any, layout: Layout) -> tuple[Vector, Vector]:
    """The lower and the upper bound of each element. None is no bound."""
    given = _pair(name, bounds)
    lower = layout.broadcast(f"The lower side of {name}", given[0], -np.inf)
    upper = layout.broadcast(f"The upper side of {name}", given[1], np.inf)
    if not (right := (lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        at = int(right.argmin())
        fault = "are crossed" if lower[at] > upper[at] else "admit no number"
        raise ArgumentError(
            f"{name} {fault} at {layout.element(at)}: the lower is {lower[at]} and the upper is "
            f"{upper[at]}. Give lower <= upper, and None for no bound."
        )
    return lower, upper
