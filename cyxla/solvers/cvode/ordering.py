"""Orders a sparse matrix so that its factors stay sparse, and lays it out for `sparse_lu.h`."""

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spilu

from cyxla.solvers._newton import count_factors
from cyxla.solvers.trees import c_ints

Indices: TypeAlias = NDArray[np.int64]


@dataclass(frozen=True)
class SparseLayout:
    """Compressed columns of the reordered matrix. Each table holds C ints."""

    is_iterative: bool
    count: int
    starts: bytes
    rows: bytes
    slots: bytes  #: the place of each entry that was given, and then of each on the diagonal
    row_order: bytes
    column_order: bytes
    fallback: "SparseLayout | None" = None  #: takes over once an iteration fails


class Ordering:
    """For a square matrix with these entries, and with a diagonal once its rows are in order."""

    def __init__(self, size: int, rows: Indices, columns: Indices, row_order: Indices | None):
        diagonal = np.arange(size)
        self.size, self.count = size, len(rows)
        self._row_order = diagonal if row_order is None else row_order
        self._rows = np.append(np.argsort(self._row_order)[rows], diagonal)
        self._columns = np.append(columns, diagonal)

    def _symmetric(self, ranks: Indices) -> Any:
        ends = ranks[self._rows], ranks[self._columns]
        half = sparse.csc_array((np.ones(len(self._rows)), ends), (self.size, self.size))
        return (half + half.T).tocsc()

    @functools.cached_property
    def _order(self) -> Indices:
        """By minimum degree, which SciPy has only inside its factorisations. Hubs come last."""
        graph = self._symmetric(np.arange(self.size))
        is_hub = np.diff(graph.indptr) > 10 * self.size**0.5
        if len(others := np.flatnonzero(~is_hub)):
            dominant = graph[others][:, others] + sparse.eye_array(len(others)) * 1e3 * self.size
            factors = spilu(
                dominant.tocsc(), 1, 1, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True}
            )
            others = others[np.argsort(factors.perm_c)]
        return np.append(others, np.flatnonzero(is_hub))

    def count_factors(self, most: float) -> tuple[float, float]:
        """The entries of one factor, and the multiplications for both, up to about `most`."""
        graph = self._symmetric(np.argsort(self._order))
        return count_factors(graph.indptr.astype(np.intc), graph.indices.astype(np.intc), most)

    def layout(self, *, is_iterative: bool) -> SparseLayout:
        """An incomplete factorisation is better in the user's own order."""
        order = np.arange(self.size) if is_iterative else self._order
        ranks = np.argsort(order)
        keys = ranks[self._columns] * self.size + ranks[self._rows]
        keys, slots = np.unique(keys, return_inverse=True)
        starts = np.searchsorted(keys, np.arange(self.size + 1) * self.size)
        columns = c_ints(starts), c_ints(keys % self.size), c_ints(slots)
        return SparseLayout(
            is_iterative, len(keys), *columns, c_ints(self._row_order[order]), c_ints(order)
        )
