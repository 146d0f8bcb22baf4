"""Checks of float64 vectors. With NumPy's functions they take longer than a small solve."""

cimport numpy as np
from libc.math cimport isfinite

np.import_array()


cdef double *doubles(np.ndarray array, Py_ssize_t size) except? NULL:
    if np.PyArray_TYPE(array) != np.NPY_DOUBLE or not np.PyArray_ISCARRAY_RO(array):
        raise TypeError("The array must be float64 and C-contiguous.")
    if np.PyArray_SIZE(array) != size:
        raise ValueError(f"The array must have {size} elements.")
    return <double *>np.PyArray_DATA(array)


def first_not_finite(np.ndarray vector not None):
    """The index of the first NaN or infinity, or None."""
    cdef Py_ssize_t index, size = np.PyArray_SIZE(vector)
    cdef const double *values = doubles(vector, size)
    for index in range(size):
        if not isfinite(values[index]):
            return index
    return None


def first_turn(np.ndarray vector not None):
    """The index of the first value that moves against the way from the first to the last."""
    cdef Py_ssize_t index, size = np.PyArray_SIZE(vector)
    cdef const double *values = doubles(vector, size)
    cdef double sign = -1 if size and values[size - 1] < values[0] else 1
    for index in range(1, size):
        if sign * values[index] < sign * values[index - 1]:
            return index
    return None
