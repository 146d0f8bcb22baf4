"""One run of CVODE, from making its objects to freeing them."""

import contextlib
import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from cyxla.errors import ExecutionError
from cyxla.solvers import _cvode
from cyxla.solvers._evaluation import Evaluator, Watch
from cyxla.solvers.cvode.jacobian import Jacobian
from cyxla.solvers.cvode.library import COUNTERS, Sundials
from cyxla.solvers.trees import Vector

METHODS = {"adams": 1, "bdf": 2}


@dataclass(frozen=True)
class Settings:
    """What steers the integrator, checked."""

    method: str
    rtol: float
    atol: Vector
    max_steps: int
    max_step_size: float


class Integration:
    """CVODE's objects for one solve. Closing `stack` frees them."""

    def __init__(
        self, api: Sundials, stack: contextlib.ExitStack, rhs: Evaluator, state: Vector
    ) -> None:
        self.api, self.stack, self.size = api, stack, state.size
        self.watch = Watch()
        self.callbacks = _cvode.Callbacks(self.watch, rhs, api.addresses["N_VGetArrayPointer"])
        self.context = stack.enter_context(api.context())
        self.y = self._vector(state)

    def _own(self, what: str, pointer: int | None, free: Any) -> int:
        if not pointer:
            raise MemoryError(f"CVODE has no memory for {what} of {self.size} equations.")
        self.stack.callback(free, pointer)
        return pointer

    def _vector(self, values: Vector) -> int:
        """It shares the array's memory, and keeps the array alive."""
        vector = self.api.N_VMake_Serial(self.size, values.ctypes.data, self.context)
        return self._own("a vector", vector, lambda v, _=values: self.api.N_VDestroy(v))

    def _check(self, status: int) -> None:
        if status < 0:
            raise ExecutionError(f"CVODE cannot be set up ({status}): {self.callbacks.message}")

    def start(self, times: Vector, settings: Settings) -> None:
        """Makes the integrator."""
        api = self.api
        memory = self.memory = self._own(
            "an integrator",
            api.CVodeCreate(METHODS[settings.method], self.context),
            lambda pointer: api.CVodeFree(ctypes.byref(ctypes.c_void_p(pointer))),
        )
        api.send_errors(self.context, memory, self.callbacks)
        self._check(api.CVodeInit(memory, _cvode.RHS, times[0], self.y))
        self._check(api.CVodeSetUserData(memory, self.callbacks.address))
        self._check(api.CVodeSVtolerances(memory, settings.rtol, self._vector(settings.atol)))
        self._check(api.CVodeSetMaxNumSteps(memory, settings.max_steps))
        self._check(api.CVodeSetMaxStep(memory, settings.max_step_size))
        self._check(api.CVodeSetMaxHnilWarns(memory, -1))
        self._check(api.CVodeSetStopTime(memory, times[-1]))  # rhs may be undefined beyond

    def iterate_functionally(self) -> None:
        """Solves each step's equations without a matrix."""
        solver = self.api.SUNNonlinSol_FixedPoint(self.y, 0, self.context)
        self._own("an iteration", solver, self.api.SUNNonlinSolFree)
        self._check(self.api.CVodeSetNonlinearSolver(self.memory, solver))

    def use_newton(self, jacobian: Jacobian, evaluator: Evaluator | None) -> None:
        """Solves each step's equations with a dense or banded matrix, both column-major."""
        api, size = self.api, self.size
        if jacobian.bandwidths is None:
            made = api.SUNDenseMatrix(size, size, self.context)
            matrix = self._own("a dense matrix", made, api.SUNMatDestroy)
            made = api.SUNLinSol_Dense(self.y, matrix, self.context)
            data, column_step, first = "SUNDenseMatrix_Data", size, 0
        else:
            lower, upper = jacobian.bandwidths
            made = api.SUNBandMatrix(size, upper, lower, self.context)
            matrix = self._own("a banded matrix", made, api.SUNMatDestroy)
            made = api.SUNLinSol_Band(self.y, matrix, self.context)
            data, column_step = "SUNBandMatrix_Data", api.SUNBandMatrix_LDim(matrix) - 1
            first = api.SUNBandMatrix_StoredUpperBandwidth(matrix)
        solver = self._own("a linear solver", made, api.SUNLinSolFree)
        self._check(api.CVodeSetLinearSolver(self.memory, solver, matrix))
        if evaluator is not None:
            rows, columns = jacobian.entries
            offsets = first + rows + columns * column_step
            self.callbacks.use_jacobian(evaluator, offsets, api.addresses[data])
            self._check(api.CVodeSetJacFn(self.memory, _cvode.JACOBIAN))

    def run(self, times: Vector) -> tuple[int, int, Vector]:
        """CVODE's status, the number of times reached, and their states; NaN for the others."""
        rows = np.empty((times.size, self.size))
        cvode = self.api.addresses["CVode"]
        status, reached = self.callbacks.integrate(cvode, self.memory, self.y, times, rows)
        rows[reached:] = np.nan
        return status, reached, rows

    def counts(self) -> dict[str, int]:
        """CVODE's counters."""
        counts, count = {}, ctypes.c_long()
        for name, getter in COUNTERS.items():
            getattr(self.api, getter)(self.memory, ctypes.byref(count))
            counts[name] = count.value
        return counts
