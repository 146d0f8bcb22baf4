# cython: boundscheck=False, wraparound=False
"""The matrix of Newton's method for one solve, in any of its forms."""

cimport cython
from libc.math cimport isfinite
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from dataclasses import replace

import numpy as np


@cython.final
cdef class NewtonMatrix:
    """`plan` is a `Jacobian`. The columns of `slopes` from `n` on belong to the rates."""

    def __cinit__(self, Sundials api not None, int n, plan, Evaluator slopes not None):
        self.api, self.n, self.plan, self.slopes = api, n, plan, slopes
        self.indices, self.elements = ints(plan.entries), plan.elements
        self.form = <Form><int>("dense", "banded", "sparse", "krylov").index(plan.form)
        self.values = <double *>calloc(self.elements + 3 * <size_t>n, sizeof(double))
        self.columns = <double **>calloc(n, sizeof(double *))
        self.pivots = calloc(n, sizeof(long long))
        cdef bint is_made = self.values != NULL and self.columns != NULL and self.pivots != NULL
        cdef long column, height = n
        self.weights, self.column_step = self.values + self.elements, n
        if self.form == BANDED:
            self.lower, self.upper = plan.bandwidths
            self.first_entry = self.stored = min(self.lower + self.upper, n - 1)
            height = self.stored + self.lower + 1
            self.column_step = height - 1
        if self.form in (SPARSE, KRYLOV):
            layout = plan.sparse
            self.slots = ints(layout.slots)
            self.row_order, self.column_order = ints(layout.row_order), ints(layout.column_order)
            self.sparse.n, self.sparse.values = n, self.values
            self.sparse.starts, self.sparse.rows = ints(layout.starts), ints(layout.rows)
            if self.form == SPARSE:
                is_made &= native.cx_lu_start(&self.lu, n)
            else:
                is_made &= native.cx_krylov_start(&self.krylov, &self.sparse)
            if layout.fallback is not None:
                self.fallback = NewtonMatrix(api, n, replace(plan, sparse=layout.fallback), slopes)
        elif is_made:
            for column in range(n):
                self.columns[column] = self.values + column * height
        if not is_made:
            raise MemoryError(f"{api.name} has no memory for the matrices of {n} equations.")

    def __dealloc__(self):
        free(self.values)
        free(self.columns)
        free(self.pivots)
        native.cx_lu_end(&self.lu)
        native.cx_krylov_end(&self.krylov)

    cdef inline double *entry(self, size_t index, int row, int column) noexcept nogil:
        """`index` counts the slopes, and then the diagonal."""
        if self.slots != NULL:
            return self.values + self.slots[index]
        return self.values + self.first_entry + row + column * self.column_step

    cdef int factor(
        self, double of_state, double of_rate, double of_identity, const char *is_differential
    ) noexcept nogil:
        """Of a sum of the last slopes, without those by the states that are flagged.

        It returns 0; or 1 if that is singular, and -1 if there is no memory.
        """
        cdef const double *slopes = self.slopes.result
        cdef size_t index, count = self.slopes.size
        cdef int column, n = self.n
        cdef double weight
        if self.has_fallen_back:
            return self.fallback.factor(of_state, of_rate, of_identity, is_differential)
        self.of_state, self.of_rate, self.of_identity = of_state, of_rate, of_identity
        self.is_differential = is_differential
        memset(self.values, 0, self.elements * sizeof(double))
        # The matrix only steers Newton's method, which can do without an infinite slope such as
        # that of sqrt(y) at 0, where no shorter step would help.
        for index in range(count):
            column, weight = self.indices[count + index], of_state
            if column >= n:
                column, weight = column - n, of_rate
            elif is_differential != NULL and is_differential[column]:
                continue
            if isfinite(slopes[index]):
                self.entry(index, self.indices[index], column)[0] += weight * slopes[index]
        for column in range(n if of_identity else 0):
            self.entry(count + column, column, column)[0] += of_identity
        if self.form == SPARSE:
            return native.cx_lu_factor(&self.lu, &self.sparse)
        if self.form == KRYLOV:
            return native.cx_krylov_factor(&self.krylov, &self.sparse) and self.fall_back()
        if self.form == DENSE:
            return self.api.denseGETRF(self.columns, n, n, self.pivots) != 0
        return self.api.bandGBTRF(
            self.columns, n, self.upper, self.lower, self.stored, self.pivots
        ) != 0

    cdef int fall_back(self) noexcept nogil:
        if self.fallback is None:
            return 1
        self.has_fallen_back = True
        return self.factor(self.of_state, self.of_rate, self.of_identity, self.is_differential)

    cdef int solve(self, const double *b, double *x) noexcept nogil:
        """Returns 1 if an iteration does not converge."""
        cdef int index, n = self.n
        if self.has_fallen_back:
            return self.fallback.solve(b, x)
        if self.slots == NULL:
            if x != b:
                memcpy(x, b, n * sizeof(double))
            if self.form == DENSE:
                self.api.denseGETRS(self.columns, n, self.pivots, x)
            else:
                self.api.bandGBTRS(self.columns, n, self.stored, self.lower, self.pivots, x)
            return 0
        cdef double *given = self.weights + n
        cdef double *found = given + n
        for index in range(n):
            given[index] = b[self.row_order[index]]
        if self.form == SPARSE:
            native.cx_lu_solve(&self.lu, n, given, found)
        elif not native.cx_krylov_solve(&self.krylov, &self.sparse, self.weights, given, found):
            return self.fall_back() or self.solve(b, x)
        for index in range(n):
            x[self.column_order[index]] = found[index]
        return 0


cdef const int *ints(bytes data) except NULL:
    return <const int *><const char *>data


def count_factors(const int[::1] starts, const int[::1] rows, double most):
    """The entries below the diagonal of a symmetric pattern's factor, and its multiplications.

    It stops counting once those are more than `most`.
    """
    cdef int column, at, row, n = starts.shape[0] - 1
    cdef int[:, ::1] table = np.zeros((3, n), np.intc)
    cdef int[::1] parents = table[0], marks = table[1], heights = table[2]
    cdef double entries = 0, work = 0
    for column in range(n):
        parents[column], marks[column] = -1, column
        for at in range(starts[column], starts[column + 1]):
            row = rows[at]
            while row < column and marks[row] != column:  # up the elimination tree
                if parents[row] < 0:
                    parents[row] = column
                entries, work = entries + 1, work + 2 * heights[row] + 1
                marks[row], heights[row] = column, heights[row] + 1
                row = parents[row]
        if work > most:
            break
    return entries, work
