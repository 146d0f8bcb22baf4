"""`ocp.Problem.export`."""

from pathlib import Path
from typing import Any

import numpy as np

from cyxla.solvers.exports.writer import Writer, setting_options, table, template
from cyxla.solvers.ocp.fatrop import Options
from cyxla.solvers.ocp.model import Stacked
from cyxla.solvers.ocp.tables import Tables
from cyxla.solvers.trees import Vector

_MANUAL = """\
/* Forgets the last plan, so that the next solve starts cold. */
void $_reset($_solver *solver);

/* Plans from a state, starting from the last successful plan one stage later. `states` gets
 * HORIZON + 1 rows and `controls` HORIZON, each in pytree order. Both may be NULL, as may the
 * report, and a parameter for its default. Returns 0 on success. */
"""
_SETTERS = {bool: "bool", int: "int", float: "double"}


def with_fatrop(tables: Tables, cold: Options, warm: Options) -> list[str]:
    """The source that calls fatrop."""

    def calls(options: Options) -> Any:
        return [(f"fatrop_ocp_c_set_option_{_SETTERS[type(x)]}", name, x) for name, x in options]

    def joined(numbers: Any) -> str:
        return ", ".join(map(str, numbers))

    stages = "".join(
        f"  {{{joined(row[:3])}, {{{joined(row[3:7])}}}, {{{joined(row[7:])}}}}},\n"
        for row in np.frombuffer(tables.stages, np.intc).reshape(-1, 12)
    )
    names = "places", "rows", "entries"
    return [
        template("../ocp/fatrop.h"),
        f"#define CX_PRINTS {int(dict(cold)[b'print_level'] > 0)}",
        f"static const cx_stage cx_all_stages[] = {{\n{stages}}};",
        *(table(f"cx_all_{x}", np.frombuffer(getattr(tables, x), np.intc)) for x in names),
        f"static const cx_tables cx_all_tables = {{\n  {joined(tables.counts)},\n"
        "  cx_all_stages, cx_all_places, cx_all_rows, cx_all_entries, cx_lower, cx_upper,\n};",
        template("with_fatrop.h"),
        setting_options(calls(cold), calls(warm), is_checked=False),
    ]


def export(
    writer: Writer,
    backend: list[str],
    stacks: tuple[Stacked, Stacked],
    first_control: Vector,
    tolerance: float,
) -> tuple[Path, Path]:
    """`stacks` are the variables and the constraints. Returns the two paths."""
    (state, _), (control, stages) = stacks[0].parts
    sizes = {"HORIZON": len(stages), "STATE_SIZE": state.size, "CONTROL_SIZE": control.size}
    ends = ["const double *state"], ["double *states", "double *controls"]
    solve = [
        writer.prototype(*ends, " {"),
        *writer.taking_parameters(),
        "  return cx_plan(solver, state, states, controls, report);\n}",
    ]
    public = "".join(f"#define {writer.prefix.upper()}_{name} {x}\n" for name, x in sizes.items())
    declared = f"{public}\n{_MANUAL.replace('$', writer.prefix)}{writer.prototype(*ends, ';')}"
    macros = {"PATH_SIZE": stacks[1].parts[1][0].size, "FEASIBLE": tolerance, "IS_RELATIVE": 1}
    front = [table("cx_first_control", first_control), template("control.h"), "\n".join(solve)]
    return writer.write(sizes | macros, backend, front, declared)
