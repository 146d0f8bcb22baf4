"""An initial value problem: checked, compiled once, and solved many times."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cyxla.errors import ArgumentError
from cyxla.executable import Executable
from cyxla.options import check_choice
from cyxla.solvers import programs
from cyxla.solvers._cvode import Integration
from cyxla.solvers._evaluation import Evaluator
from cyxla.solvers.cvode import jacobian as jacobians
from cyxla.solvers.cvode.library import SEARCH, open_sundials
from cyxla.solvers.libraries import Location
from cyxla.solvers.trees import Layout, Vector, as_array, concatenate, split

_RTOL, _ATOL, _MAX_STEPS = 1e-6, 1e-9, 1_000_000
_METHODS = {"adams": 1, "bdf": 2}
_TOO_MUCH_WORK = -1


@dataclass(frozen=True)
class Solution:
    """What CVODE found. After a failure, the rows of the times that it did not reach are NaN."""

    t: Vector
    y: Any
    """As `y0`, with one more leading axis on each array: a row for each time."""
    success: bool
    status: int
    """CVODE's own; negative after a failure."""
    message: str
    reached: int
    """How many of the times have a state."""
    counts: dict[str, int]
    """Of steps, iterations, failures, and calls of the `rhs` and the `jacobian`."""


def _check_times(times: Any) -> Vector:
    array = as_array("times", times)
    if array.ndim != 1 or not array.size or array.dtype.kind == "c":
        raise ArgumentError(
            f"times must be a list of real numbers that starts with the time of y0, but is "
            f"{array.dtype}{list(array.shape)}. To integrate up to T, pass [0, T]."
        )
    array = array.astype(np.float64)
    if np.count_nonzero(np.isfinite(array)) < array.size:
        raise ArgumentError(f"times must be finite, but holds {array[~np.isfinite(array)][0]}.")
    turns = array[1:] < array[:-1] if array[-1] >= array[0] else array[1:] > array[:-1]
    if np.count_nonzero(turns):
        at = int(turns.argmax())
        raise ArgumentError(
            f"times must run one way, but times[{at + 1}] = {array[at + 1]} follows {array[at]}. "
            "Sort them."
        )
    return array


def _is_plain(value: Any) -> bool:
    """Whether it is a right tolerance in the usual form, which needs no NumPy to check."""
    return isinstance(value, float) and 0 <= value < math.inf


def _not_negative(name: str, value: Any) -> float:
    if _is_plain(value):
        return float(value)
    number = as_array(name, value)
    if number.ndim or np.iscomplexobj(number) or not 0 <= float(number) < math.inf:
        raise ArgumentError(f"{name} must be one finite number, not negative, but is {value!r}.")
    return float(number)


