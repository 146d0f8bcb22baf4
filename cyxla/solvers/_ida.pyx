"""One run of IDA, and the consistent state that each of its starts needs."""

cimport cython
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, fabs
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from cyxla.solvers._integration cimport FATAL, RECOVERABLE, TOO_CLOSE, Integration
from cyxla.solvers._vectors cimport doubles
from cyxla.solvers.cvode cimport native

cdef enum:
    NOT_CONSISTENT = -4  # IDA_CONV_FAIL
    BELOW_ZERO = -11  # IDA_CONSTR_FAIL
    MOST_ITERATIONS = 200
    MOST_FAILURES = 40  # of one step. Each shortens it, and the first may be far too long

INCONSISTENT = NOT_CONSISTENT

cdef double SETTLED = 1e-3  # of the tolerances: a last correction
cdef double LEAST_DAMPING = 1e-10
cdef double EULER_STEP = 1e-7  # of the way to the next time


@cython.final
cdef class IdaRun(Integration):
    cdef char *is_differential
    cdef const int *own_slopes
    cdef bint is_semi_explicit
    cdef double *work  # these five vectors, in the size of the state
    cdef double *correction
    cdef double *trial
    cdef double *scales
    cdef double *given
    cdef double *guess

    def __dealloc__(self):
        free(self.work)

    def describe(self, bytes is_differential, bytes own_slopes, bint is_semi_explicit, rate0):
        """`own_slopes` has for each element the slope of its rate, if no other is in its row."""
        self.borrowed += is_differential, own_slopes
        self.is_differential, self.is_semi_explicit = is_differential, is_semi_explicit
        self.own_slopes = <const int *><const char *>own_slopes
        self.work = <double *>self.made(calloc(5 * self.size, sizeof(double)), "the start")
        self.correction, self.trial = self.work, self.work + self.size
        self.scales, self.given = self.work + 2 * self.size, self.work + 3 * self.size
        self.guess = self.work + 4 * self.size
        memset(self.rate, 0, self.size * sizeof(double))
        memcpy(self.rate, doubles(rate0, self.n), self.n * sizeof(double))

    def last_residuals(self):
        return (<char *>self.rhs.result)[:self.n * sizeof(double)]

    cdef int create(self, int method, double t) except -1:
        self.memory = self.made(self.api.IDACreate(self.context), "an integrator")
        self.check(self.api.IDAInit(self.memory, <void *>residual, t, self.y, self.rates))
        self.check(self.api.IDASetMaxErrTestFails(self.memory, MOST_FAILURES))
        return self.check(self.api.IDASetMaxConvFails(self.memory, MOST_FAILURES))

    cdef int watch_roots(self, int count) except -1:
        return self.check(self.api.RootInit(self.memory, count, <void *>roots))

    def use_matrix(self, newton):
        Integration.use_matrix(self, newton)
        self.check(self.api.IDASetJacFn(self.memory, <void *>jacobian))

    cdef int reinitialise(self, double t) noexcept nogil:
        cdef int status = self.find_rates(t)
        if status:
            return status
        if self.floors != NULL and native.cx_height(self.floors, self.n, self.state) < 0:
            return self.fail(BELOW_ZERO, "the equations make a nonnegative element negative", t)
        self.api.add_counts(self.memory, self.totals)
        return self.api.IDAReInit(self.memory, t, self.y, self.rates)

    cdef int integrate(self, double t, double *at, int task) noexcept nogil:
        if fabs(t - self.started) < 4 * DBL_EPSILON * (fabs(t) + fabs(self.started)):
            if t != self.segments.end - self.origin and not self.api.steps(self.memory):
                return TOO_CLOSE
        return self.api.IDASolve(self.memory, t, at, self.y, self.rates, task)

    cdef int evaluate_slopes(
        self, double t, const double *state, const double *rate
    ) noexcept nogil:
        self.place(self.newton.slopes.inputs, t, state, self.n)
        memcpy(<double *>self.newton.slopes.inputs[1] + self.n, rate, self.n * sizeof(double))
        return self.outcome_of(self.newton.slopes, NULL)

    cdef int evaluate_residual(
        self, double t, const double *state, const double *rate, double *out
    ) noexcept nogil:
        self.place(self.rhs.inputs, t, state, self.size)
        memcpy(<double *>self.rhs.inputs[1] + self.size, rate, self.size * sizeof(double))
        cdef int status = self.outcome_of(self.rhs, out)
        cdef size_t index
        for index in range(self.n if self.floors != NULL and not status else 0):
            if state[index] <= 0 and self.floors[index] > -INFINITY:
                return self.evaluate_slopes(t, state, rate) or self.hold(state, rate, out)
        return status

    cdef int hold(self, const double *state, const double *rate, double *out) noexcept nogil:
        """Where an element's own equation would lower it from zero, it says that it rests."""
        cdef const double *slopes = self.newton.slopes.result
        cdef size_t index, block
        cdef int at, row
        for index in range(self.n):
            at = self.own_slopes[index]
            if at < 0 or state[index] > 0 or self.floors[index] == -INFINITY or not slopes[at]:
                continue
            row = self.newton.indices[at]
            if self.segments.direction * (rate[index] - out[row] / slopes[at]) < 0:
                for block in range(self.size // self.n):
                    out[block * self.n + row] = slopes[at] * rate[block * self.n + index]
        native.cx_continue(
            self.floors, <int>self.n, state, self.newton.slopes.size, self.newton.indices, slopes,
            out,
        )
        return 0

    cdef double horizon(self, double t) noexcept nogil:
        cdef double way = fabs(self.goal - self.origin - t)
        return way or fabs(self.segments.last - self.origin - t) or 1

    cdef int find_rates(self, double t) noexcept nogil:
        """Also changes the algebraic variables, so that the residual is zero."""
        cdef size_t index, bytes = self.size * sizeof(double)
        cdef double step = self.segments.direction * EULER_STEP * self.horizon(t), moved
        memcpy(self.given, self.state, bytes)
        memcpy(self.guess, self.rate, bytes)
        cdef int status = self.settle(t, 0) if self.is_semi_explicit else RECOVERABLE
        # Otherwise no variable need be purely algebraic. A short implicit Euler step ends on the
        # constraints, a second gives the rates, and they lead back to the start.
        for _ in range(4 if status > 0 else 0):
            memcpy(self.state, self.given, bytes)
            memcpy(self.rate, self.guess, bytes)
            status = self.settle(t, step)
            memcpy(self.rate, self.guess, bytes)
            status = status or self.settle(t, step)
            moved = 0
            for index in range(self.size if status == 0 else 0):
                self.state[index] -= 2 * step * self.rate[index]
                moved = max(
                    moved, fabs(step * self.rate[index]) / self.tolerance(index, 1e-4, self.state)
                )
            if status < 0 or (status == 0 and moved <= 0.1):
                break
            step *= 1e-3
        if status > 0:
            self.evaluate_residual(t, self.given, self.guess, self.trial)
            return self.fail(NOT_CONSISTENT, "it finds no consistent state", t)
        return status

    cdef int settle(self, double t, double step) noexcept nogil:
        """Solves for the end of an Euler step; or with none, for rates and algebraic variables."""
        cdef size_t index
        for index in range(self.size):
            self.state[index] += step * self.rate[index]
        return self.iterate(t, step, 0, self.n) or self.iterate(t, step, self.n, self.size)

    cdef void move(self, double step, double share, size_t first, size_t end) noexcept nogil:
        cdef size_t index
        for index in range(first, end):
            if step or self.is_differential[index % self.n]:
                self.rate[index] += share * self.correction[index]
                self.state[index] += share * step * self.correction[index]
            else:
                self.state[index] += share * self.correction[index]

    cdef void find_scales(self, double t, double step, size_t first, size_t end) noexcept nogil:
        cdef double fastest = 0, scale
        cdef size_t index
        for index in range(first, end):
            fastest = max(fastest, fabs(self.rate[index]))
        for index in range(first, end):
            scale = self.tolerance(index, max(self.rtol, 1e-12), self.state) + DBL_MIN
            if step:
                scale /= fabs(step)
            elif self.is_differential[index % self.n]:
                scale = 1e3 * scale / self.horizon(t) + 1e-6 * fabs(self.rate[index])
                scale += 1e-9 * fastest
            self.scales[index] = scale

    cdef double corrected(self, double *residuals, size_t first, size_t end) noexcept nogil:
        """Turns residuals into a correction, and gives its size."""
        cdef double largest = 0
        cdef size_t index
        if self.solve_blocks(residuals, residuals, first, end):
            return INFINITY
        for index in range(first, end):
            if residuals[index] != residuals[index]:
                return INFINITY
            largest = max(largest, fabs(residuals[index]) / self.scales[index])
        return largest

    cdef int iterate(self, double t, double step, size_t first, size_t end) noexcept nogil:
        """Newton's method on some blocks, damped so that each correction is less than the last."""
        cdef double size, damping
        cdef int status
        for _ in range(MOST_ITERATIONS if first < end else 0):
            status = (
                self.evaluate_residual(t, self.state, self.rate, self.correction)
                or self.evaluate_slopes(t, self.state, self.rate)
                or self.factor(self.state, step or 1, 1, 0, NULL if step else self.is_differential)
            )
            if status:
                return status
            self.find_scales(t, step, first, end)
            size, damping = self.corrected(self.correction, first, end), 1
            if size == INFINITY:
                return RECOVERABLE
            self.move(step, -1, first, end)
            while size > SETTLED:
                status = self.evaluate_residual(t, self.state, self.rate, self.trial)
                if status < 0:
                    return FATAL
                if status == 0 and self.corrected(self.trial, first, end) < size:
                    break
                if status == 0 and size <= 1:  # only rounding is left
                    return 0
                damping /= 2
                if damping < LEAST_DAMPING:
                    return RECOVERABLE
                self.move(step, damping, first, end)
            if size <= SETTLED:
                return 0
        return RECOVERABLE if first < end else 0


cdef inline double *data_of(void *run, void *vector) noexcept nogil:
    return (<IdaRun>run).api.N_VGetArrayPointer(vector)


cdef int residual(double t, void *y, void *rate, void *out, void *run) noexcept nogil:
    return (<IdaRun>run).evaluate_residual(
        t, data_of(run, y), data_of(run, rate), data_of(run, out)
    )


cdef int jacobian(
    double t, double of_rate, void *y, void *rate, void *_residual, void *_matrix, void *run,
    void *_a, void *_b, void *_c,
) noexcept nogil:
    return (
        (<IdaRun>run).evaluate_slopes(t, data_of(run, y), data_of(run, rate))
        or (<IdaRun>run).factor(data_of(run, y), 1, of_rate, 0, NULL)
    )


cdef int roots(double t, void *y, void *_rate, double *levels, void *run) noexcept nogil:
    return (<IdaRun>run).evaluate_roots(t, data_of(run, y), levels)
