# cython: boundscheck=False, wraparound=False
"""Runs a program that takes a block of items over a batch of any shape."""

cimport numpy as np
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy

from cyxla cimport capi
from cyxla._call cimport Runner
from cyxla._runtime cimport cyxla_check

import numpy

np.import_array()

cdef enum:
    MOST_AXES = 64
    BLOCKS_BETWEEN_SIGNALS = 4096

cdef enum Kind:
    IN_ORDER  # the batch's items follow each other
    REPEATED  # one item stands for them all
    STRIDED
    WHOLE  # the program takes one item of it, and no block


cdef struct Operand:
    Kind kind
    char *data
    char *buffer
    size_t item
    np.npy_intp strides[MOST_AXES]  # along the batch's axes


cdef inline void copy_run(
    char *out, const char *source, np.npy_intp stride, size_t item, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t k
    if stride == <np.npy_intp>item:
        memcpy(out, source, count * item)
    elif item == 8:
        for k in range(count):
            memcpy(out + 8 * k, source + k * stride, 8)
    else:
        for k in range(count):
            memcpy(out + k * item, source + k * stride, item)


cdef inline void repeat_last(char *item, size_t size, size_t count) noexcept nogil:
    """Until there are `count` of them, by doubling."""
    cdef size_t done = 1
    while done < count:
        memcpy(item + done * size, item, min(done, count - done) * size)
        done *= 2


cdef inline size_t room_for(const Operand *x, size_t block) noexcept:
    return (x.item * block + 63) // 64 * 64


cdef void gather(
    Operand *x, const np.npy_intp *shape, int rank, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """Copies items to the buffer, a row of the batch at a time."""
    cdef Py_ssize_t rest, run, done = 0
    cdef const char *source
    cdef int axis
    while done < count:
        source, rest = x.data, first + done
        run = min(count - done, shape[rank - 1] - rest % shape[rank - 1])
        for axis in range(rank - 1, -1, -1):
            source += rest % shape[axis] * x.strides[axis]
            rest //= shape[axis]
        copy_run(x.buffer + done * x.item, source, x.strides[rank - 1], x.item, run)
        done += run


cdef void describe(Operand *x, np.ndarray array, int core, const np.npy_intp *shape, int rank):
    """Its last `core` axes are contiguous, and the others broadcast to the batch."""
    cdef int axis, own
    cdef np.npy_intp expected = x.item
    cdef bint is_in_order = True, is_repeated = True
    for axis in range(rank - 1, -1, -1):
        own = array.ndim - core - (rank - axis)
        x.strides[axis] = array.strides[own] if own >= 0 and array.shape[own] > 1 else 0
        is_in_order &= shape[axis] == 1 or x.strides[axis] == expected
        is_repeated &= x.strides[axis] == 0
        expected *= shape[axis]
    x.kind = IN_ORDER if is_in_order else REPEATED if is_repeated else STRIDED


def run(Runner runner not None, Py_ssize_t block, list arrays, tuple cores, tuple batch):
    """`arrays` are the inputs and then the outputs, which are contiguous.

    `cores` has the number of each one's own axes, or -1 if the program takes it whole.
    """
    cdef Py_ssize_t k, total = 1, count = len(arrays), inputs = runner.input_count
    cdef int axis, rank = max(len(batch), 1)
    cdef np.npy_intp shape[MOST_AXES]
    cdef size_t room = 0
    cdef char *buffers = NULL
    shape[0] = 1
    for axis in range(len(batch)):
        shape[axis] = batch[axis]
        total *= shape[axis]
    cdef Operand *operands = <Operand *>PyMem_Calloc(count, sizeof(Operand) + sizeof(void *))
    if operands == NULL:
        raise MemoryError
    cdef void **pointers = <void **>(operands + count)
    cdef Operand *x
    cdef Py_ssize_t first = 0, end
    cdef capi.cyxla_status status
    try:
        for k in range(count):
            x = &operands[k]
            x.data, x.kind = <char *>np.PyArray_DATA(<np.ndarray?>arrays[k]), WHOLE
            if k < inputs:
                x.item = capi.cyxla_input(runner.executable, k).bytes // block
            else:
                x.item = capi.cyxla_output(runner.executable, k - inputs).bytes // block
            if cores[k] >= 0:
                describe(x, arrays[k], cores[k], shape, rank)
                room += room_for(x, block)
        buffers = <char *>PyMem_Malloc(room)
        if buffers == NULL:
            raise MemoryError
        for k in range(count):
            x = &operands[k]
            if x.kind != WHOLE:
                room -= room_for(x, block)
                x.buffer = buffers + room
            if x.kind == REPEATED and total:
                memcpy(x.buffer, x.data, x.item)
                repeat_last(x.buffer, x.item, block)
        while first < total:
            end = min(total, first + block * BLOCKS_BETWEEN_SIGNALS)
            with nogil:
                status = run_blocks(
                    runner.executable, operands, pointers, inputs, count, shape, rank, block,
                    first, end,
                )
            cyxla_check(status)
            PyErr_CheckSignals()
            first = end
    finally:
        PyMem_Free(buffers)
        PyMem_Free(operands)


cdef capi.cyxla_status run_blocks(
    capi.cyxla_executable *executable, Operand *operands, void **pointers, Py_ssize_t inputs,
    Py_ssize_t count, const np.npy_intp *shape, int rank, Py_ssize_t block, Py_ssize_t first,
    Py_ssize_t end,
) noexcept nogil:
    """A short block is filled with its last item, at which the function is known to be at home."""
    cdef Py_ssize_t k, size
    cdef Operand *x
    cdef capi.cyxla_status status = capi.CYXLA_OK
    while first < end and status == capi.CYXLA_OK:
        size = min(block, end - first)
        for k in range(count):
            x = &operands[k]
            pointers[k] = x.data if x.kind == WHOLE else x.buffer
            if x.kind == IN_ORDER and size == block:
                pointers[k] = x.data + first * x.item
            elif k < inputs and (x.kind == IN_ORDER or x.kind == STRIDED):
                gather(x, shape, rank, first, size)
                repeat_last(x.buffer + (size - 1) * x.item, x.item, block - size + 1)
        status = capi.cyxla_call(executable, <const void **>pointers, pointers + inputs)
        for k in range(inputs, count if size < block else 0):
            x = &operands[k]
            memcpy(x.data + first * x.item, x.buffer, size * x.item)
        first += size
    return status


def run_again(dict plans, tuple args, x64):
    """The results, if the arguments are contiguous arrays like those of a plan; otherwise None.

    A plan has the arguments of `run` without the arrays, and the shape and dtype of each result.
    """
    cdef list key = [x64], arrays = list(args)
    for value in args:
        if not (np.PyArray_CheckExact(value) and np.PyArray_ISCARRAY_RO(<np.ndarray>value)):
            return None
        key += (<object>value).shape, (<np.ndarray>value).descr
    plan = plans.get(tuple(key))
    if plan is None:
        return None
    runner, block, cores, batch, results = plan
    arrays += [numpy.empty(shape, dtype) for shape, dtype in results]
    run(runner, block, arrays, cores, batch)
    return arrays[len(args):]
