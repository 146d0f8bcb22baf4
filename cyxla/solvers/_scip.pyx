"""Python's way to the expression handler. SCIP's objects come as addresses."""

from array import array

from libc.stdint cimport uint64_t, uintptr_t

from cyxla._runtime cimport cyxla_executable_of
from cyxla.capi cimport cyxla_executable

from cyxla.errors import ExecutionError

ctypedef void (*any_function)() noexcept nogil


cdef extern from "scip_handler.h" nogil:
    ctypedef struct cx_convex:
        cyxla_executable *executable
        const void *constants
        const double *anchor
        const char *name
        uint64_t identity

    bint cx_convex_value(const cx_convex *function, const double *point, double *value)
    const char *cx_tangents_failure()
    void cx_tangents_forget_failure()
    void *cx_scip_watch(void *scip)
    const char *cx_scip_symbol(size_t index)
    void cx_scip_bind(size_t index, any_function address)
    bint cx_scip_owns(void *scip, void *variable)
    int cx_scip_constrain(void *scip, const cx_convex *function, void **variables, void *epigraph)


def bind(address_of):
    """Looks each of SCIP's functions up by its name."""
    cdef size_t index = 0
    while cx_scip_symbol(index) != NULL:
        cx_scip_bind(index, <any_function><uintptr_t>address_of(cx_scip_symbol(index).decode()))
        index += 1


def owns(uintptr_t scip, uintptr_t variable):
    return cx_scip_owns(<void *>scip, <void *>variable)


cdef cx_convex convex(executable, bytes constants, bytes anchor, bytes name, uint64_t identity):
    return cx_convex(
        cyxla_executable_of(executable),
        <const char *>constants,
        <const double *><const char *>anchor,
        name,
        identity,
    )


def value(executable, bytes constants, bytes anchor, bytes name, const double[::1] point):
    cdef cx_convex function = convex(executable, constants, anchor, name, 0)
    cdef double result
    cdef bint has_result, had_failed = cx_tangents_failure() != NULL
    with nogil:
        has_result = cx_convex_value(&function, &point[0], &result)
    if has_result:
        return result
    reason = failure()
    if not had_failed:  # else a solve is under way, which has yet to tell of it
        cx_tangents_forget_failure()
    raise ExecutionError(reason) if reason else MemoryError()


def constrain(
    uintptr_t scip, executable, bytes constants, bytes anchor, bytes name, uint64_t identity,
    variables, uintptr_t epigraph,
):
    cdef const unsigned long long[::1] addresses = array("Q", variables)
    cdef cx_convex function = convex(executable, constants, anchor, name, identity)
    return cx_scip_constrain(<void *>scip, &function, <void **>&addresses[0], <void *>epigraph)


def watch(uintptr_t scip):
    return <uintptr_t>cx_scip_watch(<void *>scip)


def failure():
    cdef const char *text = cx_tangents_failure()
    return None if text == NULL else text.decode(errors="replace")
