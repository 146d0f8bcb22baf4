"""One run of CVODE."""

cimport cython
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport fabs

from cyxla.solvers._integration cimport ERR_FAILURE, FATAL, Integration
from cyxla.solvers.cvode cimport native


@cython.final
cdef class CvodeRun(Integration):
    cdef bint is_extreme  # it started with rates that CVODE alone cannot take

    cdef int create(self, int method, double t) except -1:
        self.memory = self.made(self.api.CVodeCreate(method, self.context), "an integrator")
        self.check(self.api.CVodeInit(self.memory, <void *>rhs, t, self.y))
        return self.check(self.api.CVodeSetMaxHnilWarns(self.memory, -1))

    cdef int watch_roots(self, int count) except -1:
        return self.check(self.api.RootInit(self.memory, count, <void *>roots))

    def iterate_functionally(self):
        self.iteration = self.api.SUNNonlinSol_FixedPoint(self.y, 0, self.context)
        self.made(self.iteration, "an iteration")
        self.check(self.api.CVodeSetNonlinearSolver(self.memory, self.iteration))

    def use_differences(self):
        """CVODE's own dense matrix, which it fills by difference quotients."""
        # SUNDIALS 7 does not check its allocations, unless built to. It keeps two such matrices.
        cdef size_t size = 2 * self.n * self.n * sizeof(double)
        PyMem_RawFree(self.made(PyMem_RawMalloc(size), "the matrices"))
        self.matrix = self.made(self.api.SUNDenseMatrix(self.n, self.n, self.context), "a matrix")
        self.linear_solver = self.api.SUNLinSol_Dense(self.y, self.matrix, self.context)
        self.made(self.linear_solver, "a linear solver")
        self.check(self.api.SetLinearSolver(self.memory, self.linear_solver, self.matrix))
        # With a Jacobian from a stiffer past, Newton's corrections vanish and any step passes. So
        # it is evaluated whenever the matrix is factored, as the exact one is.
        self.check(self.api.CVodeSetJacEvalFrequency(self.memory, 1))

    def use_matrix(self, newton):
        Integration.use_matrix(self, newton)
        self.check(self.api.CVodeSetLinSysFn(self.memory, <void *>linear_system))

    cdef int find_rates(self, double t) noexcept nogil:
        if self.evaluate_rhs(t, self.state, self.rate):
            return self.fail(ERR_FAILURE, "rhs has no value", t)
        return 0

    cdef int reinitialise(self, double t) noexcept nogil:
        self.api.add_counts(self.memory, self.totals)
        return self.api.CVodeReInit(self.memory, t, self.y)

    cdef int integrate(self, double t, double *at, int task) noexcept nogil:
        return self.api.CVode(self.memory, t, self.y, at, task)

    cdef double first_step(self, double t) noexcept nogil:
        """One that moves no element beyond its tolerance; or 0, where CVODE's choice will do.

        That is never far below the rounding error of `t`. If the rates are too large for such a
        step, CVODE undoes it by subtraction, and goes on with what is left of the state.
        """
        cdef double least = 100 * DBL_EPSILON * max(fabs(t), fabs(self.started))
        cdef double step = least, most = least  # CVODE wants to move no element by over a tenth
        cdef double speed
        cdef size_t index
        if self.evaluate_rhs(self.started, self.state, self.rate):
            return 0  # CVODE will meet the same, and tell
        for index in range(self.size):
            if self.rate[index]:
                speed = fabs(self.rate[index])
                step = min(step, self.tolerance(index, self.rtol, self.state) / speed)
                most = min(most, self.tolerance(index, 0.1, self.state) / speed)
        self.is_extreme |= most < 1e-8 * least
        return self.segments.direction * max(step, DBL_MIN) if most < least else 0

    cdef int check_state(self, double t) noexcept nogil:
        cdef int status = Integration.check_state(self, t)
        cdef double step = 0, rounding
        cdef size_t index
        if status or not self.is_extreme:
            return status
        if self.find_rates(t):
            return ERR_FAILURE
        self.api.GetCurrentStep(self.memory, &step)
        for index in range(self.size):
            rounding = DBL_EPSILON * fabs(step * self.rate[index])
            if rounding > self.tolerance(index, self.rtol, self.state):
                return self.fail(ERR_FAILURE, "the rates' rounding exceeds the tolerances", t)
        return 0

    cdef inline int evaluate_rhs(self, double t, const double *state, double *rates) noexcept nogil:
        cdef bint is_clipped = self.place(self.rhs.inputs, t, state, self.size)
        cdef int status = self.outcome_of(self.rhs, rates)
        if status or self.floors == NULL:
            return status
        native.cx_hold(
            self.floors, self.n, self.size // self.n, state, self.segments.direction, rates
        )
        if is_clipped and self.newton is not None:
            if self.evaluate_slopes(t, state):
                return FATAL
            native.cx_continue(
                self.floors, <int>self.n, state, self.newton.slopes.size, self.newton.indices,
                self.newton.slopes.result, rates,
            )
        return 0

    cdef inline int evaluate_slopes(self, double t, const double *state) noexcept nogil:
        self.place(self.newton.slopes.inputs, t, state, self.n)
        return self.outcome_of(self.newton.slopes, NULL)


cdef inline double *data_of(void *run, void *vector) noexcept nogil:
    return (<CvodeRun>run).api.N_VGetArrayPointer(vector)


cdef int rhs(double t, void *y, void *rate, void *run) noexcept nogil:
    return (<CvodeRun>run).evaluate_rhs(t, data_of(run, y), data_of(run, rate))


cdef int linear_system(
    double t, void *y, void *_rate, void *_matrix, int _may_reuse, int *is_current, double gamma,
    void *run, void *_a, void *_b, void *_c,
) noexcept nogil:
    is_current[0] = True
    return (
        (<CvodeRun>run).evaluate_slopes(t, data_of(run, y))
        or (<CvodeRun>run).factor(data_of(run, y), -gamma, 0, 1, NULL)
    )


cdef int roots(double t, void *y, double *levels, void *run) noexcept nogil:
    return (<CvodeRun>run).evaluate_roots(t, data_of(run, y), levels)
