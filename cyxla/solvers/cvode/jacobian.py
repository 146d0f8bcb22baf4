"""The matrix of Newton's method: its form, and the program that fills it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from cyxla.errors import ArgumentError
from cyxla.executable import Executable
from cyxla.options import check_choice
from cyxla.solvers.cvode.ordering import Indices, Ordering, SparseLayout
from cyxla.solvers.programs import build, caching, structure_of
from cyxla.sparse import SparseDerivative, sparse_jacobian

Bandwidths: TypeAlias = tuple[int, int]  # below and above the diagonal
EXACT = ("auto", "dense", "banded", "sparse", "krylov")
CHOICES = (*EXACT, "numeric", "none")
_MOST_ELEMENTS = 2**31 - 1  # SUNDIALS may be built to count them in 32 bits
#: A matrix with at most this many elements in each column is not worth ordering.
_SHORT = 24
#: What an entry costs in a sparse factor, with its index, beside one in a band.
_INDEXING = 2
#: Iterating pays once a factorisation takes this many multiplications for each entry, and in all.
_KRYLOV_SHARE, _KRYLOV_WORK = 300, 3e6
#: Beyond this many, there is no factorisation to turn to if the iteration fails.
_MOST_WORK = 1e11


@dataclass(frozen=True)
class Jacobian:
    """Without an executable, CVODE takes difference quotients."""

    elements: int  # that are stored
    bandwidths: Bandwidths | None = None  # if it is a band
    executable: Executable | None = None
    entries: bytes = b""
    sparse: SparseLayout | None = None

    @property
    def form(self) -> str:
        """One of the `CHOICES`."""
        if self.sparse is not None:
            return "krylov" if self.sparse.is_iterative else "sparse"
        return "banded" if self.bandwidths else "dense" if self.executable else "numeric"


def check(choice: object, choices: Sequence[str]) -> None:
    """Raises unless it is a name or a pair of bandwidths."""
    if isinstance(choice, str):
        check_choice("jacobian", choice, choices)
    elif not (
        isinstance(choice, tuple | list)
        and len(choice) == 2
        and all(isinstance(width, int | np.integer) and width >= 0 for width in choice)
    ):
        raise ArgumentError(
            f"jacobian={choice!r} is unknown. Pass the bandwidths (lower, upper), or one of: "
            f"{', '.join(choices)}."
        )


def _elements(size: int, height: int) -> int:
    if size * height > _MOST_ELEMENTS:
        raise ArgumentError(
            f"Newton's matrix for {size:,} equations would take {size * height / 2**27:,.0f} GiB, "
            'which is too much. Pass jacobian="auto", which takes a sparse form where one serves; '
            'or jacobian="none", for an ODE that is not stiff.'
        )
    return size * height


def pattern_of(
    function: Callable[..., Any], examples: list[Any], options: Mapping[str, Any]
) -> SparseDerivative:
    """The derivative of `function(t, y, *params)` by y, which it takes first."""
    start, state, *params = examples
    return sparse_jacobian(
        lambda y, t, *rest: function(t, y, *rest), state, start, *params, **caching(options)
    )


def by_differences(size: int) -> Jacobian:
    """For CVODE's own dense matrix."""
    return Jacobian(_elements(size, size))


def _sparse(choice: object, ordering: Ordering, height: int, work: float) -> SparseLayout | None:
    """None if the dense or banded form, with this height and work for each column, is faster."""
    size = ordering.size
    if choice != "auto":
        return ordering.layout(is_iterative=choice == "krylov")
    if height <= _SHORT or ordering.count > size * height / 3:
        return None
    entries, sparse_work = ordering.count_factors(_MOST_WORK)
    pays = _KRYLOV_SHARE * ordering.count, _KRYLOV_WORK, 10 * ordering.count**2 / size
    if min(sparse_work, work * size) > max(pays):
        direct = ordering.layout(is_iterative=False) if sparse_work <= _MOST_WORK else None
        return replace(ordering.layout(is_iterative=True), fallback=direct)
    solves = 10  # for each factorisation
    cost = _INDEXING * (sparse_work + solves * 2 * entries)
    return ordering.layout(is_iterative=False) if cost < (work + solves * height) * size else None


def plan(
    choice: str | Bandwidths,
    pattern: SparseDerivative,
    examples: list[Any],
    options: Mapping[str, Any],
    row_order: Indices | None = None,
) -> Jacobian:
    """Compiles a pattern's values. For a DAE, `row_order` puts an entry on each diagonal place."""
    size = pattern.shape[0]
    rows, columns = np.asarray(pattern.rows, np.int64), np.asarray(pattern.cols, np.int64) % size
    lower, upper = (int(np.max(d, initial=0)) for d in (rows - columns, columns - rows))
    if not isinstance(choice, str) and (choice[0] < lower or choice[1] < upper):
        raise ArgumentError(
            f"jacobian={choice!r} leaves entries out: the bandwidths are {(lower, upper)}. Pass "
            'jacobian="banded" to use those.'
        )
    # Pivoting fills as many diagonals above the band as the band has below the main one.
    band = 2 * lower + upper + 1
    banded = 2 * band <= size if choice == "auto" else choice != "dense"
    height, work = (band, lower * (lower + upper)) if banded else (size, size**2 / 3)
    sparse = None
    if choice in ("auto", "sparse", "krylov"):
        sparse = _sparse(choice, Ordering(size, rows, columns, row_order), height, work)
    elements = sparse.count if sparse else _elements(size, height)
    executable = build("jacobian", lambda t, y, *rest: pattern(y, t, *rest), examples, options)
    bandwidths = (lower, upper) if banded and not sparse else None
    return Jacobian(elements, bandwidths, executable, structure_of(pattern), sparse)
