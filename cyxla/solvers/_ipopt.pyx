"""Ipopt's callbacks. They return an int, which serves both its old and its new `Bool`."""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from cyxla._clocks cimport precise_nanoseconds
from cyxla.solvers._evaluation cimport FAILED, FINITE, NOT_FINITE, Evaluator, Outcome, Watch


cdef enum:
    OBJECTIVE, GRADIENT, CONSTRAINTS, JACOBIAN, HESSIAN, CALLBACK_COUNT


@cython.final
cdef class Callbacks:
    """The user data of one solve. A structure is the rows and then the columns, as C ints.

    `fixed` has a byte for each variable, which tells whether its bounds are equal.
    `report` is given each iteration's number and the last point's memory. It says whether to stop.
    """

    cdef Watch watch
    cdef list evaluators
    cdef void *slots[CALLBACK_COUNT]
    cdef int64_t spent[CALLBACK_COUNT]
    cdef readonly int64_t not_finite[CALLBACK_COUNT]
    cdef int first_fault[CALLBACK_COUNT]
    cdef int fault_count[CALLBACK_COUNT]
    cdef bytes jacobian_structure, hessian_structure, fixed
    cdef const char *is_fixed
    cdef const int *jacobian_indices
    cdef const int *hessian_indices
    cdef int iterations
    cdef readonly bint has_skipped
    cdef public object report
    cdef const char *last_x
    cdef size_t x_bytes

    def __cinit__(
        self, Watch watch not None, list evaluators, bytes jacobian, bytes hessian, bytes fixed
    ):
        self.watch, self.evaluators, self.fixed = watch, evaluators, fixed
        self.is_fixed = fixed
        for index in range(CALLBACK_COUNT):
            if evaluators[index] is not None:
                self.slots[index] = <void *><Evaluator?>evaluators[index]
        self.jacobian_structure, self.hessian_structure = jacobian, hessian
        self.jacobian_indices = <const int *><const char *>jacobian
        self.hessian_indices = <const int *><const char *>hessian

    @property
    def address(self):
        return <uintptr_t><void *>self

    @property
    def seconds(self):
        return [self.spent[index] * 1e-9 for index in range(CALLBACK_COUNT)]

    @property
    def faults(self):
        return [(self.first_fault[k], self.fault_count[k]) for k in range(CALLBACK_COUNT)]

    def take_iterations(self):
        count, self.iterations = self.iterations, 0
        return count

    def are_finite_at(self, const double[::1] x, double[::1] room):
        """Evaluates the objective and the constraints, as Ipopt would. `room` takes either."""
        cdef int finite, n = x.shape[0]
        with nogil:
            finite = self.evaluate(OBJECTIVE, n, &x[0], &room[0])
            finite = finite and self.evaluate(CONSTRAINTS, n, &x[0], &room[0])
        return finite != 0

    cdef Outcome run(self, int which, int n, const double *x, double *out) noexcept nogil:
        memcpy((<Evaluator>self.slots[which]).inputs[0], x, n * sizeof(double))
        self.last_x = <const char *>(<Evaluator>self.slots[which]).inputs[0]
        self.x_bytes = n * sizeof(double)
        return (<Evaluator>self.slots[which]).evaluate(out)

    cdef bint is_told_to_stop(self) noexcept with gil:
        try:
            return self.report(self.iterations, self.last_x[:self.x_bytes])
        except BaseException as error:
            self.watch.interruption, self.watch.stopped = error, True
            return True

    cdef void blame(self, int which, int n, const double *x) noexcept nogil:
        # Ipopt asks for derivatives first. If the function fails there too, that is the cause.
        if which in (GRADIENT, JACOBIAN) and self.run(which - 1, n, x, NULL) == FAILED:
            which -= 1
        self.watch.fail((<Evaluator>self.slots[which]).c_name)

    cdef bint is_by_fixed(self, int which, int entry, int size) noexcept nogil:
        cdef const int *indices = self.hessian_indices
        if which == HESSIAN:
            return self.is_fixed[indices[entry]] or self.is_fixed[indices[size + entry]]
        if which == JACOBIAN:
            return self.is_fixed[self.jacobian_indices[size + entry]]
        return which == GRADIENT and self.is_fixed[entry]

    cdef Outcome examine(self, int which, double *out) noexcept nogil:
        """Skips derivatives by fixed variables, and notes what else is not finite."""
        cdef int entry, count = 0, size = <int>(<Evaluator>self.slots[which]).size
        for entry in range(size):
            if isfinite(out[entry]):
                continue
            if self.is_by_fixed(which, entry, size):
                out[entry], self.has_skipped = 0, True
                continue
            if not count:
                self.first_fault[which] = entry
            count += 1
        if count:
            self.fault_count[which] = count
            self.not_finite[which] += 1
        return NOT_FINITE if count else FINITE

    cdef int evaluate(self, int which, int n, const double *x, double *out) noexcept nogil:
        if self.slots[which] == NULL:  # a problem without constraints
            return True
        if self.watch.stopped:
            return False
        cdef int64_t start = precise_nanoseconds()
        cdef Outcome outcome = self.run(which, n, x, out)
        if outcome == NOT_FINITE:
            outcome = self.examine(which, out)
        self.spent[which] += precise_nanoseconds() - start
        if outcome == FAILED:
            self.blame(which, n, x)
        return outcome == FINITE


