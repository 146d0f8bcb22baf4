# cython: boundscheck=False, wraparound=False
"""Calls from Python. Arrays that are already right pass here; `_converting` takes the others."""

cimport cython
cimport numpy as np
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_INCREF
from libc.stdlib cimport qsort

from cyxla cimport capi
from cyxla._runtime cimport cyxla_check, cyxla_executable_of
from cyxla._converting cimport convert_array, convert_number
from cyxla._trees cimport Block, Packing, new_block

import numpy

from cyxla import arguments

np.import_array()

cdef extern from "numpy/arrayobject.h":
    void *descr_pointer "PyArray_DESCR"(np.ndarray array)
    object new_array "PyArray_NewFromDescr"(
        void *kind, np.dtype descr, int rank, const np.npy_intp *shape, void *strides, void *data,
        int flags, void *base
    )

cdef extern from "Python.h":
    """
    #define cyxla_number_in(object) (&((PyFloatObject *)(object))->ob_fval)
    """
    object allocate "PyType_GenericAlloc"(void *kind, Py_ssize_t items)
    double *number_in "cyxla_number_in"(object number)

cdef enum:
    FEW = 16  # arrays whose pointers fit on the stack


class Scalar(numpy.float64):
    """A function's only result, if that is one float64.

    It is a Python float, as NLopt and others insist. Like an array of no axes, it can be written.
    """

    __slots__ = ()

    def __setitem__(self, index, value):
        array = numpy.array(self)
        array[index] = value
        number_in(self)[0] = array

    def __reduce__(self):
        return numpy.float64, (float(self),)

    def __repr__(self):
        return repr(numpy.float64(float(self)))


cdef object SCALAR = Scalar


cdef inline bint fits(value, const capi.cyxla_spec *spec, np.dtype dtype) noexcept:
    cdef np.ndarray array = <np.ndarray>value
    if <size_t>np.PyArray_NDIM(array) != spec.rank or not np.PyArray_ISCARRAY_RO(array):
        return False
    cdef size_t axis
    for axis in range(spec.rank):
        if np.PyArray_DIM(array, axis) != spec.shape[axis]:
            return False
    return descr_pointer(array) == <void *>dtype or np.PyArray_EquivTypes(
        <np.dtype>descr_pointer(array), dtype
    )


cdef int by_start(const void *left, const void *right) noexcept nogil:
    cdef const Span *a = <const Span *>left
    cdef const Span *b = <const Span *>right
    return -1 if (a.start < b.start if a.start != b.start else a.index < b.index) else 1


cdef inline bint overlaps_partly(
    const Span *spans, Py_ssize_t count, char *start, char *end
) noexcept:
    """Whether a range meets one of the sorted, disjoint spans without being exactly it."""
    cdef Py_ssize_t low = 0, middle
    while low < count:
        middle = (low + count) >> 1
        if spans[middle].start < end:
            low = middle + 1
        else:
            count = middle
    if not low or spans[low - 1].end <= start:
        return False
    return spans[low - 1].start != start or spans[low - 1].end != end


