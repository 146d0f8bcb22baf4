# cython: boundscheck=False, wraparound=False
"""The usual conversions of arguments. `arguments.convert` has the rules, and takes all others."""

cimport numpy as np
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_CheckExact
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.ref cimport Py_INCREF, Py_TYPE
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t
from libc.string cimport strcmp

np.import_array()

cdef extern from "numpy/arrayobject.h":
    object from_array "PyArray_FromArray"(np.ndarray array, np.dtype dtype, int flags)
    void scalar_value "PyArray_ScalarAsCtype"(object scalar, void *out)
    bint is_scalar "PyArray_CheckAnyScalarExact"(object value)


cdef inline bint put_real(double number, int kind, void *out, size_t at) noexcept:
    if kind == np.NPY_DOUBLE:
        (<double *>out)[at] = number
        return True
    if kind != np.NPY_FLOAT:
        return False
    (<float *>out)[at] = <float>number
    return isfinite(<float>number) or not isfinite(number)


cdef inline bint put_whole(int64_t number, int kind, void *out, size_t at) noexcept:
    if kind == np.NPY_INT64:
        (<int64_t *>out)[at] = number
    elif kind == np.NPY_INT32:
        (<int32_t *>out)[at] = <int32_t>number
        return number == <int32_t>number
    elif kind == np.NPY_FLOAT:
        (<float *>out)[at] = <float>number
    else:
        return put_real(<double>number, kind, out, at)
    return True


cdef inline bint put(value, int kind, void *out, size_t at) noexcept:
    cdef int overflow = 0
    if PyFloat_CheckExact(value) or type(value) is FLOAT64:
        return put_real(PyFloat_AS_DOUBLE(value), kind, out, at)
    if not PyLong_CheckExact(value):
        return False
    return put_whole(PyLong_AsLongLongAndOverflow(value, &overflow), kind, out, at) and not overflow


cdef object FLOAT64 = np.PyArray_DescrFromType(np.NPY_DOUBLE).type


cdef bint convert_number(value, np.dtype dtype, void *out) except -1:
    """Whether it could write the value to `out`, which has room for eight bytes."""
    if put(value, dtype.type_num, out, 0):
        return True
    if type(value) is bool and dtype.type_num == np.NPY_BOOL:
        (<char *>out)[0] = value is True
        return True
    if <void *>Py_TYPE(value) != <void *>dtype.typeobj or dtype.itemsize > 8:
        return False
    scalar_value(value, out)
    return True


cdef bint fill(
    value, const np.npy_intp *shape, size_t rank, int kind, void *out, size_t at
) noexcept:
    """From nested lists of Python's numbers."""
    cdef Py_ssize_t index
    if rank == 0:
        return put(value, kind, out, at)
    if (type(value) is not list and type(value) is not tuple) or len(value) != shape[0]:
        return False
    for index in range(shape[0]):
        if not fill(value[index], shape + 1, rank - 1, kind, out, at * shape[0] + index):
            return False
    return True


cdef object narrowed(np.ndarray array, int kind):
    cdef np.ndarray wide = np.PyArray_GETCONTIGUOUS(array)
    cdef np.ndarray made = np.PyArray_SimpleNew(wide.ndim, wide.shape, kind)
    cdef const void *source = np.PyArray_DATA(wide)
    cdef void *out = np.PyArray_DATA(made)
    cdef size_t at, count = np.PyArray_SIZE(wide)
    cdef bint fits = True
    for at in range(count if kind == np.NPY_FLOAT else 0):
        fits &= put_real((<const double *>source)[at], np.NPY_FLOAT, out, at)
    for at in range(count if kind == np.NPY_INT32 else 0):
        fits &= put_whole((<const int64_t *>source)[at], np.NPY_INT32, out, at)
    return made if fits else None


cdef object convert_array(value, const capi.cyxla_spec *spec, np.dtype dtype):
    """A contiguous array of the spec's shape and dtype; or None, if that takes more thought."""
    cdef const np.npy_intp *shape = <const np.npy_intp *>spec.shape
    cdef int given, wanted = dtype.type_num
    cdef bint is_real = wanted == np.NPY_DOUBLE or wanted == np.NPY_FLOAT
    cdef np.ndarray array
    cdef size_t axis
    if type(value) is list or type(value) is tuple:
        if not (is_real or wanted == np.NPY_INT64 or wanted == np.NPY_INT32) or not spec.bytes:
            return None
        array = np.PyArray_SimpleNew(<int>spec.rank, <np.npy_intp *>shape, wanted)
        return array if fill(value, shape, spec.rank, wanted, np.PyArray_DATA(array), 0) else None
    if np.PyArray_CheckExact(value):
        array = <np.ndarray>value
    elif is_scalar(value) or strcmp(Py_TYPE(value).tp_name, "jaxlib._jax.ArrayImpl") == 0:
        array = np.PyArray_FROM_O(value)
    else:
        return None
    if <size_t>array.ndim != spec.rank:
        return None
    for axis in range(spec.rank):
        if array.shape[axis] != shape[axis]:
            return None
    given = np.PyArray_TYPE(array)
    if (given == np.NPY_DOUBLE and wanted == np.NPY_FLOAT) or (
        given == np.NPY_INT64 and wanted == np.NPY_INT32
    ):
        return narrowed(array, wanted) if np.PyArray_ISBEHAVED_RO(array) else None
    if not (
        (given == wanted and given < np.NPY_OBJECT)
        or (is_real and (np.PyTypeNum_ISINTEGER(given) or given == np.NPY_FLOAT))
        or (given == np.NPY_INT32 and wanted == np.NPY_INT64)
    ):
        return None
    Py_INCREF(dtype)  # the array takes this reference
    return from_array(array, dtype, np.NPY_ARRAY_CARRAY_RO | np.NPY_ARRAY_FORCECAST)
