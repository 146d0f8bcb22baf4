"""A nonlinear program: checked, compiled once, and solved many times."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cyxla import jax_private, progress
from cyxla.errors import ArgumentError, LoweringError, warn
from cyxla.executable import Executable
from cyxla.solvers import programs
from cyxla.solvers.ipopt import hessians
from cyxla.solvers.ipopt.bounds import expand
from cyxla.solvers.ipopt.library import SEARCH, Ipopt, open_ipopt
from cyxla.solvers.ipopt.model import CompiledModel, VectorFunctions
from cyxla.solvers.ipopt.options import DEFAULTS, WARM, check_options, wants_hessian
from cyxla.solvers.ipopt.result import MESSAGES, STOPPED, SUCCESSES, Multipliers, Result, State
from cyxla.solvers.ipopt.runs import Point, Runs, Task, run_and_mend
from cyxla.solvers.ipopt.verdict import Judge
from cyxla.solvers.libraries import Location
from cyxla.solvers.trees import Layout, Vector

_NO_HESSIAN = (
    "JAX cannot differentiate the problem twice, as happens with a jax.custom_vjp around a loop, "
    "such as diffrax's default solve. For exact Hessians, give diffrax "
    "adjoint=diffrax.ForwardMode(), or use a jax.custom_jvp. To do without, pass "
    'options={"hessian_approximation": "limited-memory"}.'
)


class Problem:
    """Minimise `objective(x)` within bounds on `x` and on `constraints(x)`.

    Any number of threads may solve it at once, and it pickles with its machine code.

    Args:
        objective: A JAX function that returns one number.
        x0: The start: an array or a pytree.
        bounds: `(lower, upper)`. Each is a pytree like `x0` whose leaves broadcast, and in which a
            number or None may stand for any part. For a vector, SciPy's list of pairs works too.
        constraints: A JAX function that returns an array or a pytree.
        constraint_bounds: `(lower, upper)` for its result. Equal bounds make an equation.
        params: A pytree that both functions get as a second argument, and that `solve` can change.
        args: Constants that the objective gets last, as in SciPy. The other functions get them too
            if they can take them.
        callback: It is given a `State` at the start and after each iteration. A true result, or
            `StopIteration`, stops the solve.
        hessian: In place of the exact Hessian of the Lagrangian: "gauss-newton", with which
            `objective` returns residuals whose squares are added up; or a JAX function
            `hessian(x, factor, multipliers)`, which gets `params` last and returns a matrix.
        options: Ipopt's options. With `hessian_approximation` set to "limited-memory", no Hessian
            is compiled.
        library: The path of libipopt.
        **compile_options: `engine`, `generator`, `target`, `disk_cache` and `host_callbacks`.
    """

    _callback: Callable[[State], Any] | None = None

    @progress.stage("setting up for Ipopt")
    def __init__(
        self,
        objective: Callable[..., Any],
        x0: Any,
        *,
        bounds: Any = None,
        constraints: Callable[..., Any] | None = None,
        constraint_bounds: Any = None,
        params: Any = None,
        args: Any = (),
        callback: Callable[[State], Any] | None = None,
        hessian: hessians.Choice = None,
        options: Mapping[str, Any] | None = None,
        library: Location = None,
        **compile_options: Any,
    ) -> None:
        jax_private.check_process()
        programs.check_function("objective", objective)
        programs.check_options(compile_options, "Ipopt's options go in options={...}. ")
        if constraints is not None:
            programs.check_function("constraints", constraints)
        if (constraints is None) != (constraint_bounds is None):
            raise ArgumentError(
                "constraints and constraint_bounds go together. Pass constraint_bounds=(0, 0) for "
                "equations, (None, 0) for constraints(x) <= 0, or (0, None) for >= 0."
            )
        hessian = hessians.check(hessian)
        self._library, self._options = library, check_options(options)
        if callable(hessian) and not wants_hessian(self._options):
            raise ArgumentError('With "limited-memory" Ipopt asks for no Hessian. Leave one out.')
        self._open().check(self._options)  # so that its faults are told before the compiling
        self._callback = _checked(callback)
        self._variables = Layout.of_variables("x0", x0)
        self._x0 = self._variables.flatten(x0)
        self._bounds = expand("bounds", bounds, self._variables)
        self._params = programs.Params.of(params)
        functions = VectorFunctions(
            objective,
            constraints,
            self._variables,
            self._params,
            least_squares=hessian == hessians.GAUSS_NEWTON,
            args=args if isinstance(args, tuple) else (args,),
        )
        with jax_private.tracing(True):
            self._constraints = functions.constraint_layout(self._x0)
            self._limits = expand("constraint_bounds", constraint_bounds, self._constraints)
            examples = [self._x0, *self._params.examples()]
            self._model = CompiledModel(compile_options)
            is_constrained = self._constraints.size > 0
            self._model.add_first_order(functions, examples, is_constrained=is_constrained)
            if wants_hessian(self._options):
                self._add_hessian(hessian, functions, examples, **programs.caching(compile_options))

    def _add_hessian(
        self,
        choice: hessians.Choice,
        functions: VectorFunctions,
        examples: list[Any],
        **caching: Any,
    ) -> None:
        weighted = [examples[0], np.float64(1), np.ones(self._constraints.size), *examples[1:]]
        try:
            pattern = hessians.triangle(choice, functions, self._constraints, weighted, **caching)
        except LoweringError as error:
            if choice is not None:
                raise
            if "hessian_approximation" in self._options:
                raise LoweringError(_NO_HESSIAN) from error
            warn(f"Ipopt will approximate the Hessian. {_NO_HESSIAN}")
            self._options["hessian_approximation"] = "limited-memory"
        else:
            self._model.add_matrix("hessian", pattern, pattern.values, weighted)

    @property
    def executables(self) -> dict[str, Executable]:
        """What Ipopt's callbacks run."""
        return dict(self._model.executables)

    @property
    def nonzeros(self) -> dict[str, int]:
        """The entries of the "jacobian", and of the lower triangle of the "hessian"."""
        return {name: self._model.count(name) for name in self._model.structures}

    def _open(self) -> Ipopt:
        return open_ipopt(SEARCH.chosen(self._library))

    def _all_options(self, options: object, warm: bool) -> dict[str, Any]:
        merged = DEFAULTS | (WARM if warm else {}) | self._options | check_options(options)
        if wants_hessian(merged) and "hessian" not in self._model.executables:
            raise ArgumentError(
                'This problem has no Hessian, since it was made for "limited-memory". Make it '
                'again with "exact".'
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
        callback: Callable[[State], Any] | None = None,
    ) -> Result:
        """Runs Ipopt. What is left out stays as the problem was made; `options` are added to its.

        `multipliers`, from an earlier result, ask for a warm start. Ctrl-C and a failing program
        raise, and the exception's `result` holds the last iterate.
        """
        x = self._x0 if x0 is None else self._variables.flatten(x0)
        sides = [*self._bounds, *self._limits]
        if bounds is not None:
            sides[:2] = expand("bounds", bounds, self._variables)
        if constraint_bounds is not None:
            sides[2:] = expand("constraint_bounds", constraint_bounds, self._constraints)
        duals, leaves = self._duals(multipliers), self._params.unpack(self._params.pack(params))
        task = Task(x, duals, sides, leaves, self._all_options(options, multipliers is not None))
        api, watch = self._open(), _checked(callback) or self._callback

        def report(x: Vector, fun: float, iteration: int) -> bool:
            try:
                return bool(watch and watch(State(self._variables.unflatten(x), fun, iteration)))
            except StopIteration:
                return True

        runs, point = run_and_mend(
            lambda model: Runs(api, model, task, watch and report),
            self._model,
            (*SUCCESSES, STOPPED),
        )
        self._model = runs.model
        if not runs.watch.stopped:
            point = Judge(runs, self._variables, self._constraints).settle(point)
        return runs.watch.conclude(self._result(runs, point))

    def _result(self, runs: Runs, point: Point) -> Result:
        success, work = point.status in SUCCESSES and not runs.watch.stopped, runs.work()
        notes = [MESSAGES.get(point.status, f"Ipopt returned {point.status}."), point.note]
        notes += [] if success else runs.complaints(self._variables, self._constraints)
        return Result(
            x=self._variables.unflatten(point.x),
            fun=point.fun,
            success=success,
            status=point.status,
            message=" ".join(filter(None, notes)),
            nit=runs.iterations,
            constraints=self._constraints.unflatten(point.constraints),
            multipliers=Multipliers(
                self._constraints.unflatten(point.duals[0]),
                *map(self._variables.unflatten, point.duals[1:]),
            ),
            callbacks=work,
            seconds=runs.seconds,
        )

    def export(self, path: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Writes the whole solve as C source, with a header. Returns the two paths.

        A program that is built from it needs only Ipopt's library.
        """
        from cyxla.solvers.exports import nonlinear  # which imports the C back end

        sides = [*self._bounds, *self._limits]
        return nonlinear.export(
            path, self._open(), self._model, self._params, sides, self._x0, self._options
        )


def _checked(callback: Any) -> Callable[[State], Any] | None:
    if callback is not None and not callable(callback):
        raise ArgumentError(f"callback must be a function, but is a {type(callback).__name__}.")
    return callback  # type: ignore[no-any-return]


def minimize(objective: Callable[..., Any], x0: Any, **arguments: Any) -> Result:
    """Minimises `objective(x)` from `x0`. It takes the keywords of `Problem`."""
    return Problem(objective, x0, **arguments).solve()