@cython.final
cdef class Runner:
    """Runs an executable on Python's arrays, from any number of threads."""

    def __cinit__(self, native, signature, bint keeps_gil):
        self.executable = cyxla_executable_of(native)
        self.native = native
        self.specs = signature.inputs + signature.outputs
        self.dtypes = tuple([spec.dtype for spec in self.specs])
        self.input_count = capi.cyxla_input_count(self.executable)
        self.output_count = capi.cyxla_output_count(self.executable)
        self.keeps_gil, self.accepted = keeps_gil, [None] * self.input_count
        self.native_specs = <const capi.cyxla_spec **>PyMem_Malloc(len(self.specs) * sizeof(void *))
        if self.native_specs == NULL:
            raise MemoryError
        cdef Py_ssize_t index
        for index in range(self.input_count):
            self.native_specs[index] = capi.cyxla_input(self.executable, index)
        for index in range(self.output_count):
            self.native_specs[self.input_count + index] = capi.cyxla_output(self.executable, index)
        self.gives_scalar = [(x.shape, x.dtype) for x in signature.outputs] == [((), numpy.float64)]

    def __dealloc__(self):
        PyMem_Free(self.native_specs)

    def call(self, tuple values):
        if self.output_count == 1:
            return self.execute(values, None, self.gives_scalar)[0]
        return tuple(self.execute(values, None, False))

    def run(self, tuple values, list out):
        return self.execute(values, out, False)

    cdef list take_inputs(self, tuple values, void **pointers, double *scalars):
        """Fills in the pointers, and returns any converted arrays, which must be kept alive."""
        cdef list converted = None
        cdef const capi.cyxla_spec *spec
        cdef Py_ssize_t index, end = 0
        cdef Packing packing
        for index in range(self.input_count):
            if index < end:
                continue
            value = values[index]
            if type(value) is Block:
                packing = (<Block>value).packing
                end = index + packing.count
                if packing is not self.accepted[index]:
                    if packing.types != tuple([(x.shape, x.dtype) for x in self.specs[index:end]]):
                        values = values[:index] + tuple(value.arrays()) + values[end:]
                        return [values, self.take_inputs(values, pointers, scalars)]
                    self.accepted[index] = packing
                (<Block>value).point(pointers + index)
                continue
            spec = self.native_specs[index]
            dtype = <np.dtype>self.dtypes[index]
            if not (np.PyArray_CheckExact(value) and fits(value, spec, dtype)):
                pointers[index] = &scalars[index]
                if spec.rank == 0 and spec.dtype == capi.CYXLA_FLOAT64 and PyFloat_Check(value):
                    scalars[index] = PyFloat_AS_DOUBLE(value)
                    continue
                if spec.rank == 0 and convert_number(value, dtype, &scalars[index]):
                    continue
                array = convert_array(value, spec, dtype)
                value = arguments.convert(self.specs[index], value) if array is None else array
                converted = converted or []
                converted.append(value)
            pointers[index] = np.PyArray_DATA(<np.ndarray>value)
        return converted

    cdef list make_outputs(self, void **pointers, list packings):
        cdef list results = [None] * self.output_count
        cdef const capi.cyxla_spec *spec
        cdef Py_ssize_t index, end = 0
        for index in range(self.output_count):
            if index < end:
                continue
            if packings is not None and packings[index] is not None:
                results[index] = new_block(packings[index])
                (<Block>results[index]).point(pointers + index)
                end = index + (<Packing>packings[index]).count
                continue
            spec = self.native_specs[self.input_count + index]
            dtype = self.dtypes[self.input_count + index]
            Py_INCREF(dtype)  # the array takes this reference
            results[index] = new_array(
                <void *>np.ndarray, <np.dtype>dtype, spec.rank, <const np.npy_intp *>spec.shape,
                NULL, NULL, 0, NULL
            )
            pointers[index] = np.PyArray_DATA(<np.ndarray>results[index])
        return results

    cdef list take_outputs(self, list out, void **pointers, Span *spans, list keep):
        """Checks `out`, and returns `keep` with copies of the inputs that it partly overlaps."""
        cdef const capi.cyxla_spec *spec
        cdef Py_ssize_t index, count = 0, first = self.input_count
        cdef char *start
        cdef size_t size
        if len(out) != self.output_count:
            arguments.refuse_count("`out` arrays", self.specs[first:], len(out))
        for index in range(first, first + self.output_count):
            value = out[index - first]
            spec = self.native_specs[index]
            if type(value) is SCALAR and spec.rank == 0 and spec.dtype == capi.CYXLA_FLOAT64:
                start = <char *>number_in(value)
            elif (
                np.PyArray_Check(value)
                and fits(value, spec, <np.dtype>self.dtypes[index])
                and np.PyArray_ISWRITEABLE(<np.ndarray>value)
            ):
                if not np.PyArray_CheckExact(value):
                    arguments.refuse_masked(f"`out` for {self.specs[index].name!r}", value)
                start = <char *>np.PyArray_DATA(<np.ndarray>value)
            else:
                return arguments.refuse_out(self.specs[index], value)
            pointers[index] = start
            if spec.bytes:
                spans[count] = Span(start, start + spec.bytes, index)
                count += 1
        if count > 1:
            qsort(spans, count, sizeof(Span), by_start)
        for index in range(1, count):
            if spans[index].start < spans[index - 1].end:
                index = max(spans[index].index, spans[index - 1].index)
                arguments.refuse_out(self.specs[index], out[index - first])
        for index in range(first):
            start, size = <char *>pointers[index], self.native_specs[index].bytes
            if size and overlaps_partly(spans, count, start, start + size):
                keep = keep or []
                keep.append(bytearray(start[:size]))
                pointers[index] = <char *><bytearray>keep[len(keep) - 1]
        return keep

    cdef list execute(self, tuple values, list out, bint as_scalar, list packings=None):
        if len(values) != self.input_count:
            arguments.refuse_count("arguments", self.specs[:self.input_count], len(values))
        cdef void *few_pointers[FEW]
        cdef double few_scalars[FEW]
        cdef Span few_spans[FEW]
        cdef void **pointers = few_pointers
        cdef double *scalars = few_scalars
        cdef Span *spans = few_spans
        cdef Py_ssize_t count = self.input_count + self.output_count
        cdef capi.cyxla_status status
        if count > FEW:
            pointers = <void **>PyMem_Malloc(
                count * (sizeof(void *) + sizeof(double) + sizeof(Span))
            )
            if pointers == NULL:
                raise MemoryError()
            scalars = <double *>(pointers + count)
            spans = <Span *>(scalars + count)
        cdef const void **inputs = <const void **>pointers
        cdef void **outputs = pointers + self.input_count
        try:
            keep = self.take_inputs(values, pointers, scalars)
            if as_scalar:
                out = [allocate(<void *>SCALAR, 0)]
                outputs[0] = number_in(out[0])
            elif out is None:
                out = self.make_outputs(outputs, packings)
            else:
                keep = self.take_outputs(out, pointers, spans, keep)
            if self.keeps_gil:
                status = capi.cyxla_call(self.executable, inputs, outputs)
            else:
                with nogil:
                    status = capi.cyxla_call(self.executable, inputs, outputs)
            if status != capi.CYXLA_OK:
                cyxla_check(status)
            return out
        finally:
            if count > FEW:
                PyMem_Free(pointers)


