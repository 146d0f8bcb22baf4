"""A DAE: checked, compiled once, and solved many times."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from cyxla import jax_private
from cyxla.errors import ArgumentError
from cyxla.program.lowering import name_of
from cyxla.ravel import ravel_traced
from cyxla.solvers import programs
from cyxla.solvers._ida import INCONSISTENT, IdaRun
from cyxla.solvers.cvode import jacobian as jacobians
from cyxla.solvers.cvode.events import compile_events
from cyxla.solvers.cvode.settings import ATOL, MAX_STEPS, RTOL, check_settings, check_times
from cyxla.solvers.cvode.system import Solution, System, solve_once
from cyxla.solvers.ida.structure import analyse
from cyxla.solvers.libraries import Location
from cyxla.solvers.trees import Layout, Vector

_ALGEBRAIC_FLOOR = 100  # of atol. A restart cannot lift such an element, so it may only be noise


class Problem(System):
    """`residual(t, y, rate) = 0`, or `residual(t, y, rate, params) = 0`, where `rate` is `dy/dt`.

    A variable whose rate is not used is algebraic. Any number of threads may solve the problem at
    once, and it pickles with its machine code.

    Args:
        residual: A JAX function that returns an array or a pytree, with a number for each in `y0`.
        y0: An example of the state: an array or a pytree.
        params: An example of the parameters, and their default: a pytree.
        events: A function `g(t, y)`. This and the next four are as for `cvode.Problem`.
        terminal: Whether a crossing stops the solve.
        direction: Which crossings count.
        sensitivities: True or "params" for `dy/dparams`, "y0" for `dy/dy0`, or "all".
        detect_breakpoints: Whether to stop and restart where `residual` jumps in `t`.
        jacobian: "auto", "dense", "banded", "sparse", "krylov", or a pair of bandwidths.
        library: The path of libsundials_ida.
        **compile_options: `engine`, `generator`, `target`, `disk_cache` and `host_callbacks`.
    """

    _solver, _function = "IDA", "residual"
    _advice = "Raise max_steps, or look for a singularity."

    def __init__(
        self,
        residual: Callable[..., Any],
        y0: Any,
        *,
        params: Any = None,
        events: Any = None,
        terminal: Any = None,
        direction: Any = None,
        sensitivities: bool | str = False,
        detect_breakpoints: bool = True,
        jacobian: str | tuple[int, int] = "auto",
        library: Location = None,
        **compile_options: Any,
    ) -> None:
        programs.check_function("residual", residual)
        programs.check_options(compile_options)
        jacobians.check(jacobian, jacobians.EXACT)
        super().__init__(y0, params, sensitivities, library)
        layout, known, options = self._layout, self._params, compile_options

        def wrapper(t: jax.Array, y_and_rate: jax.Array, *leaves: Any) -> Any:
            y, rate = map(layout.unflatten, y_and_rate.reshape(2, -1))
            return residual(t, y, rate, *known.arguments(leaves))

        wrapper.__name__ = name_of(residual)
        residuals = programs.traced_once(wrapper, known.names)

        def flat(*arguments: Any) -> jax.Array:
            return ravel_traced(residuals(*arguments), np.float64)

        examples = [np.float64(0), np.append(layout.flatten(y0), np.zeros(layout.size))]
        examples += known.examples()
        with jax_private.tracing(True):
            self._residuals = Layout.of_results("residual", jax.eval_shape(residuals, *examples))
            if self._residuals.size != layout.size:
                raise ArgumentError(
                    f"residual returns {self._residuals.size} numbers, but y0 has {layout.size}. "
                    "Return one equation for each variable."
                )
            pattern = jacobians.pattern_of(flat, examples, options)
            self._structure, row_order = analyse(pattern, layout, self._residuals)
            self._compile(flat, examples, detect_breakpoints, options)
            self._events = compile_events(events, terminal, direction, layout, known, options)
            self._jacobian = jacobians.plan(jacobian, pattern, examples, options, row_order)

    def _prepare(self, run: IdaRun, extra: Vector) -> None:
        found = self._structure
        run.describe(found.is_differential, found.own_slopes, found.is_semi_explicit, extra)

    def _floor_depths(self, atol: float | Vector) -> Vector:
        is_differential = np.frombuffer(self._structure.is_differential, bool)
        return np.where(is_differential, super()._floor_depths(atol), _ALGEBRAIC_FLOOR * atol)

    def _failure(self, run: IdaRun, status: int, reached: int) -> None:
        if reached or status != INCONSISTENT:
            return
        values = np.frombuffer(run.last_residuals())
        # An equation without a rate is the likelier culprit, and one that is NaN still more so.
        worst = int(np.argmax(abs(values) * np.where(self._has_rate(), 1e-30, 1)))
        raise ArgumentError(
            f"The start is inconsistent, and no consistent one was found near it: "
            f"{self._residuals.element(worst)} is {values[worst]:g} there. Give the algebraic "
            "variables of y0 better guesses, or pass rate0. At the start, the equations must "
            "determine those variables and the rates."
        )

    def _has_rate(self) -> Any:
        assert self._jacobian is not None
        rows, columns = np.frombuffer(self._jacobian.entries, np.intc).reshape(2, -1)
        return np.isin(np.arange(self._layout.size), rows[columns >= self._layout.size])

    def solve(
        self,
        y0: Any,
        times: Any,
        *,
        params: Any = None,
        rate0: Any = None,
        rtol: float = RTOL,
        atol: Any = ATOL,
        max_steps: int = MAX_STEPS,
        max_step_size: float | None = None,
        breakpoints: Any = None,
        nonnegative: Any = False,
    ) -> Solution:
        """Integrates from `y0` at `times[0]`, with the keywords of `cvode.Problem.solve`.

        The algebraic variables of `y0` are guesses, and so is `rate0`, which is zero by default.
        The first row of the solution is the consistent state that was found from them.
        """
        layout = self._layout
        state, times = layout.flatten(y0), check_times(times)
        rate = np.zeros(layout.size) if rate0 is None else layout.flatten(rate0, "rate0")
        settings = check_settings(layout, "bdf", rtol, atol, max_steps, max_step_size)
        return self._solve(IdaRun, state, times, params, settings, breakpoints, nonnegative, rate)


def solve(residual: Callable[..., Any], y0: Any, times: Any, **options: Any) -> Solution:
    """Solves `residual(t, y, dy/dt) = 0` from `times[0]`, where it first makes `y0` consistent.

    It takes the keywords of both `Problem` and `Problem.solve`.
    """
    return solve_once(Problem, residual, y0, times, options)
