"""A nonlinear program: checked, compiled once, and solved many times."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cyxla import jax_private
from cyxla.errors import ArgumentError
from cyxla.executable import Executable
from cyxla.solvers import _ipopt, programs
from cyxla.solvers._evaluation import Evaluator, Watch
from cyxla.solvers.ipopt.bounds import expand
from cyxla.solvers.ipopt.library import SEARCH, Ipopt, open_ipopt
from cyxla.solvers.ipopt.model import CALLBACKS, Functions, Model
from cyxla.solvers.ipopt.options import DEFAULTS, WARM, check_options, wants_hessian
from cyxla.solvers.ipopt.result import (
    INVALID_NUMBER,
    INVALID_OPTION,
    MESSAGES,
    SUCCESSES,
    Callback,
    Multipliers,
    Result,
    describe,
)
from cyxla.solvers.libraries import Location
from cyxla.solvers.trees import Layout, Vector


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
        with jax_private.x64(True):
            self._constraints = functions.constraint_layout(self._x0)
            self._limits = expand("constraint_bounds", constraint_bounds, self._constraints)
            self._model = Model(
                functions,
                [self._x0, *self._params.examples()],
                self._constraints.size,
                wants_hessian(self._options),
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
        with api.problem([free, free, none, none], 0, 0) as problem:
            api.set_options(problem, self._options)

    def _all_options(self, options: object, warm: bool) -> dict[str, Any]:
        merged = DEFAULTS | (WARM if warm else {}) | self._options | check_options(options)
        if wants_hessian(merged) and "hessian" not in self._model.executables:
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
        status, seconds = self._run(api, x, duals, sides, settings, callbacks)
        # Ipopt's own values are from before it moved `x` into its bounds, or missing.
        arguments = [x, *self._params.unpack(packed)]
        if api.is_old and (fixed := sides[0] == sides[1]).any():  # it leaves theirs at zero
            slopes = model.slopes(arguments, duals[0])[fixed]
            duals[1][fixed], duals[2][fixed] = np.maximum(slopes, 0), np.maximum(-slopes, 0)
        work = {
            name: Callback(evaluators[name].calls, spent, evaluators[name].not_finite)
            for name, spent in zip(CALLBACKS, callbacks.seconds, strict=True)
            if name in evaluators
        }
        success = status in SUCCESSES and not watch.stopped
        result = Result(
            x=self._variables.unflatten(x),
            fun=float(model.value("objective", arguments)[0]),
            success=success,
            status=status,
            message=describe(status, {} if success else work),
            nit=callbacks.iterations,
            constraints=self._constraints.unflatten(model.value("constraints", arguments)),
            multipliers=Multipliers(
                self._constraints.unflatten(duals[0]), *map(self._variables.unflatten, duals[1:])
            ),
            callbacks=work,
            seconds=seconds,
        )
        return watch.conclude(result)

    def _run(
        self,
        api: Ipopt,
        x: Vector,
        duals: list[Vector],
        sides: list[Vector],
        settings: dict[str, Any],
        callbacks: _ipopt.Callbacks,
    ) -> tuple[int, float]:
        """Ipopt's status, and its seconds. It leaves its answer in `x` and `duals`."""
        with api.problem(sides, *self.nonzeros.values()) as native:
            api.set_options(native, settings)
            if api.is_old and np.array_equal(sides[0], sides[1]):
                x[:] = sides[0]  # with nothing free, a failed evaluation would crash it
                if not callbacks.are_finite_at(x, np.empty(1 + self._constraints.size)):
                    return INVALID_NUMBER, 0.0
            addresses = [array.ctypes.data for array in duals]
            start = time.perf_counter()
            status = api.IpoptSolve(
                native, x.ctypes.data, None, None, *addresses, callbacks.address
            )
            seconds = time.perf_counter() - start
        if status == INVALID_OPTION:
            raise ArgumentError(
                f"{MESSAGES[status]} The options are {settings}, and those of a file ipopt.opt, if "
                "the working directory has one."
            )
        return status, seconds


def minimize(objective: Callable[..., Any], x0: Any, **arguments: Any) -> Result:
    """Minimises `objective(x)` from `x0`. It takes the keywords of `Problem`."""
    return Problem(objective, x0, **arguments).solve()
