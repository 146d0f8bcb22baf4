"""The runs of a solver that make up one solve, and the points at which they end."""

import ctypes
import functools
import time
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from cyxla.errors import ArgumentError
from cyxla.solvers import _ipopt
from cyxla.solvers._evaluation import Evaluator, Watch
from cyxla.solvers.ipopt.library import Ipopt
from cyxla.solvers.ipopt.model import CALLBACKS, DERIVATIVES, CompiledModel
from cyxla.solvers.ipopt.result import INVALID_NUMBER, INVALID_OPTION, MESSAGES, Callback
from cyxla.solvers.trees import Named, Vector

_Runs = TypeVar("_Runs", bound="Evaluations")


@dataclass(frozen=True)
class Task:
    """What one solve is given, as vectors."""

    x0: Vector
    duals: list[Vector]  #: of the constraints, the lower bounds and the upper bounds
    sides: list[Vector]  #: the lower and upper bounds of the variables, then of the constraints
    params: list[Any]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Point:
    """Where a run ended, and the functions' values there."""

    status: int
    x: Vector
    duals: list[Vector]
    fun: float
    constraints: Vector
    judged: float  #: the objective at the point that Ipopt judged, before it moved into the bounds
    note: str = ""  #: for the result's message

    @property
    def is_finite(self) -> bool:
        """Whether the objective and the constraints are."""
        return bool(np.isfinite(self.fun) and np.isfinite(self.constraints).all())


class Evaluations:
    """The callbacks of one task, and their work."""

    def __init__(self, model: CompiledModel, task: Task) -> None:
        self.model, self.task, self.watch = model, task, Watch()
        self.iterations, self.seconds = 0, 0.0
        packed = [leaf.tobytes() for leaf in task.params]
        self._evaluators = {n: Evaluator(n, e, packed) for n, e in model.executables.items()}
        self._fixed = task.sides[0] == task.sides[1]
        self._callbacks = _ipopt.Callbacks(
            self.watch,
            list(map(self._evaluators.get, CALLBACKS)),
            model.structures["jacobian"],
            model.structures["hessian"],
            self._fixed.tobytes(),
        )

    def value(self, name: str, x: Vector) -> Vector:
        """A callback's result, outside of any run."""
        return self.model.value(name, [x, *self.task.params])

    def work(self) -> dict[str, Callback]:
        """What each callback has done."""
        counts = zip(CALLBACKS, self._callbacks.seconds, self._callbacks.not_finite, strict=True)
        return {
            name: Callback(self._evaluators[name].calls, seconds, not_finite)
            for name, seconds, not_finite in counts
            if name in self._evaluators
        }

    def faults(self) -> dict[str, tuple[int, int]]:
        """In each callback's last bad result, the first entry that is not finite and the count."""
        found = zip(CALLBACKS, self._callbacks.faults, strict=True)
        return {name: fault for name, fault in found if fault[1]}

    def complaints(self, variables: Named, constraints: Named) -> list[str]:
        """A sentence on each callback that was not finite, with the place by the user's names."""
        work, sentences = self.work(), []
        for name, (at, count) in self.faults().items():
            place = ""
            if name == "gradient":
                place = f"the derivative by {variables.element(at)}"
            elif name == "constraints":
                place = constraints.element(at)
            elif name != "objective":
                row, column = self.model.entries(name)[:, at].tolist()
                place = (
                    f"the derivative of {constraints.element(row)} by "
                    if name == "jacobian"
                    else f"the second derivative by {variables.element(row)} and "
                ) + variables.element(column)
            place = place and f", last at {place}" + f", and {count - 1} more" * (count > 1)
            calls = f"{work[name].not_finite} of {work[name].calls} calls"
            sentences.append(f"The {name} was not finite in {calls}{place}.")
        return sentences

    def run(self) -> Point:
        """Runs the solver from the task's start."""
        raise NotImplementedError


class Runs(Evaluations):
    """Runs Ipopt on one task, and adds up the work. `report(x, fun, nit)` may stop it."""

    def __init__(
        self,
        api: Ipopt,
        model: CompiledModel,
        task: Task,
        report: Callable[[Vector, float, int], Any] | None = None,
    ) -> None:
        super().__init__(model, task)
        self._api, self._report = api, report

    def _after_iteration(self, native: int, iteration: int, last_evaluated: bytes) -> Any:
        assert self._report is not None
        x = np.frombuffer(last_evaluated).copy()
        self._api.current_iterate(native, x, self.task.sides[2].size)
        return self._report(x, float(self.value("objective", x)[0]), self.iterations + iteration)

    def run(self, **options: Any) -> Point:
        """From the task's start, with these options added to its own."""
        x, duals = self.task.x0.copy(), [dual.copy() for dual in self.task.duals]
        status, judged = self._solve(x, duals, {**self.task.options, **options})
        # An old Ipopt leaves these at zero, and any other has not seen an infinite derivative.
        if (self._api.is_old or self._callbacks.has_skipped) and (fixed := self._fixed).any():
            slopes = self.model.slopes([x, *self.task.params], duals[0])[fixed]
            duals[1][fixed], duals[2][fixed] = np.maximum(slopes, 0), np.maximum(-slopes, 0)
        fun = float(self.value("objective", x)[0])
        return Point(status, x, duals, fun, self.value("constraints", x), judged)

    def _solve(self, x: Vector, duals: list[Vector], options: dict[str, Any]) -> tuple[int, float]:
        """Ipopt's status and objective. It leaves its answer in `x` and `duals`."""
        api, sides, callbacks = self._api, self.task.sides, self._callbacks
        with api.problem(sides, *map(self.model.count, ("jacobian", "hessian"))) as native:
            api.set_options(native, options)
            if api.is_old and self._fixed.all():
                x[:] = sides[0]  # with nothing free, a failed evaluation would crash it
                if not callbacks.are_finite_at(x, np.empty(1 + sides[2].size)):
                    return INVALID_NUMBER, np.nan
            callbacks.report = self._report and functools.partial(self._after_iteration, native)
            judged = ctypes.c_double(np.nan)
            addresses = [ctypes.addressof(judged), *(array.ctypes.data for array in duals)]
            start = time.perf_counter()
            status = api.IpoptSolve(native, x.ctypes.data, None, *addresses, callbacks.address)
            self.seconds += time.perf_counter() - start
            callbacks.report = None
        self.iterations += callbacks.take_iterations()
        if status == INVALID_OPTION:
            raise ArgumentError(
                f"{MESSAGES[status]} The options are {options}, and those of a file ipopt.opt, if "
                "the working directory has one."
            )
        return status, judged.value


def run_and_mend(
    make: Callable[[CompiledModel], _Runs], model: CompiledModel, successes: Container[int]
) -> tuple[_Runs, Point]:
    """If a derivative fails, it tries again with the structural zeros left out of them all."""
    runs = make(model)
    point = runs.run()
    has_failed = point.status not in successes and not runs.watch.stopped
    if has_failed and runs.faults().keys() & DERIVATIVES and point.is_finite:
        runs.model = model.with_structural_zeros()
        if runs.model.executables != model.executables:
            runs = make(runs.model)
            point = runs.run()
    return runs, point
