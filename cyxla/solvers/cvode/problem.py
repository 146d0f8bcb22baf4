"""An initial value problem: checked, compiled once, and solved many times."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from cyxla import jax_private
from cyxla.errors import ArgumentError
from cyxla.program.packing import program_of
from cyxla.solvers import programs
from cyxla.solvers._cvode import CvodeRun
from cyxla.solvers.cvode import jacobian as jacobians
from cyxla.solvers.cvode.events import compile_events
from cyxla.solvers.cvode.settings import ATOL, MAX_STEPS, RTOL, check_settings, check_times
from cyxla.solvers.cvode.switches import find_switches
from cyxla.solvers.cvode.system import Solution as Solution  # pickles name it here
from cyxla.solvers.cvode.system import System, solve_once
from cyxla.solvers.libraries import Location


class Problem(System):
    """`dy/dt = rhs(t, y)`, or `rhs(t, y, params)`, compiled for states like `y0`.

    Any number of threads may solve it at once, and it pickles with its machine code.

    Args:
        rhs: A JAX function that returns a pytree like `y0`.
        y0: An example of the state: an array or a pytree.
        params: An example of the parameters, and their default: a pytree.
        events: A function `g(t, y)`, which gets `params` too, or a list of them. The times at which
            an element of its result crosses zero are recorded.
        terminal: Whether a crossing stops the solve, as it does by default: a flag, or a pytree.
        direction: 1 for only rising crossings, -1 for only falling ones: a number, or a pytree.
        sensitivities: True or "params" for `dy/dparams`, "y0" for `dy/dy0`, or "all".
        jacobian: "dense", "banded", "sparse" or "krylov" for the exact one in that form, or "auto"
            to choose by its pattern. A pair `(lower, upper)` is "banded", checked against those
            bandwidths. "numeric" takes dense difference quotients, and "none" iterates without a
            matrix, which suits only problems that are not stiff.
        detect_breakpoints: Whether to stop and restart wherever `rhs` compares or rounds a
            function of `t` and the parameters, so that no jump or kink is stepped over.
        library: The path of libsundials_cvode.
        **compile_options: `engine`, `generator`, `target`, `disk_cache` and `host_callbacks`.
    """

    _solver, _function = "CVODE", "rhs"
    _advice = 'Raise max_steps, use method="bdf" if it is stiff, or look for a singularity.'

    def __init__(
        self,
        rhs: Callable[..., Any],
        y0: Any,
        *,
        params: Any = None,
        events: Any = None,
        terminal: Any = None,
        direction: Any = None,
        sensitivities: bool | str = False,
        jacobian: str | tuple[int, int] = "auto",
        detect_breakpoints: bool = True,
        library: Location = None,
        **compile_options: Any,
    ) -> None:
        programs.check_function("rhs", rhs)
        programs.check_options(compile_options)
        jacobians.check(jacobian, jacobians.CHOICES)
        super().__init__(y0, params, sensitivities, library)
        layout, known, options = self._layout, self._params, compile_options
        if jacobian == "numeric" and self._sensitivities:
            raise ArgumentError(
                'Sensitivities need exact derivatives. Leave jacobian="numeric" out.'
            )

        def flat_rhs(t: jax.Array, y: jax.Array, *leaves: Any) -> jax.Array:
            return layout.flatten_traced(
                "rhs", rhs(t, layout.unflatten(y), *known.arguments(leaves))
            )

        examples = [np.float64(0), layout.flatten(y0), *known.examples()]
        with jax_private.tracing(True):
            self._compile(flat_rhs, examples, detect_breakpoints, options)
            self._events = compile_events(events, terminal, direction, layout, known, options)
            self._jacobian = (
                jacobians.by_differences(layout.size) if jacobian == "numeric" else None
            )
            if jacobian not in ("numeric", "none"):
                pattern = jacobians.pattern_of(flat_rhs, examples, options)
                self._jacobian = jacobians.plan(jacobian, pattern, examples, options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_switches" not in state:  # pickled by version 0.1.0
            self._switches = find_switches(program_of(self._rhs._saved))

    def _prepare(self, run: CvodeRun, extra: None) -> None:
        if self._jacobian is None:
            run.iterate_functionally()
        elif self._jacobian.executable is None:
            run.use_differences()

    def solve(
        self,
        y0: Any,
        times: Any,
        *,
        params: Any = None,
        method: str = "bdf",
        rtol: float = RTOL,
        atol: Any = ATOL,
        max_steps: int = MAX_STEPS,
        max_step_size: float | None = None,
        breakpoints: Any = None,
        nonnegative: Any = False,
    ) -> Solution:
        """Integrates from `y0` at `times[0]` through the other times, forwards or backwards.

        Args:
            y0: The first state.
            times: Where the solution is wanted.
            params: New parameters.
            method: "bdf" for stiff problems, "adams" for others.
            rtol: The relative tolerance of each step.
            atol: The absolute tolerance: a number, or a pytree like `y0`.
            max_steps: The most steps from one of the times or breakpoints to the next.
            max_step_size: A limit, so that no short and smooth pulse is stepped over.
            breakpoints: Times at which `rhs` jumps, beside those that are detected.
            nonnegative: Which elements never fall below zero: a flag, or a pytree like `y0`.
        """
        state, times = self._layout.flatten(y0), check_times(times)
        settings = check_settings(self._layout, method, rtol, atol, max_steps, max_step_size)
        return self._solve(CvodeRun, state, times, params, settings, breakpoints, nonnegative)


def solve(rhs: Callable[..., Any], y0: Any, times: Any, **options: Any) -> Solution:
    """Solves `dy/dt = rhs(t, y)` from `y0` at `times[0]`.

    It takes the keywords of both `Problem` and `Problem.solve`. With `params`, it calls
    `rhs(t, y, params)`. Each call traces `rhs` again; a `Problem` does so once.
    """
    return solve_once(Problem, rhs, y0, times, options)
