"""The FFI handler through which a running program calls back into Python."""

import atexit

from cpython.buffer cimport PyBUF_WRITE
from cpython.exc cimport PyErr_SetInterrupt
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from cyxla._clocks cimport sleep_a_millisecond


cdef extern from "Python.h" nogil:
    """
    static _Atomic int cyxla_running, cyxla_closing;
    static void cyxla_count_running(int change) { cyxla_running += change; }
    """
    int Py_IsInitialized()
    int running "cyxla_running"
    int closing "cyxla_closing"
    void count_running "cyxla_count_running"(int change)


cdef extern from "xla_abi/ffi.h" nogil:
    enum:
        XLA_FFI_METADATA_QUERY, XLA_FFI_UNKNOWN

    ctypedef struct xla_ffi_error
    ctypedef struct xla_ffi_Api_Version:
        pass
    ctypedef struct xla_ffi_Api:
        xla_ffi_Api_Version api_version
    ctypedef struct xla_ffi_Metadata:
        xla_ffi_Api_Version api_version
        unsigned traits
    ctypedef struct xla_ffi_metadata_query:
        int type
        xla_ffi_Metadata *metadata
    ctypedef struct xla_ffi_Buffer:
        int dtype
        void *data
        int64_t rank
        const int64_t *dims
    ctypedef struct xla_ffi_Scalar:
        const void *value
    ctypedef struct xla_ffi_Args:
        int64_t size
        xla_ffi_Buffer **args
    ctypedef struct xla_ffi_Rets:
        int64_t size
        xla_ffi_Buffer **rets
    ctypedef struct xla_ffi_Attrs:
        void **attrs
    ctypedef struct xla_ffi_CallFrame:
        void *extension_start
        const xla_ffi_Api *api
        xla_ffi_Args args
        xla_ffi_Rets rets
        xla_ffi_Attrs attrs

    xla_ffi_error *xla_ffi_fail(const xla_ffi_Api *api, int code, const char *message)


cdef enum:
    PATIENCE = 2000  # milliseconds that the exit and a callback wait for each other

cdef object dispatch = None


cdef class Closer:
    """Lets running callbacks end as Python exits, and admits no more.

    Python ends a thread that asks for the GIL too late, which inside a plugin aborts the process.
    atexit drops this object after its last function, so those can still use callbacks.
    """

    cdef bint exiting  # a forked child may drop it without exiting

    def __call__(self):
        self.exiting = True

    def __dealloc__(self):
        global closing
        closing = self.exiting
        with nogil:
            for _ in range(PATIENCE):
                if not (closing and running):
                    break
                sleep_a_millisecond()


atexit.register(Closer())


cdef list describe(xla_ffi_Buffer **buffers, int64_t count):
    cdef int64_t index, axis
    return [
        (
            buffers[index].dtype,
            tuple([buffers[index].dims[axis] for axis in range(buffers[index].rank)]),
            <uintptr_t>buffers[index].data,
        )
        for index in range(count)
    ]


cdef xla_ffi_error *call_python(xla_ffi_CallFrame *frame) noexcept with gil:
    cdef const xla_ffi_Scalar *index = <const xla_ffi_Scalar *>frame.attrs.attrs[0]
    cdef bytes message
    try:
        failure = dispatch(
            (<const uint64_t *>index.value)[0],
            describe(frame.args.args, frame.args.size),
            describe(frame.rets.rets, frame.rets.size),
        )
        if failure is None:
            return NULL
        message = failure.encode(errors="replace")
    except KeyboardInterrupt:
        message = b"the host callback was interrupted"
        PyErr_SetInterrupt()
    except BaseException:
        message = b"the host callback could not be called"
    return xla_ffi_fail(frame.api, XLA_FFI_UNKNOWN, message)


cdef xla_ffi_error *handle(xla_ffi_CallFrame *frame) noexcept nogil:
    cdef xla_ffi_metadata_query *query = <xla_ffi_metadata_query *>frame.extension_start
    if query != NULL and query.type == XLA_FFI_METADATA_QUERY:
        query.metadata.api_version = frame.api.api_version
        query.metadata.traits = 0
        return NULL
    cdef xla_ffi_error *error = NULL
    count_running(1)
    cdef bint admitted = not closing and Py_IsInitialized()
    if admitted:
        error = call_python(frame)
    count_running(-1)
    if admitted:
        return error
    for _ in range(PATIENCE):  # until the failure can no longer raise in a daemon thread
        if not Py_IsInitialized():
            break
        sleep_a_millisecond()
    return xla_ffi_fail(frame.api, XLA_FFI_UNKNOWN, b"Python has exited")


def install(function):
    """Routes callbacks to `function`, and returns the handler's address."""
    global dispatch
    dispatch = function
    return <uintptr_t>handle


def memory_at(uintptr_t address, Py_ssize_t size):
    return PyMemoryView_FromMemory(<char *>address, size, PyBUF_WRITE)
