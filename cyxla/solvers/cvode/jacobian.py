"""The matrix of Newton's method: its form, and the program that fills it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cyxla.errors import ArgumentError
from cyxla.executable import Executable
from cyxla.options import check_choice
from cyxla.solvers.programs import build
from cyxla.sparse import sparse_jacobian

Bandwidths: TypeAlias = tuple[int, int]  # below and above the diagonal
CHOICES = ("auto", "dense", "banded", "numeric", "none")


@dataclass(frozen=True)
class Jacobian:
    """Without an executable, CVODE takes difference quotients."""

    bandwidths: Bandwidths | None = None  # None for a dense matrix
    executable: Executable | None = None
    entries: tuple[NDArray[np.int64], ...] = ()  # the rows, and the columns


def check(choice: object) -> None:
    """Raises unless it is a name or a pair of bandwidths."""
    if isinstance(choice, str):
        check_choice("jacobian", choice, CHOICES)
    elif not (
        isinstance(choice, tuple | list)
        and len(choice) == 2
        and all(isinstance(width, int | np.integer) and width >= 0 for width in choice)
    ):
        raise ArgumentError(
            f"jacobian={choice!r} is unknown. Pass the bandwidths (lower, upper), or one of: "
            f"{', '.join(CHOICES)}."
        )


def plan(
    choice: str | Bandwidths,
    rhs: Callable[..., Any],
    examples: list[Any],
    options: Mapping[str, Any],
) -> Jacobian | None:
    """Compiles the derivative of `rhs(t, y, *params)` by y. None means functional iteration."""
    if choice in ("none", "numeric"):
        return None if choice == "none" else Jacobian()
    start, state, *params = examples
    pattern = sparse_jacobian(lambda y, t, *rest: rhs(t, y, *rest), state, start, *params)
    rows, columns = (np.asarray(indices, np.int64) for indices in (pattern.rows, pattern.cols))
    lower, upper = (int(np.max(d, initial=0)) for d in (rows - columns, columns - rows))
    if not isinstance(choice, str) and (choice[0] < lower or choice[1] < upper):
        raise ArgumentError(
            f"jacobian={choice!r} leaves entries out: the bandwidths are {(lower, upper)}. Pass "
            'jacobian="banded" to use those.'
        )
    # Pivoting fills as many diagonals above the band as the band has below the main one.
    banded = 2 * (2 * lower + upper + 1) <= state.size if choice == "auto" else choice != "dense"
    executable = build("jacobian", lambda t, y, *rest: pattern(y, t, *rest), examples, options)
    return Jacobian((lower, upper) if banded else None, executable, (rows, columns))
