cimport cython
cimport numpy as np


@cython.final
cdef class Packing:
    cdef tuple types  # the shape and dtype of each array
    cdef Py_ssize_t count, size
    cdef np.npy_intp[::1] offsets
    cdef np.npy_intp[::1] words  # as `_selecting` describes those arrays


@cython.final
cdef class Block:
    cdef Packing packing
    cdef np.ndarray memory

    cdef void point(self, void **pointers) noexcept


cdef Block new_block(Packing packing)


@cython.final
cdef class Tree:
    cdef int kind
    cdef tuple children, keys
    cdef object structure, node_type, node_data
    cdef readonly Py_ssize_t size

    cdef tuple flatten(self, value)
    cdef int take(self, value, tuple leaves, Py_ssize_t at) except -1
    cdef object build(self, list leaves, Py_ssize_t at)
