"""Ipopt's options: cyxla's defaults, and giving each to the setter of its type."""

import difflib
import numbers
import os
import re
from collections.abc import Mapping
from typing import Any

from cyxla.arguments import refuse_masked
from cyxla.errors import ArgumentError
from cyxla.solvers.libraries import Functions

# Ipopt relaxes the bounds a little, and from 3.14 on would leave its answer outside them.
DEFAULTS = {"print_level": 0, "sb": "yes", "honor_original_bounds": "yes"}
# Ipopt's own pushes and first barrier would move a warm start far from where it is.
WARM = {
    "warm_start_init_point": "yes",
    "warm_start_bound_push": 1e-9,
    "warm_start_slack_bound_push": 1e-9,
    "warm_start_mult_bound_push": 1e-9,
    "mu_init": 1e-6,
}
# Ipopt cannot be asked for an option's type, and complains aloud of a wrong guess.
_INTEGER_OPTION = re.compile(
    r"(_iters?|_iter_max|_levels?|_steps|_trigger|max_soc|_resets?|_history|_skipping|_index|_order"
    r"|_percent|_method|_variables|(block|file|coarse)_size|_amalgamation|_flag|_.page|_maxstore"
    r"|_nemin|_msglvl|_row_fill|_corrections|_communicator)$|^mumps_(permuting_)?scaling$"
)
_COMMON_OPTIONS = (
    "acceptable_iter acceptable_tol bound_push bound_relax_factor compl_inf_tol constr_viol_tol "
    "derivative_test dual_inf_tol hessian_approximation linear_solver max_cpu_time max_iter "
    "max_wall_time mu_init mu_strategy nlp_scaling_method obj_scaling_factor output_file "
    "print_level tol warm_start_init_point"
)


def check_options(options: object) -> dict[str, Any]:
    """A copy of the user's options."""
    if options is None:
        return {}
    if not isinstance(options, Mapping) or not all(
        isinstance(name, str) and name.isprintable() for name in options
    ):
        raise ArgumentError(f"options must map the solver's names to values, but is {options!r}.")
    return dict(options)


def wants_hessian(options: Mapping[str, Any]) -> bool:
    """Whether Ipopt will ask for the exact one."""
    return str(options.get("hessian_approximation")).lower() != "limited-memory"


def _candidates(api: Functions, name: str, value: Any) -> list[tuple[str, Any]]:
    """The setters that may take a value, each with the value in its type."""
    refuse_masked(f"The option {name!r}", value)
    value = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(value, bool):
        value = "yes" if value else "no"
    if isinstance(value, str | os.PathLike):
        text = os.fsencode(value)
        is_fatal = text.lower() == b"equilibration-based" and api.exits_to_equilibrate()
        return [] if is_fatal or b"\0" in text else [("AddIpoptStrOption", text)]
    if not isinstance(value, numbers.Real) or value != value:
        return []
    setters: list[tuple[str, Any]] = [("AddIpoptNumOption", number := float(value))]
    if abs(number) < 2**31 and number.is_integer():
        setters.insert(0 if _INTEGER_OPTION.search(name) else 1, ("AddIpoptIntOption", int(number)))
    return setters


def set_options(
    api: Functions, problem: int, options: Mapping[str, Any]
) -> list[tuple[str, bytes, Any]]:
    """Gives the calls that it made. It raises for the first option that Ipopt refuses."""
    calls = []
    for name, value in options.items():
        for setter, typed in _candidates(api, name, value):
            if getattr(api, setter)(problem, name.encode(), typed):
                calls.append((setter, name.encode(), typed))
                break
        else:
            close = difflib.get_close_matches(name, _COMMON_OPTIONS.split(), 1, 0.7)
            hint = f" Did you mean {close[0]!r}?" if close and close != [name] else ""
            raise ArgumentError(
                f"Ipopt refuses the option {name!r} = {value!r}: the name is unknown to "
                f"{api.path}, or the value is not one that it takes.{hint} The option "
                "print_options_documentation lists them all."
            )
    return calls
