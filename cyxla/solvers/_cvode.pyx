# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""CVODE's callbacks, and the loop over the output times."""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int64_t, uintptr_t
from libc.stdio cimport snprintf
from libc.string cimport memcpy

from cyxla.solvers._evaluation cimport FAILED, FINITE, Evaluator, Outcome, Watch

ctypedef double *(*get_data)(void *owner) noexcept nogil
ctypedef int (*advance_to)(void *memory, double to, void *y, double *at, int task) noexcept nogil

cdef enum:
    CV_NORMAL = 1
    RECOVERABLE = 1
    FATAL = -1


@cython.final
cdef class Callbacks:
    """The user data of one solve."""

    cdef Watch watch
    cdef Evaluator rhs, jacobian
    cdef get_data vector_data, matrix_data
    cdef const int64_t[::1] offsets
    cdef char text[512]

    def __cinit__(self, Watch watch not None, Evaluator rhs not None, uintptr_t vector_data):
        self.watch, self.rhs, self.vector_data = watch, rhs, <get_data>vector_data

    def use_jacobian(self, Evaluator jacobian not None, offsets, uintptr_t matrix_data):
        """`offsets` tells where each nonzero goes in the matrix's memory."""
        self.jacobian, self.offsets, self.matrix_data = jacobian, offsets, <get_data>matrix_data

    @property
    def address(self):
        return <uintptr_t><void *>self

    @property
    def message(self):
        return self.text.decode(errors="replace")

    cdef inline void place(self, void **inputs, double t, void *y) noexcept nogil:
        (<double *>inputs[0])[0] = t
        memcpy(inputs[1], self.vector_data(y), self.rhs.size * sizeof(double))

    def integrate(
        self, uintptr_t cvode, uintptr_t memory, uintptr_t y, const double[::1] times,
        double[:, ::1] rows,
    ):
        """Fills the rows from `y` on. Returns CVODE's status, and how many times it reached."""
        cdef const double *state = self.vector_data(<void *>y)
        cdef Py_ssize_t reached = 0
        cdef int status = 0
        cdef double at
        with nogil:
            while reached < times.shape[0]:
                if reached and times[reached] != times[reached - 1]:
                    status = (<advance_to>cvode)(
                        <void *>memory, times[reached], <void *>y, &at, CV_NORMAL
                    )
                    if status < 0:
                        break
                memcpy(&rows[reached, 0], state, self.rhs.size * sizeof(double))
                reached += 1
        return min(status, 0), reached

    cdef int evaluate_rhs(self, double t, void *y, void *rate) noexcept nogil:
        if self.watch.must_stop():
            return FATAL
        self.place(self.rhs.inputs, t, y)
        cdef Outcome outcome = self.rhs.evaluate(self.vector_data(rate))
        if outcome == FAILED:
            self.watch.fail(self.rhs.c_name)
            return FATAL
        return 0 if outcome == FINITE else RECOVERABLE

    cdef int evaluate_jacobian(self, double t, void *y, void *matrix) noexcept nogil:
        self.place(self.jacobian.inputs, t, y)
        if self.jacobian.evaluate(NULL) == FAILED:
            self.watch.fail(self.jacobian.c_name)
            return FATAL
        # CVODE has zeroed the matrix. It only steers Newton's method, which can do without an
        # infinite slope such as that of sqrt(y) at 0, where no shorter step would help.
        cdef double *entries = self.matrix_data(matrix)
        cdef Py_ssize_t index
        for index in range(self.offsets.shape[0]):
            if isfinite(self.jacobian.result[index]):
                entries[self.offsets[index]] = self.jacobian.result[index]
        return 0


cdef int rhs(double t, void *y, void *rate, void *data) noexcept nogil:
    return (<Callbacks>data).evaluate_rhs(t, y, rate)


cdef int jacobian(
    double t, void *y, void *_rate, void *matrix, void *data, void *_a, void *_b, void *_c
) noexcept nogil:
    return (<Callbacks>data).evaluate_jacobian(t, y, matrix)


cdef void keep_error_6(
    int _code, const char *_module, const char *_function, const char *text, void *data
) noexcept nogil:
    snprintf((<Callbacks>data).text, sizeof((<Callbacks>data).text), "%s", text)


cdef void keep_error_7(
    int _line, const char *function, const char *file, const char *text, int code, void *data,
    void *_context,
) noexcept nogil:
    if text != NULL:
        keep_error_6(code, file, function, text, data)


RHS = <uintptr_t>rhs
JACOBIAN = <uintptr_t>jacobian
ERROR_HANDLERS = {6: <uintptr_t>keep_error_6, 7: <uintptr_t>keep_error_7}
