"""Where each stage lies in the whole problem, as `fatrop.h` takes it."""

from dataclasses import dataclass

import numpy as np

from cyxla.errors import ArgumentError
from cyxla.solvers.ipopt.model import CompiledModel
from cyxla.solvers.ocp.model import Stacked
from cyxla.solvers.trees import Vector, c_ints

_KINDS = 4  # of blocks: the dynamics, the equations, the inequalities and the Hessian


@dataclass(frozen=True)
class Tables:
    """The members of `cx_tables`: its counts, four tables of C ints, and two of doubles."""

    counts: tuple[int, ...]
    stages: bytes
    places: bytes
    rows: bytes
    entries: bytes
    lower: bytes
    upper: bytes


def tables_of(
    model: CompiledModel, variables: Stacked, constraints: Stacked, sides: list[Vector]
) -> Tables:
    """`sides` are the lower and upper bounds of the variables, and then of the constraints."""
    n, m = variables.size, constraints.size
    lower, upper = np.append(sides[2], sides[0]), np.append(sides[3], sides[1])
    states, controls = variables.split(np.arange(n))
    defects, path, final = constraints.split(np.arange(m))
    count, none = len(states), np.zeros(0, int)
    # By variable: its stage and its row in the stage's blocks. By row: its block and its column.
    stage_of, height_of = np.full((2, n), -1)
    block_of, column_of = np.full((2, m + n), -1)
    stages, places, rows = np.zeros((count, 12), int), list[int](), list[int]()
    for k, (u, dynamics, own) in enumerate(
        zip([*controls, none], [*defects, none], [*path, *final], strict=True)
    ):
        free = np.append(u, states[k] if k else none)
        stage_of[free], height_of[free] = k, np.arange(len(free))
        bounded = np.append(own, m + free)
        bounded = bounded[np.isfinite(lower[bounded]) | np.isfinite(upper[bounded])]
        is_equation = lower[bounded] == upper[bounded]
        if is_equation.sum() > len(free):
            raise ArgumentError(
                f"Stage {k} has {is_equation.sum()} equations, but only {len(free)} variables. "
                "Remove those that follow from the others."
            )
        stages[k, :4] = len(u), len(free) - len(u), len(places), len(rows)
        places += free.tolist()
        for kind, chosen in enumerate([dynamics, bounded[is_equation], bounded[~is_equation]]):
            block_of[chosen], column_of[chosen] = _KINDS * k + kind, np.arange(len(chosen))
            rows += chosen.tolist()
            stages[k, 4 + kind] = len(rows)
    heights = stages[:, 0] + stages[:, 1]

    # A bounded variable is a row of its own, whose derivative is one.
    row, variable = np.append(model.entries("jacobian"), [m + np.arange(n), np.arange(n)], axis=1)
    source = np.append(np.arange(model.count("jacobian")), np.full(n, -1))
    is_own = (block_of[row] >= 0) & (block_of[row] // _KINDS == stage_of[variable])
    place = column_of[row] * heights[stage_of[variable]] + height_of[variable]
    found = [np.array([block_of[row], place, source])[:, is_own]]
    for first, second in model.entries("hessian"), model.entries("hessian")[::-1]:
        place = height_of[first] * heights[stage_of[first]] + height_of[second]
        is_own = (stage_of[first] >= 0) & (stage_of[second] >= 0)
        found.append(
            np.array([_KINDS * stage_of[first] + 3, place, np.arange(len(first))])[:, is_own]
        )
    entries = np.unique(np.hstack(found), axis=1)
    blocks = _KINDS * np.arange(count)[:, None] + np.arange(_KINDS + 1)
    stages[:, 7:] = np.searchsorted(entries[0], blocks)
    largest = int(heights.max() * max(heights.max(), np.diff(stages[:, 3:7]).max()))
    counts = n, m, model.count("jacobian"), model.count("hessian"), largest, count
    tables = map(c_ints, (stages, places, rows, entries[1:].T))
    return Tables(counts, *tables, lower.tobytes(), upper.tobytes())  # type: ignore[call-arg]
