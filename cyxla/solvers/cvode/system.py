"""What an ODE and a DAE share: their programs, and the course of one solve."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cyxla import ir
from cyxla.errors import warn
from cyxla.executable import Executable
from cyxla.program.module import parse
from cyxla.program.packing import program_of
from cyxla.solvers import programs
from cyxla.solvers._evaluation import Evaluator
from cyxla.solvers._integration import Integration
from cyxla.solvers._newton import NewtonMatrix
from cyxla.solvers._sundials import Sundials
from cyxla.solvers.cvode.events import Events
from cyxla.solvers.cvode.jacobian import Jacobian
from cyxla.solvers.cvode.library import SEARCHES, open_sundials
from cyxla.solvers.cvode.sensitivities import Sensitivities
from cyxla.solvers.cvode.settings import Settings, check_breakpoints, check_nonnegative, check_times
from cyxla.solvers.cvode.slicing import may_jump_with_state
from cyxla.solvers.cvode.switches import Switches, find_switches
from cyxla.solvers.libraries import Location
from cyxla.solvers.trees import Layout, Vector

_TOO_MUCH_WORK, _EVENT = -1, 2
_FALLING = np.intc(-1).tobytes()
#: Of atol: the most that one return to zero adds to an element. Sensitivities must see every one.
_FLOOR, _SHALLOW_FLOOR = 0.01, 1e-12


@dataclass(frozen=True)
class Solution:
    """What the integrator found. The rows of the times that it did not reach are NaN."""

    t: Vector
    y: Any
    """As `y0`, with one more leading axis on each array: a row for each time."""
    success: bool
    status: int
    """The integrator's own: 0 at the last time, 2 at a terminal event, negative after a failure."""
    message: str
    reached: int
    """How many of the times have a state."""
    counts: dict[str, int]
    """Of steps, iterations, failures, restarts, and calls of the `rhs` and the `jacobian`."""
    event_times: Any = None
    """With `events`: the time of each crossing."""
    event_states: Any = None
    """As `y`, with a row for each crossing."""
    event_indices: Any = None
    """Which element of the events' raveled result crossed."""
    sensitivities: Any = None
    """`dy/dparams`, with the shape `(times, *y, *params)`. Pytrees nest as in `jax.jacobian`."""
    initial_sensitivities: Any = None
    """`dy/dy0`, likewise."""


