"""What a run of CVODE and one of IDA share: segments, roots, and Newton's matrix.

A small problem takes microseconds, so even its set-up is native.
"""

cimport numpy as np
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport NAN, fabs, isfinite, isnan
from libc.stdint cimport int32_t
from libc.stdio cimport snprintf
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy

from cyxla.solvers._evaluation cimport FAILED, NOT_FINITE, Outcome
from cyxla.solvers._vectors cimport doubles

from cyxla.errors import ExecutionError

np.import_array()

OPCODES = {name: code for code, name in enumerate(native.CX_OPCODE_NAMES.decode().split())}

cdef enum:
    NOT_CONVERGED = 802  # SUNLS_CONV_FAIL, after which the integrator tries a shorter step


cdef class Integration:
    """The integrator's objects for one solve of `n` equations, and the data of its callbacks."""

    def __init__(self, Sundials api not None, Evaluator rhs not None, size_t n):
        self.api, self.rhs, self.watch, self.n, self.size = api, rhs, Watch(), n, rhs.size
        self.context, self.borrowed = api.new_context(), []

    def close(self):
        """Frees the integrator's objects. Its functions accept NULL."""
        self.api.Free(&self.memory)
        self.api.SUNNonlinSolFree(self.iteration)
        if self.newton is None:
            self.api.SUNLinSolFree(self.linear_solver)
        else:
            self.api.SUNLinSolFreeEmpty(self.linear_solver)
        self.api.SUNMatDestroy(self.matrix)
        self.api.N_VDestroy(self.atol)
        self.api.N_VDestroy(self.rates)
        self.api.N_VDestroy(self.y)
        self.api.SUNContext_Free(&self.context)
        native.cx_search_end(&self.segments.search)
        free(self.levels)
        free(self.records)
        free(self.spare)

    # What each integrator does in its own way.

    cdef int create(self, int method, double t) except -1:
        """Makes `memory`, for the state in `y`."""
        raise NotImplementedError

    cdef int watch_roots(self, int count) except -1:
        """Gives it the callback that leads to `evaluate_roots`."""
        raise NotImplementedError

    cdef int find_rates(self, double t) noexcept nogil:
        """Fills in `rates`, for the state in `y`."""
        return FATAL

    cdef int reinitialise(self, double t) noexcept nogil:
        return FATAL

    cdef int integrate(self, double t, double *at, int task) noexcept nogil:
        return FATAL

    cdef double first_step(self, double t) noexcept nogil:
        """On the way to `t`; or 0, where the integrator's choice will do."""
        return 0

    cdef int check_state(self, double t) noexcept nogil:
        cdef size_t index
        for index in range(self.size):
            if not isfinite(self.state[index]):
                return self.fail(ERR_FAILURE, "the state is not finite", t)
        return 0

    @property
    def message(self):
        return self.text.decode(errors="replace")

    cdef void *made(self, void *pointer, str what) except NULL:
        if pointer == NULL:
            raise MemoryError(f"{self.api.name} has no memory for {what} of {self.n} equations.")
        return pointer

    cdef int check(self, int status) except -1:
        if status < 0:
            raise ExecutionError(f"{self.api.name} cannot be set up ({status}): {self.message}")
        return 0

    cdef void *vector(self, array) except NULL:
        cdef const double *values = doubles(array, self.size)
        cdef void *vector = self.made(self.api.N_VNew_Serial(self.size, self.context), "y")
        if self.size >= 16:  # ours take longer to reach a vector's data
            native.cx_speed_up(vector, self.api.vector_functions)
        memcpy(self.api.N_VGetArrayPointer(vector), values, self.size * sizeof(double))
        return vector

    def start(
        self, y0, double first, double last, int method, double rtol, atol, long max_steps,
        double max_step_size,
    ):
        cdef Sundials api = self.api
        self.segments.end, self.segments.last, self.max_steps = first, last, max_steps
        self.segments.direction = -1 if last < first else 1
        self.y, self.rates, self.rtol = self.vector(y0), self.vector(y0), rtol
        self.state, self.rate = api.N_VGetArrayPointer(self.y), api.N_VGetArrayPointer(self.rates)
        self.create(method, first)
        if api.SetErrHandlerFn != NULL:
            api.SetErrHandlerFn(self.memory, <void *>keep_error_6, <void *>self)
        else:
            api.SUNContext_ClearErrHandlers(self.context)
            api.SUNContext_PushErrHandler(self.context, <void *>keep_error_7, <void *>self)
        self.check(api.SetUserData(self.memory, <void *>self))
        if isinstance(atol, float):
            self.scalar_atol = atol
            self.check(api.SStolerances(self.memory, rtol, atol))
        else:
            self.atol = self.vector(atol)
            self.check(api.SVtolerances(self.memory, rtol, self.atol))
        self.check(api.SetMaxNumSteps(self.memory, max_steps))
        self.check(api.SetMaxStep(self.memory, max_step_size))

    def find_roots(self, Evaluator events, bytes terminal, bytes directions, np.ndarray floors):
        """Those of the events, and then one for the floors (see floors.h). Either may be None.

        `directions` are C ints, one for each root.
        """
        self.events, self.event_count = events, len(terminal)
        self.borrowed += terminal, directions, floors
        self.is_terminal, self.directions = terminal, <int *><char *>directions
        self.floors = NULL if floors is None else doubles(floors, self.n)
        cdef int count = self.event_count + (floors is not None)
        self.levels = <double *>self.made(calloc(3 * count, sizeof(double)), "the events")
        self.crossings = <int *>(self.levels + 2 * count)
        self.watch_roots(count)
        self.check(self.api.SetRootDirection(self.memory, self.directions))
        self.check(self.api.SetNoInactiveRootWarn(self.memory))

    def stop_at(self, np.ndarray breakpoints not None):
        """They lie within the span, in the order in which they come."""
        self.segments.given_count = np.PyArray_SIZE(breakpoints)
        self.segments.given = doubles(breakpoints, self.segments.given_count)
        self.borrowed.append(breakpoints)

    def stop_at_switches(self, bytes nodes not None, bytes tables not None, bytes inputs not None):
        self.borrowed += nodes, tables, inputs
        search(&self.segments.search, nodes, tables, inputs, self.segments.end, self.segments.last)

    def move_breakpoints(self, np.ndarray shifts not None):
        """Each row has a breakpoint, and its derivative for each block of sensitivities."""
        self.shift_count = len(shifts)
        self.shifts = doubles(shifts, self.shift_count * (self.size // self.n))
        self.borrowed.append(shifts)
        self.spare = <double *>self.made(calloc(self.n, sizeof(double)), "the rates")

    def use_matrix(self, NewtonMatrix newton not None):
        """The integrator wants a matrix of its own too, but never reads it."""
        self.newton = newton
        self.matrix = self.made(self.api.SUNDenseMatrix(1, 1, self.context), "a matrix")
        self.linear_solver = self.api.new_solver(self.context, solve_linear, <void *>self)
        self.check(self.api.SetLinearSolver(self.memory, self.linear_solver, self.matrix))

    cdef int fail(self, int status, const char *what, double t) noexcept nogil:
        snprintf(self.text, sizeof(self.text), "At t = %g, %s.", t, what)
        return status

    cdef double now(self) noexcept nogil:
        cdef double t = NAN
        self.api.GetCurrentTime(self.memory, &t)
        return t

    cdef double tolerance(self, size_t index, double rtol, const double *state) noexcept nogil:
        cdef double atol = self.scalar_atol
        if self.atol != NULL:
            atol = self.api.N_VGetArrayPointer(self.atol)[index]
        return rtol * fabs(state[index]) + atol

    cdef bint place(self, void **inputs, double t, const double *state, size_t size) noexcept nogil:
        """Gives a program its time and state. Returns whether it had to clip that."""
        t = min(max(self.origin + t, self.segments.earliest), self.segments.latest)
        (<double *>inputs[0])[0] = t
        memcpy(inputs[1], state, size * sizeof(double))
        return native.cx_clip(self.floors, self.n, <double *>inputs[1])

    cdef int outcome_of(self, Evaluator evaluator, double *out) noexcept nogil:
        """Runs a program, and gives what its callback is to return."""
        if self.watch.must_stop():
            return FATAL
        cdef Outcome outcome = evaluator.evaluate(out)
        if outcome == FAILED:
            self.watch.fail(evaluator.c_name)
            return FATAL
        return RECOVERABLE if outcome == NOT_FINITE else 0

    cdef int factor(
        self, const double *state, double of_state, double of_rate, double of_identity,
        const char *is_differential,
    ) noexcept nogil:
        cdef size_t index
        for index in range(self.n if self.newton.slots != NULL else 0):
            self.newton.weights[index] = 1 / (self.tolerance(index, self.rtol, state) + DBL_MIN)
        return self.newton.factor(of_state, of_rate, of_identity, is_differential)

    cdef int solve_blocks(
        self, const double *b, double *x, size_t first, size_t end
    ) noexcept nogil:
        """Each block of sensitivities has the state's own matrix."""
        while first < end:
            if self.newton.solve(b + first, x + first):
                return RECOVERABLE
            first += self.n
        return 0

    cdef int evaluate_roots(self, double t, const double *state, double *levels) noexcept nogil:
        if self.floors != NULL:
            levels[self.event_count] = native.cx_height(self.floors, self.n, state)
        if self.events is None:
            return 0
        (<double *>self.events.inputs[0])[0] = self.origin + t
        memcpy(self.events.inputs[1], state, self.n * sizeof(double))
        return self.outcome_of(self.events, levels)

    cdef int record_events(self, double t) noexcept nogil:
        """Keeps the time, the index and the state of each crossing. A terminal one is a status."""
        cdef size_t width = self.n + 2
        cdef double *row
        cdef int index, status = 0
        for index in range(self.event_count):
            if not self.crossings[index]:
                continue
            if self.record_count == self.record_room:
                self.record_room = 2 * self.record_room + 1
                row = <double *>realloc(self.records, self.record_room * width * sizeof(double))
                if row == NULL:
                    return self.fail(ERR_FAILURE, "there is no memory for the events", t)
                self.records = row
            row = self.records + self.record_count * width
            self.record_count += 1
            row[0], row[1] = self.origin + t, index
            memcpy(row + 2, self.state, self.n * sizeof(double))
            native.cx_clip(self.floors, self.n, row + 2)
            if self.is_terminal[index]:
                status = ROOT_RETURN
        return status

    def event_records(self):
        return (<char *>self.records)[:self.record_count * (self.n + 2) * sizeof(double)]

    cdef int start_segment(self) noexcept nogil:
        if not native.cx_segments_next(&self.segments):
            return self.fail(
                TOO_CLOSE, "the breakpoints lie too close to tell apart",
                self.segments.begin - self.origin,
            )
        # SUNDIALS takes times that agree to 14 digits for the same, which would end a short span
        # far from zero too soon. Such times differ by exact amounts, so the shift loses nothing.
        # After a jump it also makes room for short steps, unless t then comes much nearer to zero.
        cdef double begin = self.segments.begin, end = self.segments.end
        if self.restarts:
            self.origin = begin if fabs(end) >= fabs(begin) / 2 else 0
        else:
            self.origin = begin if fabs(end - begin) < fabs(begin) / 1024 else 0
        return self.restart(begin - self.origin)

    cdef int restart(self, double t) noexcept nogil:
        """Starts the integrator afresh from `y`. Its history is of no use after a jump."""
        self.started, self.root, self.is_fresh, self.ended = t, NAN, True, False
        cdef double end = self.segments.end - self.origin
        return self.reinitialise(t) or self.api.SetStopTime(self.memory, end)

    cdef int cross_breakpoint(self) noexcept nogil:
        """Starts the next segment. Sensitivities jump there, and an algebraic variable may."""
        cdef double at = self.segments.end
        cdef size_t block, index, blocks = self.size // self.n
        cdef int status = 0, count = self.event_count
        while self.shift_count and self.segments.direction * (at - self.shifts[0]) > near(at):
            self.shifts, self.shift_count = self.shifts + blocks, self.shift_count - 1
        cdef bint moves = self.shift_count and fabs(at - self.shifts[0]) <= near(at)
        if moves:
            status = self.find_rates(at - self.origin)
            memcpy(self.spare, self.rate, self.n * sizeof(double))
        if count and not status:
            status = self.evaluate_roots(at - self.origin, self.state, self.levels) and FATAL
        self.restarts += 1
        status = status or self.start_segment()
        at -= self.origin
        if moves and not status:
            status = self.find_rates(at)
            for block in range(1, blocks):
                for index in range(self.n):
                    self.state[block * self.n + index] += self.shifts[block] * (
                        self.spare[index] - self.rate[index]
                    )
            self.shifts, self.shift_count = self.shifts + blocks, self.shift_count - 1
            status = status or self.restart(at)
        if status or not count:
            return status
        cdef double *after = self.levels + count + (self.floors != NULL)
        if self.evaluate_roots(at, self.state, after):
            return FATAL
        for index in range(<size_t>count):
            self.crossings[index] = (
                self.levels[index] != 0 and self.directions[index] * self.levels[index] <= 0
                and (after[index] >= 0 if self.levels[index] < 0 else after[index] <= 0)
            )
        return self.record_events(at)

    cdef int step_to(self, double t, double *at) noexcept nogil:
        """Leaves in `y` the state at the integrator's time `t`; or at a root, which `at` gets."""
        cdef double now, step = 0, end = self.segments.end - self.origin
        cdef long steps = 0
        cdef int status = 0
        if fabs(end - self.started) <= 4 * DBL_EPSILON * fabs(end):  # it met one at the very end
            return 0
        if self.is_fresh:
            self.is_fresh = False
            self.api.SetInitStep(self.memory, self.first_step(t))
        if isnan(self.root) and not self.ended:
            status = self.integrate(t, at, NORMAL)
            if status == TOO_CLOSE:  # to choose a first step by, though not to interpolate at
                status = self.integrate(end, at, ONE_STEP)
            # It believes that it has arrived whenever its step times the way left underflows.
            while status == 0:
                now = self.now()
                if self.segments.direction * (t - now) <= 200 * DBL_EPSILON * fabs(now):
                    break
                self.api.GetCurrentStep(self.memory, &step)
                steps += 1
                if step == 0 or steps > self.max_steps:
                    return self.fail(ERR_FAILURE, "the step has shrunk to nothing", now)
                status = self.integrate(end, at, ONE_STEP)
            # It then forgets where to stop. And 6.6 gets there even if `t` lies in the last step.
            self.ended = status == TSTOP_RETURN
            if status == ROOT_RETURN:
                self.root = at[0]
                self.api.GetRootInfo(self.memory, self.crossings)
            elif status < 0 or at[0] == t:
                return min(status, 0)
        if isnan(self.root) or native.cx_precedes(&self.segments, t, self.root):
            return self.api.GetDky(self.memory, t, 0, self.y)
        at[0], self.root = self.root, NAN
        return self.api.GetDky(self.memory, at[0], 0, self.y) or ROOT_RETURN

    cdef int meet_root(self, double t) noexcept nogil:
        cdef int status = self.record_events(t)
        cdef size_t index
        if status or self.floors == NULL or not self.crossings[self.event_count]:
            return status
        for index in range(self.n, self.size):  # an empty element has forgotten its past
            if self.state[index % self.n] <= self.floors[index % self.n]:
                self.state[index] = 0
        native.cx_clip(self.floors, self.n, self.state)
        self.restarts += 1
        return self.restart(t)

    cdef int advance_in_segment(self, double t) noexcept nogil:
        """Leaves in `y` the state at the integrator's time `t`, and checks it."""
        cdef double at = t
        cdef long steps = 0, counted = self.api.steps(self.memory) if self.levels != NULL else 0
        cdef int status = self.step_to(t, &at)
        while status == ROOT_RETURN:
            steps += max(self.api.steps(self.memory) - counted, 1)
            if steps > self.max_steps:
                return self.fail(TOO_MUCH_WORK, "it has taken max_steps steps", at)
            status = self.meet_root(at)
            if status:
                return status
            counted = self.api.steps(self.memory)
            status = 0 if at == t else self.step_to(t, &at)
        status = status or self.check_state(t)
        native.cx_clip(self.floors, self.n, self.state)
        return status

    cdef int advance(self, double t) noexcept nogil:
        """Leaves the state at `t` in `y`."""
        cdef long passed = 0
        cdef int status = 0
        self.goal = t
        while status == 0 and native.cx_precedes(&self.segments, self.segments.end, t):
            passed += 1
            if passed > self.max_steps:
                return self.fail(TOO_MUCH_WORK, "it has met max_steps breakpoints", self.now())
            status = self.advance_in_segment(self.segments.end - self.origin)
            status = status or self.cross_breakpoint()
        return status or self.advance_in_segment(t - self.origin)

    def run(self, np.ndarray times not None, np.ndarray states not None):
        """Returns the status, and how many times it reached. The other states become NaN."""
        cdef Py_ssize_t index, reached = 0, size = self.size, count = np.PyArray_SIZE(times)
        cdef const double *t = doubles(times, count)
        cdef double *rows = doubles(states, count * size)
        cdef int status
        with nogil:
            self.goal = t[min(1, count - 1)]
            native.cx_segments_start(&self.segments)
            status = self.start_segment()
            while status == 0 and reached < count:
                if reached and t[reached] != t[reached - 1]:
                    status = self.advance(t[reached])
                if status == ROOT_RETURN:
                    native.cx_clip(self.floors, self.n, self.state)
                    if self.records[(self.record_count - 1) * (self.n + 2)] != t[reached]:
                        break
                elif status:
                    break
                memcpy(rows + reached * size, self.state, size * sizeof(double))
                reached += 1
            for index in range(reached * size, count * size):
                rows[index] = NAN
            self.api.add_counts(self.memory, self.totals)
        return status, reached

    def counts(self):
        counts = self.api.named(self.totals)
        counts["restarts"], counts["rhs"] = self.restarts, self.rhs.calls
        if self.newton is not None:
            counts["jacobian"] = self.newton.slopes.calls
        return counts


cdef inline double near(double t) noexcept nogil:
    return 256 * DBL_EPSILON * fabs(t) + 1e-90


cdef int search(
    native.cx_search *found, bytes nodes, bytes tables, bytes inputs, double first, double last
) except -1:
    if not native.cx_search_start(
        found, <const native.cx_node *><const char *>nodes, len(nodes) // sizeof(native.cx_node),
        <const int32_t *><const char *>tables, <const double *><const char *>inputs, first, last,
    ):
        raise MemoryError("There is no memory to search for breakpoints.")
    return 0


def flips(bytes nodes, bytes tables, bytes inputs, double first, double last, long most):
    """The first times at which a tape's switches flip."""
    cdef native.cx_search *found = <native.cx_search *>calloc(1, sizeof(native.cx_search))
    cdef double at
    if found == NULL:
        raise MemoryError
    try:
        search(found, nodes, tables, inputs, first, last)
        times = []
        while len(times) < most:
            at = native.cx_search_next(found)
            if isnan(at):
                break
            times.append(at)
        return times
    finally:
        native.cx_search_end(found)
        free(found)


cdef int solve_linear(void *solver, void *_matrix, void *x, void *b, double _limit) noexcept nogil:
    cdef void *run = (<void **>solver)[0]
    return (<Integration>run).solve_blocks(
        (<Integration>run).api.N_VGetArrayPointer(b), (<Integration>run).api.N_VGetArrayPointer(x),
        0, (<Integration>run).size,
    ) and NOT_CONVERGED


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
