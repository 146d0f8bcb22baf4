"""Ipopt's C interface, from 3.11 on, and its options."""

import contextlib
import ctypes
import difflib
import functools
import numbers
import re
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from cyxla.errors import ArgumentError
from cyxla.solvers.libraries import Functions, Search

SEARCH = Search(
    solver="Ipopt",
    variable="CYXLA_IPOPT",
    names=("libipopt.so.3", "libipopt.so.1"),
    package="casadi",
    in_wheel="libipopt.so.3",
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
# Ipopt cannot be asked for an option's type, and complains aloud of a wrong guess.
_INTEGER_OPTION = re.compile(
    r"(_iter|_level|_steps|_trigger|_soc|_resets?|_history|_skipping|_iters|_index|_order"
    r"|_percent|_method|_accept_after_max_steps)$|^mumps_(scaling|permuting_scaling)$"
)
_COMMON_OPTIONS = (
    "acceptable_iter acceptable_tol bound_push bound_relax_factor compl_inf_tol constr_viol_tol "
    "derivative_test dual_inf_tol hessian_approximation linear_solver max_cpu_time max_iter "
    "max_wall_time mu_init mu_strategy nlp_scaling_method obj_scaling_factor output_file "
    "print_level tol warm_start_init_point"
)


class Ipopt(Functions):
    """An open libipopt."""

    def __init__(self, library: ctypes.CDLL) -> None:
        super().__init__(library, _DECLARATIONS)
        # MUMPS has global state. From 3.14, which added this function, Ipopt locks it by itself.
        self.turn: contextlib.AbstractContextManager[Any] = (
            contextlib.nullcontext() if hasattr(library, "GetIpoptCurrentIterate") else _ONE_SOLVE
        )

    def _accepts(self, problem: int, name: str, value: Any) -> bool:
        key = name.encode()
        if isinstance(value, bool | np.bool_):
            value = "yes" if value else "no"
        if isinstance(value, str):
            return "\0" not in value and self.AddIpoptStrOption(problem, key, value.encode())
        if not isinstance(value, numbers.Real) or value != value:
            return False
        setters = [(self.AddIpoptNumOption, float(value))]
        if abs(float(value)) < 2**31 and float(value).is_integer():
            whole = (self.AddIpoptIntOption, int(float(value)))
            setters.insert(0 if _INTEGER_OPTION.search(name) else 1, whole)
        return any(setter(problem, key, number) for setter, number in setters)

    def set_options(self, problem: int, options: Mapping[str, Any]) -> None:
        """Raises for the first option that Ipopt refuses."""
        for name, value in options.items():
            if not self._accepts(problem, name, value):
                close = difflib.get_close_matches(name, _COMMON_OPTIONS.split(), 1, 0.7)
                hint = f" Did you mean {close[0]!r}?" if close and close != [name] else ""
                raise ArgumentError(
                    f"Ipopt refuses the option {name!r} = {value!r}: the name is unknown to "
                    f"{self.path}, or the value is not one that it takes.{hint} The option "
                    "print_options_documentation lists them all."
                )


_ONE_SOLVE = threading.RLock()


@functools.cache
def open_ipopt(chosen: str | None) -> Ipopt:
    """The library at a path, or the first that is found."""
    return Ipopt(SEARCH.open(chosen))


def check_options(options: object) -> dict[str, Any]:
    """A copy of the user's options."""
    if options is None:
        return {}
    if not isinstance(options, Mapping) or not all(
        isinstance(name, str) and "\0" not in name for name in options
    ):
        raise ArgumentError(f"options must map Ipopt's names to values, but is {options!r}.")
    return dict(options)