class System(ABC):
    """The base of both integrators' `Problem`."""

    _solver: ClassVar[str]
    _function: ClassVar[str]  # what messages call the user's
    _advice: ClassVar[str]  # after too many steps
    _jacobian: Jacobian | None
    _events: Events | None = None
    _sensitivities: Sensitivities | None = None

    def __init__(self, y0: Any, params: Any, sensitivities: Any, library: Location) -> None:
        self._library = library
        self._open()  # a missing solver is told before the compiling
        self._layout = Layout.of_variables("y0", y0)
        self._params = programs.Params.of(params)
        self._sensitivities = Sensitivities.of(sensitivities, self._layout, self._params)

    def _open(self) -> Sundials:
        return open_sundials(self._solver, SEARCHES[self._solver].chosen(self._library))

    def _compile(
        self,
        flat: Callable[..., Any],
        examples: list[Any],
        detect: bool,
        options: Mapping[str, Any],
    ) -> None:
        """`flat` takes t, one vector that starts with the state, and the parameters' leaves."""
        self._rhs = programs.build(self._function, flat, examples, options, self._params)
        program = program_of(self._rhs._saved)
        self._switches = find_switches(program) if detect or self._sensitivities else Switches()
        if not (varied := self._sensitivities):
            return
        with parse(program) as module:
            if may_jump_with_state(ir.read(module, lenient=True)):
                warn(
                    f"{self._function} compares or rounds a function of the state. If it jumps "
                    "there, the sensitivities are wrong from that time on. Make it continuous, or "
                    "write a kink with jnp.maximum."
                )
        t, y, *leaves = examples
        extended = varied.extend(flat, y.size // self._layout.size)
        examples = [t, np.zeros(y.size * varied.blocks), *leaves]
        self._rhs = programs.build(self._function, extended, examples, options)

    @property
    def bandwidths(self) -> tuple[int, int] | None:
        """The Jacobian's, below and above the diagonal, if it is stored as a band."""
        return None if self._jacobian is None else self._jacobian.bandwidths

    @property
    def jacobian(self) -> str:
        """The form of Newton's matrix, such as what "auto" chose."""
        return "none" if self._jacobian is None else self._jacobian.form

    @property
    def executables(self) -> dict[str, Executable]:
        """What the integrator's callbacks run."""
        parts = {"jacobian": self._jacobian, "events": self._events}
        others = {name: x.executable for name, x in parts.items() if x and x.executable}
        return {self._function: self._rhs} | others

    @abstractmethod
    def _prepare(self, run: Any, extra: Any) -> None:
        """Sets up what is the integrator's own."""

    def _floor_depths(self, atol: float | Vector) -> float | Vector:
        return (_SHALLOW_FLOOR if self._sensitivities else _FLOOR) * atol

    def _failure(self, run: Any, status: int, reached: int) -> None:
        """Raises if a failure is the fault of the arguments."""
        return

    def _solve(
        self,
        kind: type[Integration],
        state: Vector,
        times: Vector,
        params: Any,
        settings: Settings,
        breakpoints: Any,
        nonnegative: Any,
        extra: Any = None,
    ) -> Solution:
        layout, newton, varied = self._layout, self._jacobian, self._sensitivities
        api, packed, floors = self._open(), self._params.pack(params), None
        if nonnegative is not False:
            floors = check_nonnegative(
                layout, nonnegative, state, self._floor_depths(settings.atol)
            )
        if varied:
            settings = settings._replace(atol=varied.tolerances(settings.atol, state, packed))
            state = varied.start(state)
        rhs, rows = Evaluator(self._function, self._rhs, packed), np.empty((times.size, state.size))
        events = Evaluator("events", self._events.executable, packed) if self._events else None
        run, undefined = kind(api, rhs, layout.size), dict[int, float]()
        try:
            run.start(state, times[0], times[-1], *settings)
            if self._events:
                directions = self._events.directions + _FALLING
                run.find_roots(events, self._events.terminal, directions, floors)
            elif floors is not None:
                run.find_roots(None, b"", _FALLING, floors)
            self._set_breakpoints(run, breakpoints, times, packed)
            if varied and (tape := self._switches.tape) and tape.leaves:
                shifts, undefined = varied.shifts(tape, packed, times, settings.max_steps)
                run.move_breakpoints(shifts)
            if newton and newton.executable:
                slopes = Evaluator("jacobian", newton.executable, packed)
                run.use_matrix(NewtonMatrix(api, layout.size, newton, slopes))
            self._prepare(run, extra)
            status, reached = run.run(times, rows)
            counts, records = run.counts(), run.event_records()
            if status < 0 and not run.watch.stopped:
                self._failure(run, status, reached)
        finally:
            run.close()
        message, more = f"{self._solver} reached the last time.", {}
        if status < 0:
            message = self._describe(status, run, times[0], {self._function: rhs, "events": events})
        if self._events:
            found = np.frombuffer(records).reshape(-1, layout.size + 2)
            more["event_times"], more["event_indices"] = found[:, 0].copy(), found[:, 1].astype(int)
            more["event_states"] = layout.unflatten(found[:, 2:].copy())
            if status == _EVENT:
                last = next(k for k in map(int, found[::-1, 1]) if self._events.terminal[k])
                name = self._events.layout.element(last)
                message = f"{self._solver} stopped at t = {found[-1, 0]:g}, where {name} is zero."
        if varied:
            blocks = rows.reshape(times.size, varied.blocks, -1)
            for block, at in undefined.items():
                blocks[math.copysign(1, times[-1] - times[0]) * (times - at) > 0, block] = np.nan
                message += (
                    f" After t = {at:g} there is no derivative by {varied.name(block)}: it moves a "
                    "jump that coincides with another, or with the start."
                )
            rows = blocks[:, 0].copy()
            more["sensitivities"], more["initial_sensitivities"] = varied.unpack(blocks)
        y = layout.unflatten(rows)
        solution = Solution(times, y, status >= 0, status, message, reached, counts, **more)
        return run.watch.conclude(solution)

    def _set_breakpoints(
        self, run: Integration, breakpoints: Any, times: Vector, packed: list[bytes]
    ) -> None:
        if breakpoints is not None:
            run.stop_at(check_breakpoints(breakpoints, times))
        elif self._switches.missed:
            warn(
                f"{self._solver} may step over a jump of {self._function}, since "
                f"{self._switches.missed}. Pass the times of its jumps as breakpoints=[...], which "
                "may be empty."
            )
        if tape := self._switches.tape:
            run.stop_at_switches(tape.nodes, tape.tables, tape.inputs(packed))

    def _describe(
        self, status: int, run: Integration, first: float, called: Mapping[str, Evaluator | None]
    ) -> str:
        notes = [f"{self._solver} failed ({status}): {run.message}"]
        if run.origin:
            start = "the first time" if run.origin == first else "the last breakpoint"
            notes.append(f"Its t counts from {start}, {run.origin}.")
        for name, evaluator in called.items():
            if evaluator and evaluator.not_finite:
                notes.append(f"{name} was not finite in {evaluator.not_finite} of its calls.")
        return " ".join(notes + [self._advice] * (status == _TOO_MUCH_WORK))


def solve_once(
    problem: Any, function: Callable[..., Any], y0: Any, times: Any, options: dict[str, Any]
) -> Solution:
    """Makes a problem of this class and solves it. Each takes its own keywords."""
    own = problem.solve.__kwdefaults__.keys() - {"params"}
    settings = {name: options.pop(name) for name in own & options.keys()}
    check_times(times)
    solution: Solution = problem(function, y0, **options).solve(y0, times, **settings)
    return solution
