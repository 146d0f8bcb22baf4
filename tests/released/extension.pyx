"""Another package's module, which is built against the released declarations."""

from cyxla cimport (
    cyxla_call, cyxla_check, cyxla_context, cyxla_context_create, cyxla_context_destroy,
    cyxla_executable_of, cyxla_execute, cyxla_input, cyxla_version
)


def version():
    return cyxla_version().decode()


def describe(function):
    spec = cyxla_input(cyxla_executable_of(function), 0)
    return spec.name.decode(), spec.rank, spec.shape[0], spec.bytes


def iterate(function, double[::1] x, int count):
    cdef cyxla_context *context
    cdef const void *source = &x[0]
    cdef void *result = &x[0]
    cyxla_check(cyxla_context_create(cyxla_executable_of(function), &context))
    try:
        with nogil:
            for _ in range(count):
                cyxla_check(cyxla_execute(context, &source, &result))
    finally:
        cyxla_context_destroy(context)


def fail(function):
    executable = cyxla_executable_of(function)
    with nogil:
        cyxla_check(cyxla_call(executable, NULL, NULL))
