from cyxla.solvers._evaluation cimport Evaluator, Watch
from cyxla.solvers._newton cimport NewtonMatrix
from cyxla.solvers._sundials cimport COUNTER_COUNT, Sundials
from cyxla.solvers.cvode cimport native


# CVODE and IDA share these numbers, but for the last.
cdef enum:
    NORMAL = 1
    ONE_STEP = 2
    TSTOP_RETURN = 1
    ROOT_RETURN = 2
    TOO_MUCH_WORK = -1
    ERR_FAILURE = -3
    RECOVERABLE = 1
    FATAL = -1
    TOO_CLOSE = -27


cdef class Integration:
    cdef Sundials api
    cdef readonly Watch watch
    cdef Evaluator rhs, events
    cdef NewtonMatrix newton
    cdef size_t n, size  # of the equations; and of the state, which also holds their sensitivities
    cdef readonly double origin  # the integrator's time counts from here
    cdef double started  # its time at its last start
    cdef double goal  # the next of the user's times
    cdef double root  # its time of a root that it has found, and that is still to come; or NaN
    cdef bint is_fresh, ended
    cdef double rtol, scalar_atol
    cdef long max_steps, restarts
    cdef long totals[COUNTER_COUNT]
    cdef native.cx_segments segments
    cdef const double *floors
    cdef const double *shifts
    cdef size_t shift_count
    cdef const char *is_terminal
    cdef int *directions
    cdef list borrowed  # what those point into
    cdef int event_count
    cdef int *crossings
    cdef double *levels
    cdef double *records
    cdef size_t record_count, record_room
    cdef double *state
    cdef double *rate
    cdef double *spare
    cdef void *context
    cdef void *memory
    cdef void *y
    cdef void *rates
    cdef void *atol
    cdef void *matrix
    cdef void *linear_solver
    cdef void *iteration
    cdef char text[512]

    cdef int create(self, int method, double t) except -1
    cdef int watch_roots(self, int count) except -1
    cdef int find_rates(self, double t) noexcept nogil
    cdef int reinitialise(self, double t) noexcept nogil
    cdef int integrate(self, double t, double *at, int task) noexcept nogil
    cdef double first_step(self, double t) noexcept nogil
    cdef int check_state(self, double t) noexcept nogil

    cdef void *made(self, void *pointer, str what) except NULL
    cdef int check(self, int status) except -1
    cdef void *vector(self, array) except NULL
    cdef int fail(self, int status, const char *what, double t) noexcept nogil
    cdef double now(self) noexcept nogil
    cdef double tolerance(self, size_t index, double rtol, const double *state) noexcept nogil
    cdef bint place(self, void **inputs, double t, const double *state, size_t size) noexcept nogil
    cdef int outcome_of(self, Evaluator evaluator, double *out) noexcept nogil
    cdef int factor(
        self, const double *state, double of_state, double of_rate, double of_identity,
        const char *is_differential,
    ) noexcept nogil
    cdef int solve_blocks(self, const double *b, double *x, size_t first, size_t end) noexcept nogil
    cdef int evaluate_roots(self, double t, const double *state, double *levels) noexcept nogil
    cdef int record_events(self, double t) noexcept nogil
    cdef int start_segment(self) noexcept nogil
    cdef int restart(self, double t) noexcept nogil
    cdef int cross_breakpoint(self) noexcept nogil
    cdef int step_to(self, double t, double *at) noexcept nogil
    cdef int meet_root(self, double t) noexcept nogil
    cdef int advance_in_segment(self, double t) noexcept nogil
    cdef int advance(self, double t) noexcept nogil
