"""An optimal control problem: checked, compiled once, and solved from many states."""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.sparse import csr_array

from cyxla import jax_private, progress
from cyxla.errors import ArgumentError
from cyxla.executable import Executable
from cyxla.options import check_choice
from cyxla.program.tracing_errors import naming_the_users_code
from cyxla.ravel import ravel
from cyxla.solvers import programs
from cyxla.solvers.ipopt.bounds import expand
from cyxla.solvers.ipopt.model import CompiledModel
from cyxla.solvers.ipopt.options import check_options
from cyxla.solvers.ipopt.result import NOT_UPHELD
from cyxla.solvers.ipopt.runs import Evaluations, Point, Task
from cyxla.solvers.libraries import Location
from cyxla.solvers.ocp.backends import BACKENDS, WithIpopt
from cyxla.solvers.ocp.model import Functions, Horizon, Stacked, check_stage_params
from cyxla.solvers.trees import Layout, Vector, as_array, is_number_list, split

#: The most that a success may miss a constraint by, beside the solver's own tolerance.
_FEASIBLE = 1e-5


@dataclass(frozen=True)
class Solution:
    """The plan at which the solver stopped."""

    states: Any
    """As the state, with a leading axis of `horizon + 1` on each array. The first is the start."""
    controls: Any
    """As the control, with a leading axis of `horizon`."""
    fun: float
    success: bool
    status: int
    """The solver's own, in which 0 is an optimum; or -1000 if its success does not hold."""
    message: str
    nit: int
    seconds: float
    """In the solver, callbacks included."""
    _point: Point = field(repr=False, compare=False)


