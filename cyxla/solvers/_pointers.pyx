"""A handle on one trampoline."""

import os

from libc.errno cimport errno
from libc.stdint cimport uintptr_t

from cyxla._runtime cimport cyxla_executable_of
from cyxla.capi cimport cyxla_executable

from cyxla.errors import Unsupported


cdef extern from "trampolines.h" nogil:
    ctypedef enum cx_convention:
        CX_GENERIC, CX_ARRAYS, CX_SCALARS, CX_QUAD
    enum:
        CX_MOST_ARRAYS, CX_MOST_SCALARS, CX_MOST_QUAD_ARGUMENTS
    ctypedef struct cx_trampoline

    cx_trampoline *cx_trampoline_create(cyxla_executable *executable, cx_convention convention)
    void cx_trampoline_destroy(cx_trampoline *trampoline)
    void *cx_trampoline_code(const cx_trampoline *trampoline)
    const char *cx_trampoline_failure(cx_trampoline *trampoline)


cdef dict CODES = {
    "generic": CX_GENERIC, "arrays": CX_ARRAYS, "scalars": CX_SCALARS, "quad": CX_QUAD
}
MOST_ARGUMENTS = {
    "arrays": CX_MOST_ARRAYS, "scalars": CX_MOST_SCALARS, "quad": CX_MOST_QUAD_ARGUMENTS
}


cdef class Trampoline:
    cdef cx_trampoline *pointer

    def __cinit__(self, executable, str convention):
        self.pointer = cx_trampoline_create(cyxla_executable_of(executable), CODES[convention])
        cdef int reason = errno
        if self.pointer == NULL:
            raise Unsupported(f"Cannot make executable memory: {os.strerror(reason)}.")

    def __dealloc__(self):
        with nogil:
            cx_trampoline_destroy(self.pointer)

    @property
    def address(self):
        return <uintptr_t>cx_trampoline_code(self.pointer)

    @property
    def failure(self):
        cdef const char *text = cx_trampoline_failure(self.pointer)
        return None if text == NULL else text.decode(errors="replace")
