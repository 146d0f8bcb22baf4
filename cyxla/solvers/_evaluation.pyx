"""What the solvers' callbacks share: evaluating a program, and knowing when to stop."""

import threading

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport INT64_MAX, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from cyxla cimport capi
from cyxla._clocks cimport coarse_nanoseconds
from cyxla._runtime cimport cyxla_check, cyxla_executable_of

from cyxla.errors import ExecutionError

cdef int64_t POLL_NANOSECONDS = 100_000_000


@cython.final
cdef class Watch:
    """Holds what stopped one solve first, be it a program's failure or Ctrl-C."""

    def __cinit__(self):
        self.next_poll = INT64_MAX
        if threading.current_thread() is threading.main_thread():  # no other sees signals
            self.next_poll = coarse_nanoseconds() + POLL_NANOSECONDS

    def conclude(self, result):
        """Returns the solve's result; or raises the exception, which then holds it."""
        if not self.stopped:
            return result
        error = self.interruption
        if error is None:
            error = ExecutionError(self.failure.decode(errors="replace"))
        vars(error)["result"] = result
        raise error

    # Python ends a daemon thread that asks for the GIL too late, which inside Ipopt is an abort.
    cdef void fail(self, const char *name) noexcept nogil:
        if not self.stopped:
            self.stopped = True
            snprintf(
                self.failure, sizeof(self.failure), "The %s failed: %s", name,
                capi.cyxla_last_error(),
            )

    # Cython takes the GIL on every exit of a function with Python variables, so this stands apart.
    cdef void poll(self) noexcept with gil:
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            self.interruption, self.stopped = error, True
        self.next_poll = coarse_nanoseconds() + POLL_NANOSECONDS

    cdef bint must_stop(self) noexcept nogil:
        if not self.stopped and coarse_nanoseconds() >= self.next_poll:
            self.poll()
        return self.stopped


cdef inline bint copy_finite(double *out, const double *values, size_t size) noexcept nogil:
    # Adding one to an exponent of all ones carries into the sign. Unlike isfinite, it vectorizes.
    cdef uint64_t bits, carries = 0, one = <uint64_t>1 << 52
    cdef size_t index
    for index in range(size):
        memcpy(&bits, values + index, sizeof(bits))
        memcpy(out + index, &bits, sizeof(bits))
        carries |= (bits & (one * 0x7ff)) + one
    return not carries >> 63


@cython.final
cdef class Evaluator:
    """A program with one float64 result, for one solve. Its last inputs are the parameters.

    A callback writes the others to `inputs`, the context's own arrays: solvers keep moving their
    vectors, and a copy costs less than binding the program to new addresses.
    """

    def __cinit__(self, str name, executable, list parameters):
        cdef capi.cyxla_executable *native = cyxla_executable_of(executable)
        cdef size_t index, count = capi.cyxla_input_count(native)
        cdef bytes data
        self.executable, self.name = executable, name.encode()
        self.c_name = self.name
        cyxla_check(capi.cyxla_context_create(native, &self.context))
        self.inputs = <void **>calloc(count, sizeof(void *))
        if self.inputs == NULL:
            raise MemoryError
        for index in range(count):
            self.inputs[index] = capi.cyxla_context_input(self.context, index)
        for index, data in enumerate(parameters, count - len(parameters)):
            if <size_t>len(data) != capi.cyxla_input(native, index).bytes:
                raise ValueError(f"Input {index} of the {name} has the wrong size.")
            memcpy(self.inputs[index], <const char *>data, len(data))
        self.result = <double *>capi.cyxla_context_output(self.context, 0)
        self.size = capi.cyxla_output(native, 0).bytes // sizeof(double)

    def __dealloc__(self):
        free(self.inputs)
        with nogil:
            capi.cyxla_context_destroy(self.context)

    cdef Outcome evaluate(self, double *out) noexcept nogil:
        """Runs the program. With a NULL `out` the result stays in `result`, unexamined."""
        self.calls += 1
        if capi.cyxla_execute(self.context, <const void **>self.inputs, <void **>&self.result):
            return FAILED
        if out == NULL or copy_finite(out, self.result, self.size):
            return FINITE
        self.not_finite += 1
        return NOT_FINITE
