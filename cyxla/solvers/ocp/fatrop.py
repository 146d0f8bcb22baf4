"""fatrop: finding it, its options, and one run."""

import ctypes
import functools
import math
import numbers
import time
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from cyxla import system
from cyxla.errors import ArgumentError
from cyxla.solvers import _ipopt
from cyxla.solvers._fatrop import Solver
from cyxla.solvers.ipopt.model import CompiledModel
from cyxla.solvers.ipopt.runs import Evaluations, Point, Task
from cyxla.solvers.libraries import Search, address_of
from cyxla.solvers.ocp.tables import Tables

Options: TypeAlias = tuple[tuple[bytes, Any], ...]

_NAME = system.choose(linux="libfatrop.so", macos="libfatrop.dylib", windows="libfatrop.dll")
SEARCH = Search(
    solver="fatrop 1",
    variable="CYXLA_FATROP",
    names=(_NAME,),
    package="casadi",
    in_wheel=_NAME,
    symbol="fatrop_ocp_c_option_type",
    # The C functions of fatrop 0 have the same names, and other ways. It lacks this option.
    is_supported=lambda library: library.fatrop_ocp_c_option_type(b"tolerance") == 0,
    advice='Install it: `pip install "casadi>=3.8"` (cyxla\'s extra `ocp`). Ipopt can stand in '
    'for it: pass solver="ipopt".',
)
MESSAGES = {
    0: "fatrop found a locally optimal point.",
    1: "The limit max_iter was reached.",
    2: "fatrop found a point that is optimal to its acceptable tolerance.",
    3: "fatrop converged to a locally infeasible point. The constraints may have no solution.",
    4: "fatrop's line search failed. The constraints may have no solution.",
    5: "A step could not be computed.",
    -1: "fatrop met an internal error.",
    -2: "The solve was stopped, or a function is not finite where fatrop cannot step back.",
}
SUCCESSES = (0, 2)
#: Every solve sets all of these, since a solver keeps the options of the last.
COLD = {"print_level": 0, "max_iter": 1000, "mu_init": 0.1, "bound_push": 1e-2, "bound_frac": 1e-2}
WARM = {"max_iter": 100, "mu_init": 1e-9, "bound_push": 1e-6, "bound_frac": 1e-4}
FUNCTIONS = (
    *(f"fatrop_ocp_c_{name}" for name in ("create", "destroy", "solve")),
    *(f"fatrop_ocp_c_set_option_{kind}" for kind in ("double", "int", "bool")),
    *("fatrop_ocp_c_get_primal", "fatrop_ocp_c_get_stats", "blasfeo_pack_dmat"),
)


class Fatrop:
    """An open libfatrop."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._functions = tuple(address_of(library, name) for name in FUNCTIONS)

    def typed(self, options: Mapping[str, Any]) -> Options:
        """fatrop ends the process on an option of the wrong name or type, so each is checked."""
        return tuple((name.encode(), self._value(name, value)) for name, value in options.items())

    def _value(self, name: str, value: Any) -> Any:
        kind = self._library.fatrop_ocp_c_option_type(name.encode())
        value = value.item() if getattr(value, "shape", None) == () else value
        if kind == 2 and isinstance(value, bool):
            return value
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            if kind == 0 and 0 <= float(value) < math.inf:
                return float(value)
            if kind == 1 and 0 <= float(value) < 2**31 and float(value).is_integer():
                return int(float(value))
        wanted = {0: "takes a number", 1: "takes a count", 2: "takes True or False"}
        raise ArgumentError(
            f"fatrop refuses the option {name!r} = {value!r}: it {wanted.get(kind, 'is unknown')}. "
            'The usual ones are tol, max_iter and mu_init; Ipopt\'s need solver="ipopt".'
        )

    def solver(self, tables: Tables, options: Options) -> Solver:
        """A new one. The GIL keeps two from being made at once."""
        prints = dict(options)[b"print_level"] > 0
        return Solver(self._functions, (*_ipopt.EVALUATIONS, _ipopt.GOES_ON), tables, prints)


@functools.cache
def open_fatrop(chosen: str | None) -> Fatrop:
    """The library at a path, or the first that is found."""
    return Fatrop(SEARCH.open(chosen))


class Run(Evaluations):
    """Runs fatrop once."""

    def __init__(self, solver: Solver, model: CompiledModel, task: Task, options: Options) -> None:
        super().__init__(model, task)
        self._solver, self._options = solver, options

    def run(self) -> Point:
        """From the task's start."""
        x, count, given = self.task.x0.copy(), self.task.sides[2].size, self.task.duals
        duals = np.concatenate(given) if given else np.zeros(count + x.size)
        self._solver.set_options(self._options)
        start = time.perf_counter()
        status, self.iterations = self._solver.solve(x, duals, bool(given), self._callbacks.address)
        self.seconds = time.perf_counter() - start
        fun = float(self.value("objective", x)[0])
        return Point(
            status, x, [duals[:count], duals[count:]], fun, self.value("constraints", x), fun
        )
