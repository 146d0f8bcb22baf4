# cython: boundscheck=False, wraparound=False
"""One of fatrop's solvers, for one problem and one thread at a time."""

cimport cython
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

cdef extern from "ocp/fatrop.h" nogil:
    ctypedef struct cx_callbacks:
        pass

    ctypedef struct cx_fatrop_library:
        int (*set_option_double)(void *solver, const char *name, double value)
        int (*set_option_int)(void *solver, const char *name, int value)
        int (*set_option_bool)(void *solver, const char *name, int value)

    ctypedef struct cx_stage:
        pass

    ctypedef struct cx_tables:
        int n, m, jacobian_count, hessian_count, largest_block, stage_count
        const cx_stage *stages
        const int *places
        const int *rows
        const int *entries
        const double *lower
        const double *upper

    ctypedef struct cx_fatrop:
        const cx_fatrop_library *library
        const cx_callbacks *callbacks
        const cx_tables *tables
        void *solver

    bint cx_fatrop_start(cx_fatrop *self, bint prints)
    void cx_fatrop_end(cx_fatrop *self)
    int cx_fatrop_solve(
        cx_fatrop *self, double *x, double *duals, bint is_warm, void *data, int *iterations
    )


cdef void fill(void *functions, tuple addresses, size_t size) except *:
    cdef uintptr_t address
    cdef size_t index = 0
    if len(addresses) * sizeof(address) != size:
        raise ValueError("The number of functions is wrong.")
    for address in addresses:
        memcpy(<uintptr_t *>functions + index, &address, sizeof(address))
        index += 1


cdef const void *memory(bytes data) except NULL:
    return <const char *>data


@cython.final
cdef class Solver:
    """`library` and `callbacks` are addresses, in the order of their structs in fatrop.h."""

    cdef cx_fatrop native
    cdef cx_fatrop_library library
    cdef cx_callbacks callbacks
    cdef cx_tables tables
    cdef object borrowed

    def __cinit__(self, tuple library, tuple callbacks, tables, bint prints):
        cdef cx_tables *t = &self.tables
        fill(&self.library, library, sizeof(self.library))
        fill(&self.callbacks, callbacks, sizeof(self.callbacks))
        self.borrowed = tables
        t.n, t.m, t.jacobian_count, t.hessian_count, t.largest_block, t.stage_count = tables.counts
        t.stages = <const cx_stage *>memory(tables.stages)
        t.places, t.rows = <const int *>memory(tables.places), <const int *>memory(tables.rows)
        t.entries = <const int *>memory(tables.entries)
        t.lower = <const double *>memory(tables.lower)
        t.upper = <const double *>memory(tables.upper)
        self.native.library, self.native.callbacks = &self.library, &self.callbacks
        self.native.tables = t
        if not cx_fatrop_start(&self.native, prints):
            raise MemoryError("There is no memory for fatrop.")

    def __dealloc__(self):
        cx_fatrop_end(&self.native)

    def set_options(self, options):
        """Each value has the type that fatrop takes for its name."""
        cdef bytes name
        for name, value in options:
            if isinstance(value, bool):
                self.library.set_option_bool(self.native.solver, name, value)
            elif isinstance(value, int):
                self.library.set_option_int(self.native.solver, name, value)
            else:
                self.library.set_option_double(self.native.solver, name, value)

    def solve(self, double[::1] x, double[::1] duals, bint is_warm, uintptr_t data):
        """Returns the status and the iterations, and leaves the answer in `x` and `duals`."""
        cdef int status, iterations = 0
        if x.shape[0] != self.tables.n or duals.shape[0] != self.tables.m + self.tables.n:
            raise ValueError("The guess has the wrong size.")
        with nogil:
            status = cx_fatrop_solve(
                &self.native, &x[0], &duals[0], is_warm, <void *>data, &iterations
            )
        return status, iterations
