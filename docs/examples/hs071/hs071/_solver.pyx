"""Ipopt's callbacks, each one call of a compiled function. None takes the GIL."""

from cyxla cimport (
    CYXLA_OK, cyxla_check, cyxla_context, cyxla_context_create, cyxla_context_destroy,
    cyxla_executable_of, cyxla_execute
)


cdef extern from "IpStdCInterface.h" nogil:
    ctypedef unsigned char bool
    ctypedef void *IpoptProblem
    IpoptProblem CreateIpoptProblem(
        int n, double *x_lower, double *x_upper, int m, double *g_lower, double *g_upper,
        int jacobian_size, int hessian_size, int index_style,
        bool (*f)(int, double *, bool, double *, void *) noexcept nogil,
        bool (*g)(int, double *, bool, int, double *, void *) noexcept nogil,
        bool (*gradient)(int, double *, bool, double *, void *) noexcept nogil,
        bool (*jacobian)(
            int, double *, bool, int, int, int *, int *, double *, void *
        ) noexcept nogil,
        bool (*hessian)(
            int, double *, bool, double, int, double *, bool, int, int *, int *, double *, void *
        ) noexcept nogil,
    )
    bool AddIpoptIntOption(IpoptProblem problem, char *name, int value)
    bool AddIpoptStrOption(IpoptProblem problem, char *name, char *value)
    int IpoptSolve(
        IpoptProblem problem, double *x, double *g, double *objective, double *multipliers,
        double *lower_multipliers, double *upper_multipliers, void *user
    )
    void FreeIpoptProblem(IpoptProblem problem)


cdef enum:
    OBJECTIVE, GRADIENT, CONSTRAINTS, JACOBIAN, HESSIAN, FUNCTION_COUNT


cdef bool call(void *contexts, int function, const void *x, void *result) noexcept nogil:
    return cyxla_execute((<cyxla_context **>contexts)[function], &x, &result) == CYXLA_OK


cdef bool objective(int n, double *x, bool new, double *value, void *contexts) noexcept nogil:
    return call(contexts, OBJECTIVE, x, value)


cdef bool gradient(int n, double *x, bool new, double *values, void *contexts) noexcept nogil:
    return call(contexts, GRADIENT, x, values)


cdef bool constraints(
    int n, double *x, bool new, int m, double *values, void *contexts
) noexcept nogil:
    return call(contexts, CONSTRAINTS, x, values)


cdef bool jacobian(
    int n, double *x, bool new, int m, int size, int *rows, int *columns, double *values,
    void *contexts
) noexcept nogil:
    cdef int at
    if values != NULL:
        return call(contexts, JACOBIAN, x, values)
    for at in range(size):  # without values, Ipopt asks for the structure: dense, row by row
        rows[at], columns[at] = at // n, at % n
    return True


cdef bool hessian(
    int n, double *x, bool new, double factor, int m, double *multipliers, bool new_multipliers,
    int size, int *rows, int *columns, double *values, void *contexts
) noexcept nogil:
    cdef cyxla_context *context = (<cyxla_context **>contexts)[<int>HESSIAN]
    cdef const void *inputs[3]
    cdef void *output = values
    cdef int row, column, at = 0
    if values != NULL:
        inputs[0], inputs[1], inputs[2] = x, &factor, multipliers
        return cyxla_execute(context, inputs, &output) == CYXLA_OK
    for row in range(n):
        for column in range(row + 1):
            rows[at], columns[at] = row, column
            at += 1
    return True


def solve(
    functions, double[::1] x, double[::1] lower, double[::1] upper, double[::1] g_lower,
    double[::1] g_upper
):
    """Solves from `x`, in place, with the five functions in the order of the enum above."""
    cdef cyxla_context *contexts[<int>FUNCTION_COUNT]
    cdef int n = len(x), m = len(g_lower), status, at
    cdef double optimum = 0
    cdef IpoptProblem problem = CreateIpoptProblem(
        n, &lower[0], &upper[0], m, &g_lower[0], &g_upper[0], n * m, n * (n + 1) // 2, 0,
        objective, constraints, gradient, jacobian, hessian
    )
    if problem == NULL:
        raise ValueError("Ipopt refused the problem's sizes.")
    for at in range(FUNCTION_COUNT):
        contexts[at] = NULL
    try:
        for at in range(FUNCTION_COUNT):
            cyxla_check(cyxla_context_create(cyxla_executable_of(functions[at]), &contexts[at]))
        AddIpoptIntOption(problem, "print_level", 0)
        AddIpoptStrOption(problem, "sb", "yes")
        with nogil:
            status = IpoptSolve(problem, &x[0], NULL, &optimum, NULL, NULL, NULL, contexts)
        return status, optimum
    finally:
        FreeIpoptProblem(problem)
        for at in range(FUNCTION_COUNT):
            cyxla_context_destroy(contexts[at])
