"""A nonlinear program: checked, compiled once, and solved many times."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from cyxla.errors import ArgumentError, ExecutionError
from cyxla.executable import Executable
from cyxla.solvers import _ipopt, programs
from cyxla.solvers._evaluation import Evaluator, Watch
from cyxla.solvers.ipopt.bounds import expand
from cyxla.solvers.ipopt.library import SEARCH, Ipopt, check_options, open_ipopt
from cyxla.solvers.ipopt.model import CALLBACKS, Functions, Model
from cyxla.solvers.ipopt.result import (
    INVALID_OPTION,
    MESSAGES,
    SUCCESSES,
    Callback,
    Multipliers,
    Result,
)
from cyxla.solvers.libraries import Location
from cyxla.solvers.trees import Layout, Vector

# Ipopt relaxes the bounds a little, and from 3.14 on would leave its answer outside them.
_DEFAULTS = {"print_level": 0, "sb": "yes", "honor_original_bounds": "yes"}
# Ipopt's own pushes and first barrier would move a warm start far from where it is.
_WARM = {
    "warm_start_init_point": "yes",
    "warm_start_bound_push": 1e-9,
    "warm_start_slack_bound_push": 1e-9,
    "warm_start_mult_bound_push": 1e-9,
    "mu_init": 1e-6,
}


def _wants_hessian(options: Mapping[str, Any]) -> bool:
    return str(options.get("hessian_approximation")).lower() != "limited-memory"


class Problem:
    """Minimise `objective(x)` within bounds on `x` and on `constraints(x)`.

    Any number of threads may solve it at once, and it pickles with its machine code.

    Args:
        objective: A JAX function that returns one number.
        x0: The start: an array or a pytree.
        bounds: `(lower, upper)`. Each is a pytree like `x0` whose leaves broadcast, and in which a
            number or None may stand for any part.
        constraints: A JAX function that returns an array or a pytree.
        constraint_bounds: `(lower, upper)` for its result. Equal bounds make an equation.
        params: A pytree that both functions get as a second argument, and that `solve` can change.
        options: Ipopt's options. With `hessian_approximation` set to "limited-memory", no Hessian
            is compiled.
        library: The path of libipopt.
        **compile_options: `engine`, `generator`, `target`, `disk_cache` and `host_callbacks`.
    """

    def __init__(
        self,
        objective: Callable[..., Any],
        x0: Any,
        *,
        bounds: Any = None,
        constraints: Callable[..., Any] | None = None,
        constraint_bounds: Any = None,
        params: Any = None,
        options: Mapping[str, Any] | None = None,
        library: Location = None,
        **compile_options: Any,
    ) -> None:
        programs.check_function("objective", objective)
        programs.check_options(compile_options, "Ipopt's options go in options={...}. ")
        if constraints is not None:
            programs.check_function("constraints", constraints)
        if (constraints is None) != (constraint_bounds is None):
            raise ArgumentError(
                "constraints and constraint_bounds go together. Pass constraint_bounds=(0, 0) for "
                "equations, (None, 0) for constraints(x) <= 0, or (0, None) for >= 0."
            )
        self._library, self._options = library, check_options(options)
        self._try_options()
        self._variables = Layout.of_variables("x0", x0)
        self._x0 = self._variables.flatten(x0)
        self._bounds = expand("bounds", bounds, self._variables)
        self._params = programs.Params.of(params)
        functions = Functions(objective, constraints, self._variables, self._params)
        with jax.enable_x64(True):
            self._constraints = functions.constraint_layout(self._x0)
            self._limits = expand("constraint_bounds", constraint_bounds, self._constraints)
            self._model = Model(
                functions,
                [self._x0, *self._params.examples()],
                self._constraints.size,
                _wants_hessian(self._options),
                compile_options,
            )

    @property
    def executables(self) -> dict[str, Executable]:
        """What Ipopt's callbacks run."""
        return dict(self._model.executables)

    @property
    def nonzeros(self) -> dict[str, int]:
        """The entries of the "jacobian", and of the lower triangle of the "hessian"."""
        return {name: self._model.count(name) for name in self._model.structures}

    def _try_options(self) -> None:
        """Tells of a missing solver or a wrong option before the compiling."""
        api, free, none = open_ipopt(SEARCH.chosen(self._library)), np.zeros(1), np.zeros(0)
        with _native_problem(api, [free, free, none, none], 0, 0) as problem:
            api.set_options(problem, self._options)

    def _all_options(self, options: object, warm: bool) -> dict[str, Any]:
        merged = _DEFAULTS | (_WARM if warm else {}) | self._options | check_options(options)
        if _wants_hessian(merged) and "hessian" not in self._model.executables:
            raise ArgumentError(
                'This problem has no Hessian, since it was made for "limited-memory". Make it '
                "again without that option."
            )
        return merged

    def _duals(self, multipliers: Multipliers | None) -> list[Vector]:
        layouts = self._constraints, self._variables, self._variables
        if multipliers is None:
            return [np.zeros(layout.size) for layout in layouts]
        if not isinstance(multipliers, Multipliers):
            raise ArgumentError(
                f"multipliers is a {type(multipliers).__name__}. Pass those of an earlier result, "
                "or ipopt.Multipliers(constraints, lower, upper)."
            )
        parts = zip(layouts, multipliers, multipliers._fields, strict=True)
        return [layout.flatten(part, f"multipliers.{name}") for layout, part, name in parts]

    def solve(
        self,
        x0: Any = None,
        *,
        params: Any = None,
        multipliers: Multipliers | None = None,
        bounds: Any = None,
        constraint_bounds: Any = None,
        options: Mapping[str, Any] | None = None,
    ) -> Result:
        """Runs Ipopt. What is left out stays as the problem was made; `options` are added to its.

        `multipliers`, from an earlier result, ask for a warm start. Ctrl-C and a failing program
        raise, and the exception's `result` holds the last iterate.
        """
        x = self._x0.copy() if x0 is None else self._variables.flatten(x0)
        sides = [*self._bounds, *self._limits]
        if bounds is not None:
            sides[:2] = expand("bounds", bounds, self._variables)
        if constraint_bounds is not None:
            sides[2:] = expand("constraint_bounds", constraint_bounds, self._constraints)
        duals, packed = self._duals(multipliers), self._params.pack(params)
        settings = self._all_options(options, warm=multipliers is not None)
        model, watch = self._model, Watch()
        evaluators = {name: Evaluator(name, e, packed) for name, e in model.executables.items()}
        callbacks = _ipopt.Callbacks(
            watch, list(map(evaluators.get, CALLBACKS)), *model.structures.values()
        )
        api = open_ipopt(SEARCH.chosen(self._library))
        with _native_problem(api, sides, model.count("jacobian"), model.count("hessian")) as native:
            api.set_options(native, settings)
            addresses = [array.ctypes.data for array in duals]
            start = time.perf_counter()
            status = api.IpoptSolve(
                native, x.ctypes.data, None, None, *addresses, callbacks.address
            )
            seconds = time.perf_counter() - start
        if status == INVALID_OPTION:
            raise ArgumentError(f"{MESSAGES[status]} The options are {settings}.")
        work = {
            name: Callback(evaluators[name].calls, spent, evaluators[name].not_finite)
            for name, spent in zip(CALLBACKS, callbacks.seconds, strict=True)
            if name in evaluators
        }
        success = status in SUCCESSES and watch.error is None
        result = Result(
            x=self._variables.unflatten(x),
            fun=float(self._value("objective", x, packed, 1)[0]),
            success=success,
            status=status,
            message=_describe(status, {} if success else work),
            nit=callbacks.iterations,
            constraints=self._constraints.unflatten(
                self._value("constraints", x, packed, self._constraints.size)
            ),
            multipliers=Multipliers(
                self._constraints.unflatten(duals[0]), *map(self._variables.unflatten, duals[1:])
            ),
            callbacks=work,
            seconds=seconds,
        )
        return watch.conclude(result)

    def _value(self, name: str, x: Vector, packed: list[bytes], size: int) -> Vector:
        """Ipopt's own values are from before it moved `x` into its bounds, or missing."""
        with contextlib.suppress(ExecutionError):
            if size:
                arguments = [x, *self._params.unpack(packed)]
                return self._model.executables[name].run(arguments)[0].reshape(size)
        return np.full(size, np.nan)


