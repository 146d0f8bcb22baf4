"""Looks for points that contradict a declared curvature. Finding none proves nothing."""

from collections.abc import Callable

import numpy as np

from cyxla.errors import ArgumentError
from cyxla.solvers.trees import Vector

_DRAWS = 48
_MOST_FOR_HESSIANS = 256  # variables


class Sample:
    """Values and gradients within a box, of a function that should be convex."""

    def __init__(self, evaluate: Callable[[Vector], Vector], lower: Vector, upper: Vector) -> None:
        self._evaluate, self._lower, self._upper = evaluate, lower, upper
        self._points = np.empty((0, lower.size))
        self._results = np.empty((0, 1 + lower.size))
        self._add(self._spread())
        if lower.size <= _MOST_FOR_HESSIANS:
            for point in self._points[np.isfinite(self._results).all(axis=1)][:4]:
                self._add(self._along_least_curvature(point))

    def _add(self, points: Vector) -> None:
        points = np.clip(points, self._lower, self._upper)
        results = np.reshape(list(map(self._evaluate, points)), (-1, 1 + self._lower.size))
        kept = np.isfinite(results[:, 0])  # the others lie outside the function's domain
        self._points = np.concatenate([self._points, points[kept]])
        self._results = np.concatenate([self._results, results[kept]])

    def _spread(self) -> Vector:
        """The middle, then points anywhere, in corners, and ever closer to zero and to corners."""
        random, lower, upper = np.random.default_rng(0), self._lower, self._upper
        anywhere = random.uniform(lower, upper, (_DRAWS, lower.size))
        corners = np.where(random.random(anywhere.shape) < 0.5, lower, upper)
        shrink = np.geomspace(1, 1e-6, _DRAWS)[:, None]
        near = [to + shrink * (anywhere - to) for to in (np.clip(0, lower, upper), lower, corners)]
        return np.vstack([(lower + upper) / 2, anywhere, lower, upper, corners, *near])

    def _along_least_curvature(self, point: Vector) -> Vector:
        """Among many variables, random pairs miss a single direction that bends the wrong way."""
        width = self._upper - self._lower
        steps = np.where(point + 1e-4 * width <= self._upper, 1e-4, -1e-4)
        moved = np.array([self._evaluate(row)[1:] for row in point + np.diag(steps * width)])
        hessian = (moved - self._evaluate(point)[1:]) * width / steps[:, None]
        if not np.isfinite(hessian + hessian.T).all():
            return np.empty((0, point.size))
        direction = np.linalg.eigh(hessian + hessian.T).eigenvectors[:, 0] * width
        return np.asarray(point + np.outer([0.3, -0.3, 0.03, -0.03, 0.003], direction))

    def check(self, name: str, curvature: str) -> Vector:
        """Raises if a tangent passes above a value. Else returns a point with a gentle tangent."""
        usable = np.isfinite(self._results).all(axis=1)
        if not usable.any():
            raise ArgumentError(
                f"{name} or its gradient is not finite at any sampled point. Narrow the variables' "
                "bounds to where it is defined."
            )
        points, values, slopes = self._points, self._results[:, 0], self._results[:, 1:]
        slack = 1e-7 + 1e-9 * abs(values) + 1e-11 * np.median(abs(values))
        for at in np.flatnonzero(usable):
            moves = points - points[at]
            excess = values[at] + moves @ slopes[at] - values
            beyond = excess - slack - slack[at] - 1e-9 * (abs(moves) @ abs(slopes[at]))
            if (beyond > 0).any():
                worst = np.nanargmax(beyond)
                raise ArgumentError(
                    f"{name} is declared {curvature}, but is not: its tangent at "
                    f"{_show(points[at])} is {excess[worst]:.3g} on the wrong side of it at "
                    f"{_show(points[worst])}. Narrow the bounds to where the declaration holds, or "
                    "write it with PySCIPOpt's own expressions."
                )
        steepness = np.maximum(abs(slopes[usable]).max(axis=1), 1e3)  # a tie goes to the middle
        return np.asarray(points[usable][steepness.argmin()])


def _show(point: Vector) -> str:
    return np.array2string(point, precision=4, threshold=8, separator=", ")
