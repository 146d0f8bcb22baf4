"""The two solvers of an optimal control problem, behind one interface."""

import threading
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from cyxla.solvers.ipopt import library, options, result
from cyxla.solvers.ipopt.model import CompiledModel
from cyxla.solvers.ipopt.runs import Evaluations, Point, Runs, Task, run_and_mend
from cyxla.solvers.ipopt.verdict import Judge
from cyxla.solvers.libraries import Location
from cyxla.solvers.ocp import fatrop
from cyxla.solvers.ocp.model import Stacked
from cyxla.solvers.ocp.tables import tables_of
from cyxla.solvers.trees import Vector


class WithIpopt:
    """Making it tells of a missing library or a wrong option."""

    messages: ClassVar[Mapping[int, str]] = result.MESSAGES
    successes: ClassVar[tuple[int, ...]] = result.SUCCESSES

    def __init__(self, location: Location, given: Mapping[str, Any]) -> None:
        self._location, self.options = location, given
        self.open().check(given)

    def open(self) -> library.Ipopt:
        """The library."""
        return library.open_ipopt(library.SEARCH.chosen(self._location))

    def prepare(self, _: CompiledModel, stacks: tuple[Stacked, Stacked], __: list[Vector]) -> None:
        """Learns the variables and the constraints."""
        self._stacks = stacks

    def run(self, model: CompiledModel, task: Task) -> tuple[Evaluations, Point]:
        """A task with multipliers is a warm start."""
        merged = options.DEFAULTS | (options.WARM if task.duals else {}) | dict(self.options)
        duals = task.duals or [np.zeros(len(task.sides[k])) for k in (2, 0, 0)]
        api, task = self.open(), Task(task.x0, duals, task.sides, task.params, merged)
        runs, point = run_and_mend(lambda each: Runs(api, each, task), model, self.successes)
        return runs, point if runs.watch.stopped else Judge(runs, *self._stacks).settle(point)


class WithFatrop:
    """Likewise. Each thread keeps a solver of its own."""

    messages: ClassVar[Mapping[int, str]] = fatrop.MESSAGES
    successes: ClassVar[tuple[int, ...]] = fatrop.SUCCESSES

    def __init__(self, location: Location, given: Mapping[str, Any]) -> None:
        self._location, self._thread = location, threading.local()
        self.cold = self.open().typed(fatrop.COLD | dict(given))
        self.warm = self.open().typed(fatrop.COLD | fatrop.WARM | dict(given))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_thread": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _thread=threading.local())

    def open(self) -> fatrop.Fatrop:
        """The library."""
        return fatrop.open_fatrop(fatrop.SEARCH.chosen(self._location))

    def prepare(
        self, model: CompiledModel, stacks: tuple[Stacked, Stacked], sides: list[Vector]
    ) -> None:
        """Learns the stages."""
        self.tables = tables_of(model, *stacks, sides)

    def run(self, model: CompiledModel, task: Task) -> tuple[Evaluations, Point]:
        """A task with multipliers is a warm start."""
        typed = self.warm if task.duals else self.cold
        # It is taken out while in use, since a signal's handler or a callback may solve too.
        solver = vars(self._thread).pop("solver", None) or self.open().solver(self.tables, typed)
        runs, point = run_and_mend(
            lambda each: fatrop.Run(solver, each, task, typed), model, self.successes
        )
        if point.status in self.successes:
            self._thread.solver = solver
        return runs, point


BACKENDS: dict[str, type[WithFatrop | WithIpopt]] = {"fatrop": WithFatrop, "ipopt": WithIpopt}