cdef int copy_structure(const int *indices, int count, int *rows, int *columns) noexcept nogil:
    if count:
        memcpy(rows, indices, count * sizeof(int))
        memcpy(columns, indices + count, count * sizeof(int))
    return True


cdef int objective(int n, double *x, int _new, double *out, void *data) noexcept nogil:
    return (<Callbacks>data).evaluate(OBJECTIVE, n, x, out)


cdef int gradient(int n, double *x, int _new, double *out, void *data) noexcept nogil:
    return (<Callbacks>data).evaluate(GRADIENT, n, x, out)


cdef int constraints(int n, double *x, int _new, int _m, double *out, void *data) noexcept nogil:
    return (<Callbacks>data).evaluate(CONSTRAINTS, n, x, out)


cdef int jacobian(
    int n, double *x, int _new, int _m, int count, int *rows, int *columns, double *out, void *data
) noexcept nogil:
    if out == NULL:
        return copy_structure((<Callbacks>data).jacobian_indices, count, rows, columns)
    return (<Callbacks>data).evaluate(JACOBIAN, n, x, out)


cdef int hessian(
    int n, double *x, int _new, double factor, int m, double *multipliers, int _new_multipliers,
    int count, int *rows, int *columns, double *out, void *data,
) noexcept nogil:
    if (<Callbacks>data).slots[HESSIAN] == NULL:
        return False
    if out == NULL:
        return copy_structure((<Callbacks>data).hessian_indices, count, rows, columns)
    cdef void **inputs = (<Evaluator>(<Callbacks>data).slots[HESSIAN]).inputs
    (<double *>inputs[1])[0] = factor
    if m:
        memcpy(inputs[2], multipliers, m * sizeof(double))
    return (<Callbacks>data).evaluate(HESSIAN, n, x, out)


cdef int after_iteration(
    int _mode, int iteration, double _objective, double _primal, double _dual, double _mu,
    double _step, double _regularization, double _dual_length, double _primal_length, int _trials,
    void *data,
) noexcept nogil:
    (<Callbacks>data).iterations = iteration
    if (<Callbacks>data).watch.must_stop():
        return False
    return (<Callbacks>data).report is None or not (<Callbacks>data).is_told_to_stop()


cdef int goes_on(void *data) noexcept nogil:
    return not (<Callbacks>data).watch.must_stop()


# In the order that CreateIpoptProblem takes them.
EVALUATIONS = (
    <uintptr_t>objective,
    <uintptr_t>constraints,
    <uintptr_t>gradient,
    <uintptr_t>jacobian,
    <uintptr_t>hessian,
)
AFTER_ITERATION = <uintptr_t>after_iteration
GOES_ON = <uintptr_t>goes_on
