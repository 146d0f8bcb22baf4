cimport numpy as np

from cyxla cimport capi


cdef bint convert_number(value, np.dtype dtype, void *out) except -1
cdef object convert_array(value, const capi.cyxla_spec *spec, np.dtype dtype)
