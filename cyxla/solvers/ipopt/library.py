"""Ipopt's C interface, from 3.11 on."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cyxla import system
from cyxla.errors import ExecutionError, Unsupported
from cyxla.solvers import _ipopt
from cyxla.solvers.ipopt.options import set_options
from cyxla.solvers.libraries import Functions, Search
from cyxla.solvers.trees import Vector

_NAMES = system.choose(
    linux=("libipopt.so.3", "libipopt.so.1"),
    macos=("libipopt.3.dylib", "libipopt.1.dylib"),
    windows=("libipopt-3.dll", "ipopt-3.dll"),
)
SEARCH = Search(
    solver="Ipopt",
    variable="CYXLA_IPOPT",
    names=_NAMES,
    package="casadi",
    in_wheel=_NAMES[0],
    symbol="CreateIpoptProblem",
    advice="Install it: `pip install casadi` (cyxla's extra `ipopt`), `conda install -c "
    "conda-forge ipopt` or `apt install coinor-libipopt-dev`.",
)

# A `Bool` is read as one byte, which is right too where it is an `int`.
_DECLARATIONS = {
    "AddIpoptIntOption": "b:psi",
    "AddIpoptNumOption": "b:psd",
    "AddIpoptStrOption": "b:pss",
    "CreateIpoptProblem": "p:ippippiiippppp",
    "FreeIpoptProblem": "v:p",
    "IpoptSolve": "i:pppppppp",
    "SetIntermediateCallback": "b:pp",
}
# The C interface has the same names in every build, but C++ spells a function's types in its name.
_OTHER_BUILDS = [
    f"_ZN5Ipopt10IpBlasCopyE{index}PK{number}{index}P{number}{index}"
    for index, number in ("if", "ld", "lf", "xd", "xf")
]
_OMP_PAUSE_HARD = 2


class _Solves:
    """The solves that are running. MUMPS has global state, which they share."""

    def __init__(self) -> None:
        self.turn = threading.RLock()
        self.threads: list[int] = []
        self.orphaned = False
        system.register_at_fork(after_in_child=self._note_fork)

    def _note_fork(self) -> None:
        self.orphaned |= any(thread != threading.get_ident() for thread in self.threads)

    @contextlib.contextmanager
    def one_more(self, alone: bool) -> Iterator[None]:
        if self.orphaned:
            raise Unsupported(
                "This process was forked while another thread was in Ipopt, whose linear solver "
                "may stay locked for ever. Fork between solves, or start processes with spawn."
            )
        self.threads.append(thread := threading.get_ident())
        try:
            with self.turn if alone else contextlib.nullcontext():
                yield
        finally:
            self.threads.remove(thread)


_solves = _Solves()


def _restart_openmp(library: ctypes.CDLL) -> None:
    """LLVM's runtime, which conda's MUMPS uses, otherwise crashes on a child's first lock."""
    library.omp_get_max_threads()  # only a runtime that has started can be shut down
    library.omp_pause_resource_all(_OMP_PAUSE_HARD)


class Ipopt(Functions):
    """An open libipopt."""

    def __init__(self, library: ctypes.CDLL) -> None:
        if any(hasattr(library, name) for name in _OTHER_BUILDS):
            raise Unsupported(
                f"{library._name} was built for single precision or 64-bit indices. {SEARCH.advice}"
            )
        super().__init__(library, _DECLARATIONS)
        self._library = library
        #: Before 3.14, which added this function. Such an Ipopt does not lock MUMPS.
        self.is_old = not hasattr(library, "GetIpoptCurrentIterate")
        if hasattr(library, "__kmpc_init_lock") and hasattr(library, "omp_pause_resource_all"):
            system.register_at_fork(after_in_child=functools.partial(_restart_openmp, library))

    def set_options(self, problem: int, options: Mapping[str, Any]) -> None:
        """Raises for the first option that Ipopt refuses."""
        set_options(self, problem, options)

    def check(self, options: Mapping[str, Any]) -> list[tuple[str, bytes, Any]]:
        """Tries the options out. Gives the setter that takes each, with its name and value."""
        free, none = np.zeros(1), np.zeros(0)
        with self.problem([free, free, none, none], 0, 0) as problem:
            return set_options(self, problem, options)

    def current_iterate(self, problem: int, x: Vector, rows: int) -> None:
        """During a callback, fills in `x`. An old Ipopt leaves it as it is."""
        if not self.is_old:
            native, out = map(ctypes.c_void_p, (problem, x.ctypes.data))
            self._library.GetIpoptCurrentIterate(
                native, 0, x.size, out, None, None, rows, None, None
            )

    def exits_to_equilibrate(self) -> bool:
        """Whether it lacks HSL's MC19, and would end the process on finding that out."""
        library, reason = self._library, ctypes.create_string_buffer(512)
        if hasattr(library, "LSL_loadHSL") and not library.LSL_isHSLLoaded():
            library.LSL_loadHSL(None, reason, len(reason) - 1)
        return hasattr(library, "LSL_isMC19available") and not library.LSL_isMC19available()

    @contextlib.contextmanager
    def problem(self, sides: list[Vector], *entries: int) -> Iterator[int]:
        """An IpoptProblem with these bounds: two on the variables, and two on the constraints."""
        n, m = sides[0].size, sides[2].size
        at = [side.ctypes.data if side.size else None for side in sides]
        with _solves.one_more(alone=self.is_old):
            problem = self.CreateIpoptProblem(
                n, *at[:2], m, *at[2:], *entries, 0, *_ipopt.EVALUATIONS
            )
            if not problem:
                raise ExecutionError(f"Ipopt refuses {n} variables and {m} constraints.")
            try:
                self.SetIntermediateCallback(problem, _ipopt.AFTER_ITERATION)
                yield problem
            finally:
                self.FreeIpoptProblem(problem)


@functools.cache
def open_ipopt(chosen: str | None) -> Ipopt:
    """The library at a path, or the first that is found."""
    return Ipopt(SEARCH.open(chosen))
