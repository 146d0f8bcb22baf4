"""One run of CVODE. A small problem takes microseconds, so even its set-up is native."""

cimport cython
cimport numpy as np
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.math cimport NAN, fabs, isfinite
from libc.stdio cimport snprintf
from libc.string cimport memcpy

from cyxla.solvers._evaluation cimport FAILED, FINITE, Evaluator, Outcome, Watch
from cyxla.solvers._sundials cimport Sundials, get_data
from cyxla.solvers._vectors cimport doubles

from cyxla.errors import ExecutionError

np.import_array()


cdef enum:
    CV_NORMAL = 1
    CV_ONE_STEP = 2
    CV_TSTOP_RETURN = 1
    CV_TOO_CLOSE = -27
    RECOVERABLE = 1
    FATAL = -1


@cython.final
cdef class Integration:
    """CVODE's objects for one solve, and the user data of its callbacks."""

    cdef Sundials api
    cdef readonly Watch watch
    cdef Evaluator rhs, jacobian
    cdef bytes entries
    cdef const int *indices  # of the Jacobian's entries: the rows, and then the columns
    cdef long first_entry, column_step
    cdef readonly double origin  # CVODE's time counts from here
    cdef double last
    cdef bint ended
    cdef get_data matrix_data
    cdef void *context
    cdef void *memory
    cdef void *y
    cdef void *atol
    cdef void *matrix
    cdef void *linear_solver
    cdef void *iteration
    cdef char text[512]

    def __init__(self, Sundials api not None, Evaluator rhs not None):
        self.api, self.rhs, self.watch = api, rhs, Watch()
        self.context = api.new_context()

    def close(self):
        """Frees CVODE's objects. Its functions accept NULL."""
        self.api.CVodeFree(&self.memory)
        self.api.SUNNonlinSolFree(self.iteration)
        self.api.SUNLinSolFree(self.linear_solver)
        self.api.SUNMatDestroy(self.matrix)
        self.api.N_VDestroy(self.atol)
        self.api.N_VDestroy(self.y)
        self.api.SUNContext_Free(&self.context)

    @property
    def message(self):
        return self.text.decode(errors="replace")

    cdef void *made(self, void *pointer, str what) except NULL:
        if pointer == NULL:
            raise MemoryError(f"CVODE has no memory for {what} of {self.rhs.size} equations.")
        return pointer

    cdef int check(self, int status) except -1:
        if status < 0:
            raise ExecutionError(f"CVODE cannot be set up ({status}): {self.message}")
        return 0

    cdef void *vector(self, np.ndarray array) except NULL:
        cdef const double *values = doubles(array, self.rhs.size)
        cdef void *vector = self.made(self.api.N_VNew_Serial(self.rhs.size, self.context), "y")
        memcpy(self.api.N_VGetArrayPointer(vector), values, self.rhs.size * sizeof(double))
        return vector

    def start(
        self, y0, double first, double last, int method, double rtol, atol, long max_steps,
        double max_step_size,
    ):
        cdef Sundials api = self.api
        # CVODE takes times that agree to 14 digits for the same, which would end a short span far
        # from zero too soon. Such times differ by exact amounts, so nothing is lost by the shift.
        self.origin = first if fabs(last - first) < fabs(first) / 1024 else 0
        self.last = last - self.origin
        self.y = self.vector(y0)
        self.memory = self.made(api.CVodeCreate(method, self.context), "an integrator")
        if api.CVodeSetErrHandlerFn != NULL:
            api.CVodeSetErrHandlerFn(self.memory, <void *>keep_error_6, <void *>self)
        else:
            api.SUNContext_ClearErrHandlers(self.context)
            api.SUNContext_PushErrHandler(self.context, <void *>keep_error_7, <void *>self)
        self.check(api.CVodeInit(self.memory, <void *>rhs, first - self.origin, self.y))
        self.check(api.CVodeSetUserData(self.memory, <void *>self))
        if isinstance(atol, float):
            self.check(api.CVodeSStolerances(self.memory, rtol, atol))
        else:
            self.atol = self.vector(atol)
            self.check(api.CVodeSVtolerances(self.memory, rtol, self.atol))
        self.check(api.CVodeSetMaxNumSteps(self.memory, max_steps))
        self.check(api.CVodeSetMaxStep(self.memory, max_step_size))
        self.check(api.CVodeSetMaxHnilWarns(self.memory, -1))
        self.check(api.CVodeSetStopTime(self.memory, self.last))  # rhs may be undefined beyond

    def iterate_functionally(self):
        self.iteration = self.api.SUNNonlinSol_FixedPoint(self.y, 0, self.context)
        self.made(self.iteration, "an iteration")
        self.check(self.api.CVodeSetNonlinearSolver(self.memory, self.iteration))

    def use_matrix(self, bandwidths, size_t elements):
        """Dense without bandwidths. Both forms are column-major."""
        cdef Sundials api = self.api
        cdef long size = self.rhs.size
        # SUNDIALS 7 does not check its allocations, unless built to. It keeps two such matrices.
        PyMem_RawFree(self.made(PyMem_RawMalloc(2 * elements * sizeof(double)), "the matrices"))
        if bandwidths is None:
            self.matrix = self.made(api.SUNDenseMatrix(size, size, self.context), "a dense matrix")
            self.linear_solver = api.SUNLinSol_Dense(self.y, self.matrix, self.context)
            self.matrix_data, self.column_step = api.SUNDenseMatrix_Data, size
        else:
            lower, upper = bandwidths
            self.matrix = self.made(api.SUNBandMatrix(size, upper, lower, self.context), "a band")
            self.linear_solver = api.SUNLinSol_Band(self.y, self.matrix, self.context)
            self.matrix_data = api.SUNBandMatrix_Data
            self.column_step = api.SUNBandMatrix_LDim(self.matrix) - 1
            self.first_entry = api.SUNBandMatrix_StoredUpperBandwidth(self.matrix)
        self.made(self.linear_solver, "a linear solver")
        self.check(api.CVodeSetLinearSolver(self.memory, self.linear_solver, self.matrix))

    def use_jacobian(self, Evaluator nonzeros not None, bytes entries not None):
        self.jacobian, self.entries = nonzeros, entries
        self.indices = <const int *><const char *>entries
        self.check(self.api.CVodeSetJacFn(self.memory, <void *>jacobian))

    cdef int advance(self, double t) noexcept nogil:
        """Leaves the state at `t` in `y`."""
        cdef double at = t
        cdef int status = 0
        if not self.ended:
            status = self.api.CVode(self.memory, t, self.y, &at, CV_NORMAL)
            if status == CV_TOO_CLOSE:  # to choose a first step by, though not to interpolate at
                status = self.api.CVode(self.memory, self.last, self.y, &at, CV_ONE_STEP)
            # It then forgets where to stop. And 6.6 gets there even if `t` lies in the last step.
            self.ended = status == CV_TSTOP_RETURN
            if status < 0 or at == t:
                return status
        return self.api.CVodeGetDky(self.memory, t, 0, self.y)

    def run(self, np.ndarray times not None, np.ndarray states not None):
        """Returns CVODE's status, and how many times it reached. The other states become NaN."""
        cdef Py_ssize_t index, reached = 0, size = self.rhs.size, count = np.PyArray_SIZE(times)
        cdef const double *state = self.api.N_VGetArrayPointer(self.y)
        cdef const double *t = doubles(times, count)
        cdef double *rows = doubles(states, count * size)
        cdef int status = 0
        with nogil:
            while reached < count:
                if reached and t[reached] != t[reached - 1]:
                    status = self.advance(t[reached] - self.origin)
                    if status < 0:
                        break
                memcpy(rows + reached * size, state, size * sizeof(double))
                reached += 1
            for index in range(reached * size, count * size):
                rows[index] = NAN
        return min(status, 0), reached

    def counts(self):
        counts = self.api.counts(self.memory)
        counts["rhs"] = self.rhs.calls
        if self.jacobian is not None:
            counts["jacobian"] = self.jacobian.calls
        return counts

    cdef inline void place(self, void **inputs, double t, void *y) noexcept nogil:
        (<double *>inputs[0])[0] = self.origin + t
        memcpy(inputs[1], self.api.N_VGetArrayPointer(y), self.rhs.size * sizeof(double))

    cdef inline int evaluate_rhs(self, double t, void *y, void *rate) noexcept nogil:
        if self.watch.must_stop():
            return FATAL
        self.place(self.rhs.inputs, t, y)
        cdef Outcome outcome = self.rhs.evaluate(self.api.N_VGetArrayPointer(rate))
        if outcome == FAILED:
            self.watch.fail(self.rhs.c_name)
            return FATAL
        return 0 if outcome == FINITE else RECOVERABLE

    cdef inline int evaluate_jacobian(self, double t, void *y, void *matrix) noexcept nogil:
        self.place(self.jacobian.inputs, t, y)
        if self.jacobian.evaluate(NULL) == FAILED:
            self.watch.fail(self.jacobian.c_name)
            return FATAL
        # CVODE has zeroed the matrix. It only steers Newton's method, which can do without an
        # infinite slope such as that of sqrt(y) at 0, where no shorter step would help.
        cdef double *entries = self.matrix_data(matrix) + self.first_entry
        cdef const double *values = self.jacobian.result
        cdef const int *rows = self.indices
        cdef const int *columns = rows + self.jacobian.size
        cdef size_t index
        for index in range(self.jacobian.size):
            if isfinite(values[index]):
                entries[rows[index] + columns[index] * self.column_step] = values[index]
        return 0


cdef int rhs(double t, void *y, void *rate, void *data) noexcept nogil:
    return (<Integration>data).evaluate_rhs(t, y, rate)


cdef int jacobian(
    double t, void *y, void *_rate, void *matrix, void *data, void *_a, void *_b, void *_c
) noexcept nogil:
    return (<Integration>data).evaluate_jacobian(t, y, matrix)


cdef void keep_error_6(
    int _code, const char *_module, const char *_function, const char *text, void *data
) noexcept nogil:
    snprintf((<Integration>data).text, sizeof((<Integration>data).text), "%s", text)


cdef void keep_error_7(
    int _line, const char *function, const char *file, const char *text, int code, void *data,
    void *_context,
) noexcept nogil:
    if text != NULL:
        keep_error_6(code, file, function, text, data)