class Problem:
    """Minimise the costs of `horizon` stages, in each of which `step(x, u)` gives the next state.

    Every function also gets `params` and then `stage_params`, if there are any. Any number of
    threads may solve the problem at once, and it pickles with its machine code.

    Args:
        step: A JAX function of a state and a control, which returns a pytree like the state.
        cost: Likewise, and returns one number.
        state: An example of the state: an array or a pytree.
        control: An example of the control, which is also the first guess at every stage.
        horizon: The number of stages.
        final_cost: A function of the last state.
        state_bounds: `(lower, upper)`, as Ipopt takes bounds, for each state but the first.
        control_bounds: Likewise, for each control.
        constraints: A function of each stage's state and control, whose result must be at most 0.
        constraint_bounds: `(lower, upper)` for that result instead. Equal bounds make an equation.
        final_constraints: Likewise, of the last state.
        final_constraint_bounds: For its result.
        params: A pytree that all stages share, and that `solve` can change.
        stage_params: Likewise, but each array has a row for each stage. The end gets the last row,
            which may be one more.
        solver: "fatrop" or "ipopt".
        options: That solver's options.
        library: The path of libfatrop or libipopt.
        **compile_options: `engine`, `generator`, `target`, `disk_cache` and `host_callbacks`.
    """

    _model: CompiledModel

    def __init__(
        self,
        step: Callable[..., Any],
        cost: Callable[..., Any],
        state: Any,
        control: Any,
        *,
        horizon: int = 30,
        final_cost: Callable[..., Any] | None = None,
        state_bounds: Any = None,
        control_bounds: Any = None,
        constraints: Callable[..., Any] | None = None,
        constraint_bounds: Any = None,
        final_constraints: Callable[..., Any] | None = None,
        final_constraint_bounds: Any = None,
        params: Any = None,
        stage_params: Any = None,
        solver: str = "fatrop",
        options: Mapping[str, Any] | None = None,
        library: Location = None,
        **compile_options: Any,
    ) -> None:
        jax_private.check_process()
        functions = Functions(step, cost, constraints, final_cost, final_constraints)
        for name, function in functions._asdict().items():
            if function is not None or name in ("step", "cost"):
                programs.check_function(name, function)
        programs.check_options(compile_options, "The solver's options go in options={...}. ")
        check_choice("solver", solver, tuple(BACKENDS))
        if isinstance(horizon, bool) or not isinstance(horizon, int | np.integer) or horizon < 1:
            raise ArgumentError(f"horizon={horizon!r} is no number of stages. Pass one, from 1.")
        options = check_options(options)
        self._backend = BACKENDS[solver](library, options)
        self._tolerance = max(_FEASIBLE, 100 * float(options.get("tol", 0)))
        self._thread = threading.local()  # which holds the last plan
        self._state = Layout.of_variables("state", state)
        self._control = Layout.of_variables("control", control)
        self._params = programs.Params.of(params), programs.Params.of(stage_params, "stage_params")
        check_stage_params(self._params[1], horizon)
        bounds = [
            expand("state_bounds", state_bounds, self._state),
            expand("control_bounds", control_bounds, self._control),
        ]
        self._example = self._state.flatten(state)
        self._first_control = np.clip(self._control.flatten(control), *bounds[1])
        with (
            progress.stage("setting up for optimal control"),
            jax_private.tracing(True),
            naming_the_users_code("of a stage", [x for each in self._params for x in each.names]),
        ):
            whole = Horizon(
                functions, self._state, self._control, horizon, self._params, compile_options
            )
            self._variables, self._constraints = whole.variables, whole.constraints
            (defects, _), (path, _), (final, _) = whole.constraints.parts
            limits = [
                expand("", (0, 0), defects),
                _limits("constraint", constraints, constraint_bounds, path),
                _limits("final_constraint", final_constraints, final_constraint_bounds, final),
            ]
            self._model = whole.compile()
        self._sides = [*_repeated(whole.variables, bounds), *_repeated(whole.constraints, limits)]
        self._ease_what_no_control_reaches()
        self._backend.prepare(self._model, (self._variables, self._constraints), self._sides)

    def _ease_what_no_control_reaches(self) -> None:
        """Such limits are dropped at the start, and widened later, as for a position one step on.

        A closed loop arrives right at a limit, where an interior-point method would have no room.
        """
        states, controls = self._variables.split(np.arange(self._variables.size))
        defects, path, _ = self._constraints.split(np.arange(self._constraints.size))
        entries = self._model.entries("jacobian")
        shape = self._constraints.size, self._variables.size
        reads = csr_array((np.ones(len(entries[0])), tuple(entries)), shape=shape)
        reached = np.zeros(self._variables.size, bool)
        reached[controls] = True
        for rows, following in zip(defects, states[1:], strict=True):
            reached[following] = reads[rows] @ reached > 0
        idle = np.setdiff1d(np.flatnonzero(reads @ reached == 0), defects)
        fixed = np.setdiff1d(np.flatnonzero(~reached), states[0])
        for side, chosen, sign in zip(
            self._sides, (fixed, fixed, idle, idle), (-1, 1, -1, 1), strict=True
        ):
            side[chosen] += sign * _FEASIBLE / 10 * np.maximum(1, abs(side[chosen]))
        first = np.intersect1d(idle, path[0])
        self._sides[2][first], self._sides[3][first] = -np.inf, np.inf

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_thread": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _thread=threading.local())

    @property
    def executables(self) -> dict[str, Executable]:
        """What the solver's callbacks run."""
        return dict(self._model.executables)

    def solve(
        self,
        state: Any,
        *,
        params: Any = None,
        stage_params: Any = None,
        warm_start: "bool | Solution" = True,
        states: Any = None,
        controls: Any = None,
    ) -> Solution:
        """Plans from a state. Ctrl-C and a failing program raise, with the plan as `result`.

        Args:
            state: The start.
            params: New parameters.
            stage_params: Likewise.
            warm_start: Whether to start from this thread's last successful plan, one stage later,
                if `state` is about where that led. It may also be the solution to shift so. If a
                warm start fails, the solver starts again without.
            states: A guess in place of that, like those of a solution. The default repeats `state`.
            controls: Likewise. The default repeats the example.
        """
        start = self._state.flatten(state)
        pairs = zip(self._params, (params, stage_params), strict=True)
        leaves = [leaf for known, given in pairs for leaf in known.unpack(known.pack(given))]
        is_guessed = states is not None or controls is not None
        last = None if is_guessed else self._last(warm_start, start)
        self._thread.last, solution = None, None
        if last is not None:
            stacks = self._constraints, self._variables, self._variables
            duals = [stack.shifted(x) for stack, x in zip(stacks, last.duals, strict=False)]
            solution = self._run(self._variables.shifted(last.x), start, leaves, duals)
        if solution is None or not solution.success:
            solution = self._run(self._guess(start, states, controls), start, leaves, [])
        self._thread.last = solution._point if solution.success else None
        return solution

    def _last(self, choice: Any, start: Vector) -> Point | None:
        if isinstance(choice, Solution):
            if choice._point.x.size != self._variables.size:
                raise ArgumentError("warm_start is a solution of another problem. Pass this one's.")
            return choice._point if np.isfinite(choice._point.x).all() else None
        if not isinstance(choice, bool | np.bool_ | None):
            raise ArgumentError(
                f"warm_start must be True, False or a solution, but is a {type(choice).__name__}. "
                "A guess goes in states= and controls=."
            )
        last: Point | None = getattr(self._thread, "last", None) if choice else None
        if last is None:
            return None
        before, expected = last.x[: 2 * start.size].reshape(2, -1)
        reach = abs(expected - before).max() + 0.1 * max(1, abs(expected).max())
        return last if (start != before).any() and abs(start - expected).max() <= reach else None

    def _guess(self, start: Vector, states: Any = None, controls: Any = None) -> Vector:
        parts = self._variables.parts
        return np.append(
            _rows(parts[0], states, start), _rows(parts[1], controls, self._first_control)
        )

    def _run(
        self, guess: Vector, start: Vector, leaves: list[Any], duals: list[Vector]
    ) -> Solution:
        """`duals` are those of a warm start."""
        sides = [self._sides[0].copy(), self._sides[1].copy(), *self._sides[2:]]
        guess[: start.size] = sides[0][: start.size] = sides[1][: start.size] = start
        runs, point = self._backend.run(self._model, Task(guess, duals, sides, leaves, {}))
        self._model = runs.model
        return runs.watch.conclude(self._solution(runs, point))

    def _solution(self, runs: Evaluations, point: Point) -> Solution:
        messages, successes = self._backend.messages, self._backend.successes
        status, values = point.status, point.constraints
        excess = np.maximum(self._sides[2] - values, values - self._sides[3])
        worst = int(excess.argmax())
        holds = excess[worst] <= self._tolerance * max(1, abs(point.x).max())
        if status in successes and not (holds and np.isfinite(point.fun)):
            status = NOT_UPHELD
        success = status in successes and not runs.watch.stopped
        notes = [messages.get(status, "The solver's success does not hold there."), point.note]
        if not success:
            notes += runs.complaints(self._variables, self._constraints)
            if not holds:
                name = self._constraints.element(worst)
                notes.append(f"The worst violation is {excess[worst]:.3g}, in {name}.")
            start, size = point.x[: self._state.size], self._state.size
            if (outside := (start < self._sides[0][:size]) | (start > self._sides[1][:size])).any():
                at = int(outside.argmax())
                notes.append(
                    f"{self._state.element(at)} starts at {start[at]:g}, outside its bounds."
                )
        states, controls = self._variables.split(point.x.copy())
        return Solution(
            self._state.unflatten(states),
            self._control.unflatten(controls),
            point.fun,
            success,
            status,
            " ".join(filter(None, notes)),
            runs.iterations,
            runs.seconds,
            point,
        )

    def export(self, path: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Writes the whole solve as C source, with a header. Returns the two paths.

        A program that is built from it needs only the solver's library.
        """
        from cyxla.solvers.exports import control, nonlinear, writer  # they import the C back end

        start, solver = self._guess(self._example), self._backend
        written = writer.Writer(path, self._model, self._params, self._sides, start)
        if isinstance(solver, WithIpopt):
            backend = nonlinear.with_ipopt(solver.open(), solver.options)
        else:
            backend = control.with_fatrop(solver.tables, solver.cold, solver.warm)
        stacks = self._variables, self._constraints
        return control.export(written, backend, stacks, self._first_control, self._tolerance)


def _limits(name: str, function: Any, bounds: Any, layout: Layout) -> tuple[Vector, Vector]:
    if function is None and bounds is not None:
        raise ArgumentError(f"{name}_bounds bound the result of {name}s. Pass that function too.")
    return expand(f"{name}_bounds", (None, 0) if bounds is None else bounds, layout)


def _repeated(stack: Stacked, bounds: list[tuple[Vector, Vector]]) -> list[Vector]:
    counts = [len(stages) for _, stages in stack.parts]
    return [ravel(map(np.tile, side, counts)) for side in zip(*bounds, strict=True)]


def _rows(part: tuple[Layout, range], given: Any, default: Vector) -> Vector:
    layout, stages = part
    if given is None:
        return np.tile(default, len(stages))
    name, rows = f"{layout.name}s", []
    tree = jax.tree.map(lambda leaf: as_array(name, leaf), given, is_leaf=is_number_list)
    for spec, leaf in zip(layout.leaves, split(name, layout.structure, tree), strict=True):
        if (leaf := as_array(name, leaf)).shape != (len(stages), *spec.shape):
            raise ArgumentError(
                f"{name} must have the shape {(len(stages), *spec.shape)} for {spec.name}, but has "
                f"{leaf.shape}. Give a row for each stage."
            )
        rows.append(leaf.reshape(len(stages), -1))
    if np.iscomplexobj(guess := np.hstack(rows)) or not np.isfinite(guess).all():
        raise ArgumentError(f"{name} must be real and finite.")
    return ravel([guess])
