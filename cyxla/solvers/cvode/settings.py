"""Checks the times and the settings of one solve. Their usual forms need no NumPy function."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from cyxla.errors import ArgumentError
from cyxla.options import check_choice
from cyxla.solvers._vectors import first_not_finite, first_turn
from cyxla.solvers.trees import Layout, Vector, as_array

RTOL, ATOL, MAX_STEPS = 1e-6, 1e-9, 1_000_000
_METHODS = ("adams", "bdf")  # CVODE numbers them from 1

_MOST_STEPS = np.iinfo(np.long).max // 2  # SUNDIALS counts them in a long


class Settings(NamedTuple):
    """As the integrators take them."""

    method: int
    rtol: float
    atol: float | Vector
    max_steps: int
    max_step_size: float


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


def check_breakpoints(breakpoints: Any, times: Vector) -> Vector:
    """Those within the span of the times, in the order in which they come."""
    array = as_array("breakpoints", breakpoints)
    if array.dtype.kind in "bc" or np.isnan(array).any():
        raise ArgumentError(
            f"breakpoints must be the times at which rhs jumps, but is {breakpoints!r}. Pass real "
            "numbers; or detect_breakpoints=False, to stop at none."
        )
    first, last = sorted((times[0], times[-1]))
    array = array.astype(np.float64)
    inside: Vector = np.unique(array[(first <= array) & (array <= last)])
    return inside if times[0] <= times[-1] else inside[::-1].copy()


def check_nonnegative(layout: Layout, nonnegative: Any, state: Vector, depths: Any) -> Vector:
    """The floor of each element, as floors.h takes it: at its depth below zero."""
    flags = layout.broadcast("nonnegative", nonnegative, 0)
    if any(np.asarray(leaf).dtype.kind != "b" for leaf in jax.tree.leaves(nonnegative)):
        raise ArgumentError(
            f"nonnegative must be True, False or a pytree of them like y0, but is {nonnegative!r}. "
            "Give a flag for each element, not its index."
        )
    if (wrong := flags * state < 0).any():
        at = int(wrong.argmax())
        raise ArgumentError(
            f"{layout.element(at)} is {state[at]}, but nonnegative says that it cannot be. Start "
            "it at zero or above, or clear its flag."
        )
    return np.asarray(np.where(flags, -depths, -math.inf), np.float64)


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
) -> Settings:
    """The same settings, as the integrators take them."""
    check_choice("method", method, _METHODS)
    if not (isinstance(max_steps, (int, float, np.integer)) and max_steps >= 1):
        raise ArgumentError(f"max_steps={max_steps!r} is no count. Pass a number, from 1.")
    unlimited = max_step_size is None or max_step_size == math.inf
    return Settings(
        _METHODS.index(method) + 1,
        _not_negative("rtol", rtol),
        _absolute(layout, atol),
        int(min(max_steps, _MOST_STEPS)),
        0.0 if unlimited else _not_negative("max_step_size", max_step_size),
    )
