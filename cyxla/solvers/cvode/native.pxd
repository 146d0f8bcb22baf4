# The C headers of this folder, which the integrators' modules compile.

from libc.stdint cimport int32_t


cdef extern from "cvode/segments.h" nogil:
    const char *CX_OPCODE_NAMES

    ctypedef struct cx_node:
        pass

    ctypedef struct cx_search:
        pass

    ctypedef struct cx_segments:
        double last, direction
        const double *given
        size_t given_count
        cx_search search
        double begin, end, earliest, latest

    bint cx_search_start(
        cx_search *search, const cx_node *nodes, int32_t size, const int32_t *tables,
        const double *inputs, double first, double last,
    )
    double cx_search_next(cx_search *search)
    void cx_search_end(cx_search *search)
    bint cx_precedes(const cx_segments *segments, double a, double b)
    void cx_segments_start(cx_segments *segments)
    bint cx_segments_next(cx_segments *segments)


cdef extern from "cvode/floors.h" nogil:
    bint cx_clip(const double *floors, size_t size, double *state)
    void cx_hold(
        const double *floors, size_t size, size_t blocks, const double *state, double direction,
        double *rates,
    )
    void cx_continue(
        const double *floors, int size, const double *state, size_t count, const int *indices,
        const double *slopes, double *rates,
    )
    double cx_height(const double *floors, size_t size, const double *state)


cdef extern from "cvode/krylov.h" nogil:
    enum:
        CX_SINGULAR

    ctypedef struct cx_columns:
        int n
        const int *starts
        const int *rows
        const double *values

    ctypedef struct cx_lu:
        pass

    ctypedef struct cx_krylov:
        pass

    bint cx_lu_start(cx_lu *lu, size_t n)
    void cx_lu_end(cx_lu *lu)
    int cx_lu_factor(cx_lu *lu, const cx_columns *a)
    void cx_lu_solve(const cx_lu *lu, int n, const double *b, double *x)
    bint cx_krylov_start(cx_krylov *k, const cx_columns *a)
    void cx_krylov_end(cx_krylov *k)
    int cx_krylov_factor(cx_krylov *k, const cx_columns *a)
    bint cx_krylov_solve(
        const cx_krylov *k, const cx_columns *a, const double *weights, const double *b, double *x
    )


cdef extern from "cvode/vectors.h" nogil:
    const char *CX_VECTOR_NAMES

    void cx_speed_up(void *vector, const void *functions)
