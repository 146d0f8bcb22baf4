"""Checks a success at the point that is returned, and solves again where it does not hold.

Ipopt judges another problem than the user's: it relaxes every bound a little, and drops those from
1e19 on. Nearly always that makes no difference, and it helps where there is no strict interior. So
the exact problem is solved only where the first answer shows that it matters.
"""

import math
import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cyxla.errors import ArgumentError
from cyxla.solvers.ipopt.result import DIVERGING, NOT_UPHELD, SUCCESSES
from cyxla.solvers.ipopt.runs import Point, Runs
from cyxla.solvers.ipopt.tolerances import Tolerances
from cyxla.solvers.trees import Named, Vector

_KEEP_FAR_BOUNDS = {
    "nlp_lower_bound_inf": -sys.float_info.max,
    "nlp_upper_bound_inf": sys.float_info.max,
    "diverging_iterates_tol": sys.float_info.max,
}
_FAR = "Ipopt takes a bound of 1e19 or more for none"
_RESCALE = "Change the units, so that the numbers are closer to 1."
_LEAST_SCALE = 1e-8  # Ipopt's nlp_scaling_min_value
_SLACK_MOVE = 1e-11  # Ipopt moves a bound by about this share if an iterate comes too close


class _Miss(NamedTuple):
    """Why a point is no solution."""

    text: str
    is_far: bool = False  #: whether it lies beyond a bound that Ipopt drops


class Judge:
    """Knows a solve's bounds as one vector for each side: the variables', then the constraints'."""

    def __init__(self, runs: Runs, variables: Named, constraints: Named) -> None:
        self._runs, self._variables, self._constraints = runs, variables, constraints
        self._options = options = Tolerances.of(runs.task.options)
        lower, upper = (np.concatenate(runs.task.sides[side::2]) for side in (0, 1))
        if "nlp_lower_bound_inf" in options.chosen:  # then the user has said what is no bound
            lower[lower <= options.nlp_lower_bound_inf] = -np.inf
        if "nlp_upper_bound_inf" in options.chosen:
            upper[upper >= options.nlp_upper_bound_inf] = np.inf
        self._lower, self._upper = lower, upper
        self._far_below = (lower <= options.nlp_lower_bound_inf) & (lower > -np.inf)
        self._far_above = (upper >= options.nlp_upper_bound_inf) & (upper < np.inf)

    def settle(self, first: Point) -> Point:
        """What to return after a first run that no error has stopped."""
        with np.errstate(all="ignore"):
            if first.status in SUCCESSES:
                return self._upheld(first)
            if first.status == DIVERGING and (miss := self._miss(first)) and miss.is_far:
                return replace(first, note=f"{_FAR}: {miss.text}. {_RESCALE}")
        return first

    def _upheld(self, first: Point) -> Point:
        options, miss = self._options, self._miss(first)
        is_far = miss.is_far if miss else self._is_adrift(first)
        is_off = bool(miss) or self._is_skewed(first)
        changes = (_KEEP_FAR_BOUNDS if is_far else {}) | {"bound_relax_factor": 0.0}
        changes = {name: value for name, value in changes.items() if name not in options.chosen}
        if changes and (is_far or is_off):
            second = self._runs.run(**changes)
            if self._runs.watch.stopped:
                return second
            gain = np.sign(options.obj_scaling_factor) * (first.fun - second.fun)
            holds = second.status in SUCCESSES and not self._miss(second)
            if holds and (is_off or gain > self._slack(first)):
                return replace(second, note="That took a second run, with the exact bounds.")
        if miss and miss.is_far:
            raise ArgumentError(f"{_FAR}, and fails if it must keep it: {miss.text}. {_RESCALE}")
        if miss:
            return replace(first, status=NOT_UPHELD, note=f"There, {miss.text}. {_RESCALE}")
        return first

    def _tolerances(self, point: Point) -> Tolerances:
        return self._options if point.status == 0 else self._options.acceptable()

    def _slack(self, point: Point) -> float:
        """A change of the objective that is too small to matter."""
        return self._tolerances(point).compl_inf_tol * max(1, abs(point.fun))

    def _excess(self, point: Point) -> tuple[Vector, Vector]:
        """The variables and the constraints, and how far each lies outside its bounds."""
        values = np.concatenate([point.x, point.constraints])
        return values, np.maximum(np.maximum(self._lower - values, values - self._upper), 0)

    def _miss(self, point: Point) -> _Miss | None:
        """The first value that is not finite, or else the worst beyond its bounds' tolerance."""
        if not math.isfinite(point.fun):
            return _Miss(f"the objective is {point.fun}")
        (values, excess), options = self._excess(point), self._tolerances(point)
        if excess.max() <= options.constr_viol_tol:  # not with NaN, which any infinity gives too
            return None
        # From 3.14 on, Ipopt relaxes no bound by more than that tolerance.
        relaxed = options.bound_relax_factor * np.maximum(abs(values), 1)
        if "bound_relax_factor" not in options.chosen:
            relaxed = np.minimum(relaxed, options.constr_viol_tol)
        beyond = excess - options.constr_viol_tol - relaxed - _SLACK_MOVE * abs(values)
        if beyond[at := int(beyond.argmax())] <= 0:
            return None
        count, value = self._variables.size, values[at]
        name = self._variables.element(at) if at < count else self._constraints.element(at - count)
        is_far = (self._far_below & (values < self._lower)) | (
            self._far_above & (values > self._upper)
        )
        return _Miss(
            f"{name} is {value:.12g}, outside [{self._lower[at]:.12g}, {self._upper[at]:.12g}]",
            bool(is_far.any()),
        )

    def _is_skewed(self, point: Point) -> bool:
        """Whether relaxed bounds have moved the answer by more than they do in a well-scaled model.

        To first order, a constraint's excess times its multiplier is what the objective has gained.
        """
        excess, options = self._excess(point)[1][self._variables.size :], self._tolerances(point)
        gains = abs(point.duals[0]) * excess
        if max(abs(point.fun - point.judged), gains.max(initial=0)) > self._slack(point):
            return True
        # What an error of `tol` in a variable does to a row that Ipopt has scaled.
        most = options.tol * options.nlp_scaling_max_gradient * max(1, abs(point.x).max())
        return bool(excess.max(initial=0) > most and (excess * self._row_scales()).max() > most)

    def _row_scales(self) -> Vector:
        """As Ipopt's gradient-based scaling finds them."""
        runs, largest = self._runs, self._options.nlp_scaling_max_gradient
        steepest = np.full(self._constraints.size, largest, float)
        slopes = abs(runs.value("jacobian", runs.task.x0))
        np.fmax.at(steepest, runs.model.entries("jacobian")[0], slopes)
        return np.asarray(np.maximum(largest / steepest, _LEAST_SCALE))

    def _is_adrift(self, point: Point) -> bool:
        """Whether a slope that is too gentle for Ipopt goes on, perhaps as far as a dropped bound.

        A model in such units has such slopes. At a true minimum, a step changes a small slope.
        """
        if not (self._far_below.any() or self._far_above.any()):
            return False
        runs, x, options = self._runs, point.x, self._tolerances(point)
        slopes = runs.value("gradient", x)
        is_gentle = (slopes != 0) & (abs(slopes) <= options.tol)
        downhill = -np.sign(slopes * options.obj_scaling_factor) * np.maximum(abs(x), 1) / 2
        moved = np.clip(np.where(is_gentle, x + downhill, x), *runs.task.sides[:2])
        if np.array_equal(moved, x):
            return False
        change = abs(runs.value("gradient", moved) - slopes)
        return bool(((moved != x) & (change < abs(slopes) / 4)).any())
