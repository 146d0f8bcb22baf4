cimport cython
from libc.stdint cimport int64_t

from cyxla.capi cimport cyxla_context


cdef enum Outcome:
    FINITE, NOT_FINITE, FAILED


@cython.final
cdef class Watch:
    cdef object interruption
    cdef char failure[4096]
    cdef readonly bint stopped
    cdef int64_t next_poll

    cdef void fail(self, const char *name) noexcept nogil
    cdef void poll(self) noexcept with gil
    cdef bint must_stop(self) noexcept nogil


@cython.final
cdef class Evaluator:
    cdef object executable
    cdef cyxla_context *context
    cdef void **inputs
    cdef double *result
    cdef size_t size
    cdef bytes name
    cdef const char *c_name
    cdef readonly size_t calls, not_finite

    cdef Outcome evaluate(self, double *out) noexcept nogil
