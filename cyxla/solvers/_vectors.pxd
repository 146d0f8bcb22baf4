cimport numpy as np


# The memory of a C-contiguous float64 array with that many elements; any other array is an error.
cdef double *doubles(np.ndarray array, Py_ssize_t size) except? NULL