@contextlib.contextmanager
def _native_problem(api: Ipopt, sides: list[Vector], *entries: int) -> Iterator[int]:
    """An IpoptProblem with these bounds: two on the variables, and two on the constraints."""
    n, m = sides[0].size, sides[2].size
    at = [side.ctypes.data if side.size else None for side in sides]
    with api.turn:
        problem = api.CreateIpoptProblem(n, *at[:2], m, *at[2:], *entries, 0, *_ipopt.EVALUATIONS)
        if not problem:
            raise ExecutionError(f"Ipopt refuses a problem of {n} variables and {m} constraints.")
        try:
            api.SetIntermediateCallback(problem, _ipopt.AFTER_ITERATION)
            yield problem
        finally:
            api.FreeIpoptProblem(problem)


def _describe(status: int, work: Mapping[str, Callback]) -> str:
    notes = [
        f"The {name} was not finite in {callback.not_finite} of {callback.calls} calls."
        for name, callback in work.items()
        if callback.not_finite
    ]
    return " ".join([MESSAGES.get(status, f"Ipopt returned {status}."), *notes])


def minimize(objective: Callable[..., Any], x0: Any, **arguments: Any) -> Result:
    """Minimises `objective(x)` from `x0`. It takes the keywords of `Problem`."""
    return Problem(objective, x0, **arguments).solve()
