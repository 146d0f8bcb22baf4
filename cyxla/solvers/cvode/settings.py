"""Checks the times and the tolerances of one solve. Their usual forms need no NumPy function."""

import math
from typing import Any

import numpy as np

from cyxla.errors import ArgumentError
from cyxla.options import check_choice
from cyxla.solvers._vectors import first_not_finite, first_turn
from cyxla.solvers.trees import Layout, Vector, as_array

RTOL, ATOL, MAX_STEPS = 1e-6, 1e-9, 1_000_000
_METHODS = ("adams", "bdf")  # CVODE numbers them from 1


def check_times(times: Any) -> Vector:
    """A copy of the times, which must be finite and run one way."""
    array = as_array("times", times)
    if array.ndim != 1 or not array.size or array.dtype.kind == "c":
        raise ArgumentError(
            f"times must be a list of real numbers that starts with the time of y0, but is "
            f"{array.dtype}{list(array.shape)}. To integrate up to T, pass [0, T]."
        )
    array = array.astype(np.float64)
    if (at := first_not_finite(array)) is not None:
        raise ArgumentError(f"times must be finite, but holds {array[at]}.")
    if (at := first_turn(array)) is not None:
        raise ArgumentError(
            f"times must run one way, but times[{at}] = {array[at]} follows {array[at - 1]}. "
            "Sort them."
        )
    return array


def _not_negative(name: str, value: Any) -> float:
    if type(value) is float and 0 <= value < math.inf:
        return value
    number = as_array(name, value)
    if number.ndim or np.iscomplexobj(number) or not 0 <= float(number) < math.inf:
        raise ArgumentError(f"{name} must be one finite number, not negative, but is {value!r}.")
    return float(number)


def _absolute(layout: Layout, atol: Any) -> float | Vector:
    if type(atol) is float and 0 <= atol < math.inf:
        return atol
    absolute = layout.broadcast("atol", atol, ATOL)
    if not (right := (absolute >= 0) & (absolute < math.inf)).all():
        at = int(right.argmin())
        raise ArgumentError(
            f"atol must be finite and not negative, but is {absolute[at]} for {layout.element(at)}."
        )
    return absolute


def check_settings(
    layout: Layout, method: str, rtol: Any, atol: Any, max_steps: Any, max_step_size: Any
) -> tuple[int, float, float | Vector, int, float]:
    """The same settings, as CVODE takes them."""
    check_choice("method", method, _METHODS)
    if not (isinstance(max_steps, (int, float, np.integer)) and max_steps >= 1):
        raise ArgumentError(f"max_steps={max_steps!r} is no count. Pass a number, from 1.")
    unlimited = max_step_size is None or max_step_size == math.inf
    return (
        _METHODS.index(method) + 1,
        _not_negative("rtol", rtol),
        _absolute(layout, atol),
        2**62 if max_steps > 2**62 else int(max_steps),
        0.0 if unlimited else _not_negative("max_step_size", max_step_size),
    )
