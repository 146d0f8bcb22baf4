# The part of SUNDIALS 6 and 7 that is used. `sunindextype` has 32 or 64 bits, by the build. It is
# passed in 64 bits and read as an int, which is right for both, since it travels in a register.

cimport cython

ctypedef long long index
ctypedef int (*of_one)(void *owner) noexcept nogil
ctypedef int (*of_two)(void *owner, void *value) noexcept nogil
ctypedef int (*of_three)(void *owner, void *first, void *second) noexcept nogil
ctypedef int (*set_real)(void *memory, double value) noexcept nogil
ctypedef int (*set_integer)(void *memory, long value) noexcept nogil
ctypedef void (*destroy)(void *owner) noexcept nogil
ctypedef int (*linear_solve)(void *solver, void *matrix, void *x, void *b, double) noexcept nogil

cdef enum:
    COUNTER_COUNT = 4


@cython.final
cdef class Sundials:
    cdef readonly str name
    cdef void *communicator
    cdef of_two counters[COUNTER_COUNT]
    cdef int solve_slot
    cdef void *vector_functions[8]  # see vectors.h

    # Of both integrators, without their prefixes.
    cdef int (*GetDky)(void *memory, double t, int order, void *y) noexcept nogil
    cdef int (*RootInit)(void *memory, int count, void *function) noexcept nogil
    cdef int (*SStolerances)(void *memory, double rtol, double atol) noexcept nogil
    cdef int (*SVtolerances)(void *memory, double rtol, void *atol) noexcept nogil
    cdef of_one SetNoInactiveRootWarn
    cdef of_two GetCurrentStep, GetCurrentTime, GetRootInfo, SetRootDirection, SetUserData
    cdef of_three SetLinearSolver
    cdef set_real SetInitStep, SetMaxStep, SetStopTime
    cdef set_integer SetMaxNumSteps
    cdef destroy Free
    cdef of_three SetErrHandlerFn  # NULL in version 7, which has the next two
    cdef of_one SUNContext_ClearErrHandlers
    cdef of_three SUNContext_PushErrHandler

    cdef int (*CVode)(void *memory, double to, void *y, double *at, int task) noexcept nogil
    cdef void *(*CVodeCreate)(int method, void *context) noexcept nogil
    cdef int (*CVodeInit)(void *memory, void *rhs, double t, void *y) noexcept nogil
    cdef int (*CVodeReInit)(void *memory, double t, void *y) noexcept nogil
    cdef of_two CVodeSetLinSysFn, CVodeSetNonlinearSolver
    cdef set_integer CVodeSetJacEvalFrequency, CVodeSetMaxHnilWarns

    cdef int (*IDASolve)(
        void *memory, double to, double *at, void *y, void *rate, int task
    ) noexcept nogil
    cdef void *(*IDACreate)(void *context) noexcept nogil
    cdef int (*IDAInit)(void *memory, void *residual, double t, void *y, void *rate) noexcept nogil
    cdef int (*IDAReInit)(void *memory, double t, void *y, void *rate) noexcept nogil
    cdef of_two IDASetJacFn
    cdef set_integer IDASetMaxErrTestFails, IDASetMaxConvFails

    cdef void (*N_VConst)(double value, void *vector) noexcept nogil
    cdef double *(*N_VGetArrayPointer)(void *vector) noexcept nogil
    cdef void *(*N_VNew_Serial)(index size, void *context) noexcept nogil
    cdef void *(*SUNDenseMatrix)(index rows, index columns, void *context) noexcept nogil
    cdef void *(*SUNLinSol_Dense)(void *y, void *matrix, void *context) noexcept nogil
    cdef void **(*SUNLinSolNewEmpty)(void *context) noexcept nogil
    cdef void *(*SUNNonlinSol_FixedPoint)(void *y, int depth, void *context) noexcept nogil
    cdef linear_solve SUNLinSolSolve
    cdef of_one SUNContext_Free, SUNLinSolFree, SUNNonlinSolFree
    cdef of_two SUNContext_Create
    cdef destroy N_VDestroy, SUNLinSolFreeEmpty, SUNMatDestroy
    cdef int (*denseGETRF)(double **columns, index m, index n, void *pivots) noexcept nogil
    cdef void (*denseGETRS)(double **columns, index n, void *pivots, double *b) noexcept nogil
    cdef int (*bandGBTRF)(
        double **columns, index n, index upper, index lower, index stored, void *pivots
    ) noexcept nogil
    cdef void (*bandGBTRS)(
        double **columns, index n, index stored, index lower, void *pivots, double *b
    ) noexcept nogil

    cdef void *new_context(self) except NULL
    cdef void *new_solver(self, void *context, linear_solve solve, void *content) except NULL
    cdef long steps(self, void *memory) noexcept nogil
    cdef void add_counts(self, void *memory, long *totals) noexcept nogil
    cdef dict named(self, const long *totals)
