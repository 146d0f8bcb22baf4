"""`ipopt.Problem.export`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cyxla.solvers.exports.writer import Writer, setting_options, template
from cyxla.solvers.ipopt.library import Ipopt
from cyxla.solvers.ipopt.model import CompiledModel
from cyxla.solvers.ipopt.options import DEFAULTS, WARM
from cyxla.solvers.ipopt.tolerances import Tolerances
from cyxla.solvers.programs import Params
from cyxla.solvers.trees import Vector

_MANUAL = """\
/* Minimises from x, which holds the variables in pytree order and gets the last iterate. $_start is
 * the problem's own start. A parameter may be NULL for its default, and the report may be NULL.
 * Returns 0 on success. Link with -lipopt -lm. */
"""


def with_ipopt(api: Ipopt, options: Mapping[str, Any]) -> list[str]:
    """The source that calls Ipopt. It never solves twice, so it relaxes no bound."""
    exact = DEFAULTS | {"bound_relax_factor": 0.0}
    cold, warm = (api.check(exact | extra | dict(options)) for extra in ({}, WARM))
    return [template("with_ipopt.h"), setting_options(cold, warm, is_checked=True)]


def export(
    path: str | os.PathLike[str],
    api: Ipopt,
    model: CompiledModel,
    params: Params,
    sides: list[Vector],
    start: Vector,
    options: Mapping[str, Any],
) -> tuple[Path, Path]:
    """Returns the paths of the source and the header."""
    writer = Writer(path, model, [params], sides, start)
    solve = [
        writer.prototype(["double *x"], [], " {"),
        *writer.taking_parameters(),
        "  memcpy(solver->model.x, x, sizeof solver->model.x);",
        "  int failed = cx_solve(solver, 0, report);",
        "  memcpy(x, solver->model.x, sizeof solver->model.x);",
        "  return failed;\n}",
    ]
    macros = {"FEASIBLE": Tolerances.of(options).acceptable().constr_viol_tol, "IS_RELATIVE": 0}
    declared = _MANUAL.replace("$", writer.prefix) + writer.prototype(["double *x"], [], ";")
    return writer.write(macros, with_ipopt(api, options), ["\n".join(solve)], declared)
