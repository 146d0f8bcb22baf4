from cyxla.capi cimport cyxla_executable, cyxla_status


# Cython looks every class of a cimported module up when the importing module loads. This one is
# named after CYXLA_ABI_VERSION, so a module built for another ABI is refused at import.
cdef class _abi_0:
    pass

# Raises the cx.CyxlaError for a status other than CYXLA_OK, with this thread's message.
cdef int cyxla_check(cyxla_status status) except -1 nogil

# The executable of a cx.Executable or a cx.CompiledFunction. It is borrowed: keep the object
# alive, or retain the executable, or make a context.
cdef cyxla_executable *cyxla_executable_of(object owner) except NULL