class Problem:
    """`dy/dt = rhs(t, y)`, or `rhs(t, y, params)`, compiled for states like `y0`.

    Any number of threads may solve it at once, and it pickles with its machine code.

    Args:
        rhs: A JAX function that returns a pytree like `y0`.
        y0: An example of the state: an array or a pytree.
        params: An example of the parameters, and their default: a pytree.
        jacobian: "dense" or "banded" for the exact one in that form, or "auto" to choose by its
            bandwidths. A pair `(lower, upper)` is "banded", checked against those bandwidths.
            "numeric" takes dense difference quotients, and "none" iterates without a matrix,
            which suits only problems that are not stiff.
        library: The path of libsundials_cvode.
        **compile_options: `engine`, `generator`, `target`, `disk_cache` and `host_callbacks`.
    """

    def __init__(
        self,
        rhs: Callable[..., Any],
        y0: Any,
        *,
        params: Any = None,
        jacobian: str | tuple[int, int] = "auto",
        library: Location = None,
        **compile_options: Any,
    ) -> None:
        programs.check_function("rhs", rhs)
        programs.check_options(compile_options)
        jacobians.check(jacobian)
        open_sundials(SEARCH.chosen(library))  # a missing solver is told before the compiling
        self._library = library
        layout = self._layout = Layout.of_variables("y0", y0)
        known = self._params = programs.Params.of(params)

        def flat_rhs(t: jax.Array, y: jax.Array, *leaves: Any) -> jax.Array:
            return _flatten_rates(layout, rhs(t, layout.unflatten(y), *known.arguments(leaves)))

        examples = [np.float64(0), layout.flatten(y0), *known.examples()]
        with jax.enable_x64(True):
            self._rhs = programs.build("rhs", flat_rhs, examples, compile_options)
            self._jacobian = jacobians.plan(jacobian, flat_rhs, examples, compile_options)

    @property
    def bandwidths(self) -> tuple[int, int] | None:
        """The Jacobian's, below and above the diagonal, if it is stored as a band."""
        return None if self._jacobian is None else self._jacobian.bandwidths

    @property
    def executables(self) -> dict[str, Executable]:
        """What CVODE's callbacks run."""
        exact = self._jacobian and self._jacobian.executable
        return {"rhs": self._rhs} | ({"jacobian": exact} if exact else {})

    def solve(
        self,
        y0: Any,
        times: Any,
        *,
        params: Any = None,
        method: str = "bdf",
        rtol: float = _RTOL,
        atol: Any = _ATOL,
        max_steps: int = _MAX_STEPS,
        max_step_size: float | None = None,
    ) -> Solution:
        """Integrates from `y0` at `times[0]` through the other times, forwards or backwards.

        Args:
            y0: The first state.
            times: Where the solution is wanted.
            params: New parameters.
            method: "bdf" for stiff problems, "adams" for others.
            rtol: The relative tolerance of each step.
            atol: The absolute tolerance: a number, or a pytree like `y0`.
            max_steps: The most steps between two of the times.
            max_step_size: A limit, so that no short event is stepped over.
        """
        state, times = self._layout.flatten(y0), _check_times(times)
        settings = self._settings(method, rtol, atol, max_steps, max_step_size)
        packed = self._params.pack(params)
        evaluators = {name: Evaluator(name, e, packed) for name, e in self.executables.items()}
        rows = np.empty((times.size, state.size))
        run = Integration(open_sundials(SEARCH.chosen(self._library)), evaluators["rhs"])
        try:
            run.start(state, times[0], times[-1], *settings)
            if self._jacobian is None:
                run.iterate_functionally()
            else:
                run.use_matrix(self._jacobian.bandwidths)
                if "jacobian" in evaluators:
                    run.use_jacobian(evaluators["jacobian"], *self._jacobian.entries)
            status, reached = run.run(times, rows)
            counts = run.counts() | {name: e.calls for name, e in evaluators.items()}
        finally:
            run.close()
        message = _describe(status, run.message, evaluators["rhs"].not_finite)
        solution = Solution(
            times, self._layout.unflatten(rows), status == 0, status, message, reached, counts
        )
        if (error := run.watch.error) is not None:
            vars(error)["result"] = solution
            raise error
        return solution

    def _settings(
        self, method: str, rtol: Any, atol: Any, max_steps: Any, max_step_size: Any
    ) -> tuple[int, float, Vector, int, float]:
        check_choice("method", method, tuple(_METHODS))
        absolute = self._layout.broadcast("atol", atol, _ATOL)
        if not _is_plain(atol) and not (right := (absolute >= 0) & (absolute < math.inf)).all():
            at = int(right.argmin())
            raise ArgumentError(
                f"atol must be finite and not negative, but is {absolute[at]} for "
                f"{self._layout.element(at)}."
            )
        if not (isinstance(max_steps, int | float | np.integer) and float(max_steps) >= 1):
            raise ArgumentError(f"max_steps={max_steps!r} is no count. Pass a number, from 1.")
        unlimited = max_step_size is None or max_step_size == math.inf
        longest = 0.0 if unlimited else _not_negative("max_step_size", max_step_size)
        steps = int(min(float(max_steps), 2**62))
        return _METHODS[method], _not_negative("rtol", rtol), absolute, steps, longest


def _flatten_rates(layout: Layout, result: Any) -> jax.Array:
    rates = list(map(jnp.asarray, split("The result of rhs", layout.structure, result)))
    for spec, rate in zip(layout.leaves, rates, strict=True):
        one_number = rate.size == 1 == math.prod(spec.shape)
        if (rate.shape != spec.shape and not one_number) or jnp.iscomplexobj(rate):
            raise ArgumentError(
                f"rhs must return {spec.type} for {spec.name}, but returns "
                f"{rate.dtype}{list(rate.shape)}."
            )
    return concatenate(rates)


def _describe(status: int, text: str, not_finite: int) -> str:
    if status == 0:
        return "CVODE reached the last time."
    notes = [f"CVODE failed ({status}): {text}"]
    if not_finite:
        notes.append(f"rhs was not finite in {not_finite} of its calls.")
    if status == _TOO_MUCH_WORK:
        notes.append('Raise max_steps, use method="bdf" if it is stiff, or look for a singularity.')
    return " ".join(notes)


def solve(rhs: Callable[..., Any], y0: Any, times: Any, **options: Any) -> Solution:
    """Solves `dy/dt = rhs(t, y)` from `y0` at `times[0]`.

    It takes the keywords of both `Problem` and `Problem.solve`. With `params`, it calls
    `rhs(t, y, params)`. Each call traces `rhs` again; a `Problem` does so once.
    """
    own = (Problem.solve.__kwdefaults__ or {}).keys() - {"params"}
    settings = {name: options.pop(name) for name in own & options.keys()}
    _check_times(times)
    return Problem(rhs, y0, **options).solve(y0, times, **settings)
