"""What the pattern of a DAE's Jacobian tells: its algebraic variables, and its index."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from cyxla.errors import ArgumentError
from cyxla.solvers.cvode.ordering import Indices
from cyxla.solvers.trees import Layout


@dataclass(frozen=True)
class Structure:
    """As `IdaRun.describe` takes it."""

    is_differential: bytes
    own_slopes: bytes
    is_semi_explicit: bool  #: whether no rate is in two equations, and no equation has two


def _matrix(size: int, rows: Any, columns: Any, values: Any = 1.0) -> Any:
    ends = np.asarray(rows, np.intc), np.asarray(columns, np.intc)
    return sparse.csr_array((np.broadcast_to(values, len(rows)), ends), (size, size))


def _match(pattern: Any, state: Layout, residuals: Layout) -> Indices:
    """An equation for each variable, with as many rates as can be. That shows the index."""
    size, rows, columns = state.size, pattern.rows, pattern.cols
    is_rate = columns >= size
    whole = _matrix(size, rows, columns % size)
    if (loose := csgraph.maximum_bipartite_matching(whole) < 0).any():
        idle = csgraph.maximum_bipartite_matching(whole, perm_type="column") < 0
        raise ArgumentError(
            f"No equation is left to determine {state.element(int(loose.argmax()))}, and no "
            f"variable to satisfy {residuals.element(int(idle.argmax()))}. Correct the residual."
        )
    rates = _matrix(size, rows[is_rate], columns[is_rate] - size)
    # Whole numbers: a rate is worth more than all that keeping to the diagonal can gain.
    costs = (
        (whole > 0) * (size + 3.0)
        - rates * (size + 1.0)
        - (whole > 0).multiply(sparse.eye_array(size))
    )
    _, variables = csgraph.min_weight_full_bipartite_matching(sparse.csr_array(costs))
    is_by_rate = np.asarray(rates[np.arange(size), variables]).ravel() > 0
    if is_by_rate.sum() < csgraph.structural_rank(rates):
        is_plain = np.diff(rates.indptr) == 0
        row = int((is_plain & np.isin(variables, rates.indices)).argmax())
        raise ArgumentError(
            f"The equations have an index above 1: {residuals.element(row)} has no algebraic "
            f"variable left to determine, so it ties {state.element(variables[row])}, which has a "
            "rate. Differentiate that equation by time until an algebraic variable appears."
        )
    return np.argsort(variables)


def analyse(pattern: Any, state: Layout, residuals: Layout) -> tuple[Structure, Indices]:
    """For the Jacobian by the state and then the rates. Also the equation of each variable."""
    size, slopes = state.size, np.flatnonzero(pattern.cols >= state.size)
    if not len(slopes):
        raise ArgumentError(
            "residual(t, y, rate) does not use rate. Write y' = f(t, y) as rate - f(t, y)."
        )
    rows, columns = pattern.rows[slopes], pattern.cols[slopes] - size
    in_row, in_column = np.bincount(rows, minlength=size), np.bincount(columns, minlength=size)
    is_own, own = (in_row[rows] == 1) & (in_column[columns] == 1), np.full(size, -1, np.intc)
    own[columns[is_own]] = slopes[is_own]
    structure = Structure((in_column > 0).tobytes(), own.tobytes(), bool(is_own.all()))
    return structure, _match(pattern, state, residuals)
