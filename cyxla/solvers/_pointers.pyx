"""A handle on one of libcyxla's function pointers."""

from libc.stdint cimport uintptr_t

from cyxla cimport capi
from cyxla._runtime cimport cyxla_check, cyxla_executable_of


cdef dict CODES = {
    "generic": capi.CYXLA_GENERIC,
    "arrays": capi.CYXLA_ARRAYS,
    "scalars": capi.CYXLA_SCALARS,
    "quad": capi.CYXLA_QUAD,
    "log_density": capi.CYXLA_LOG_DENSITY,
}
MOST_ARGUMENTS = {
    "arrays": capi.CYXLA_ARRAYS_LIMIT,
    "scalars": capi.CYXLA_SCALARS_LIMIT,
    "quad": capi.CYXLA_QUAD_LIMIT,
}


cdef class NativePointer:
    cdef capi.cyxla_pointer *pointer

    def __cinit__(self, executable, str convention):
        cdef capi.cyxla_executable *native = cyxla_executable_of(executable)
        cyxla_check(capi.cyxla_pointer_create(native, CODES[convention], &self.pointer))

    def __dealloc__(self):
        with nogil:
            capi.cyxla_pointer_destroy(self.pointer)

    @property
    def address(self):
        return <uintptr_t>capi.cyxla_pointer_address(self.pointer)

    @property
    def error(self):
        cdef const char *text = capi.cyxla_pointer_error(self.pointer)
        return None if text == NULL else text.decode(errors="replace")
