cimport cython

from cyxla.solvers._evaluation cimport Evaluator
from cyxla.solvers._sundials cimport Sundials
from cyxla.solvers.cvode cimport native


cdef enum Form:
    DENSE, BANDED, SPARSE, KRYLOV


@cython.final
cdef class NewtonMatrix:
    cdef Sundials api
    cdef readonly Evaluator slopes
    cdef object plan  # what the next pointers point into
    cdef const int *indices  # of the slopes: their rows, and then their columns
    cdef const int *slots
    cdef const int *row_order
    cdef const int *column_order
    cdef Form form
    cdef NewtonMatrix fallback
    cdef bint has_fallen_back
    cdef double of_state, of_rate, of_identity  # as it was last factored
    cdef const char *is_differential
    cdef int n
    cdef long lower, upper, stored, first_entry, column_step
    cdef size_t elements
    cdef double *values
    cdef double *weights  # of the unknowns, for an iterative solve
    cdef double **columns
    cdef void *pivots
    cdef native.cx_columns sparse
    cdef native.cx_lu lu
    cdef native.cx_krylov krylov

    cdef double *entry(self, size_t index, int row, int column) noexcept nogil
    cdef int factor(
        self, double of_state, double of_rate, double of_identity, const char *is_differential
    ) noexcept nogil
    cdef int fall_back(self) noexcept nogil
    cdef int solve(self, const double *b, double *x) noexcept nogil