cdef class Dispatcher:
    """The base of CompiledFunction, whose Python methods see only the calls that are unusual.

    The usual call has `count` arguments by position. `inputs` is the PyTreeDef of their tuple,
    and `narrowed` has the positions of the leaves that must fit 32 bits.
    """

    def __init__(self, Runner runner not None, Py_ssize_t count, inputs, tuple narrowed, results):
        self.runner, self.count, self.narrowed = runner, count, narrowed
        self.inputs = None if is_flat(inputs) else Tree(inputs)
        self.one_result = results.num_nodes == results.num_leaves == 1
        self.results, self.gives_tuple = Tree(results), is_flat(results)
        packings = self.results.packings(runner.specs[runner.input_count:])
        self.packings = packings if any(packings) else None

    cdef object invoke(self, tuple leaves):
        if self.one_result:
            return self.runner.execute(leaves, None, self.runner.gives_scalar)[0]
        return self.results.build(self.runner.execute(leaves, None, False, self.packings), 0)

    cdef tuple usual_leaves(self, tuple args):
        cdef int overflow = 0
        cdef long long number
        if self.inputs is not None:
            args = self.inputs.flatten(args)
            if args is None:
                return None
        for position in self.narrowed:
            if not PyLong_CheckExact(args[position]):
                if type(args[position]) is Block:  # it has the dtype of a result
                    continue
                return None
            number = PyLong_AsLongLongAndOverflow(args[position], &overflow)
            if overflow or number != <int>number:
                return None
        return args

    def __call__(self, /, *args, out=None, **kwargs):
        if self.runner is None:
            raise TypeError("This function was never initialised. Make one with cx.compile.")
        cdef tuple leaves = None if kwargs or len(args) != self.count else self.usual_leaves(args)
        if leaves is None:
            leaves = self._flatten(args, kwargs)
        if out is None:
            return self.invoke(leaves)
        if self.one_result and np.PyArray_Check(out):
            self.runner.execute(leaves, [out], False)
            return out
        if type(out) is tuple and self.gives_tuple:
            self.runner.execute(leaves, list(<tuple>out), False)
            return out
        return self.results.build(self.runner.execute(leaves, self._flatten_out(out), False), 0)


cdef bint is_flat(structure):
    """Whether it is that of a plain tuple of arrays."""
    is_tuple = (structure.node_data() or [None])[0] is tuple
    return is_tuple and all([x.num_nodes == x.num_leaves == 1 for x in structure.children()])
