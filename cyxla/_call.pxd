cimport cython

from cyxla cimport capi
from cyxla._trees cimport Tree


cdef struct Span:
    char *start
    char *end
    Py_ssize_t index


@cython.final
cdef class Runner:
    cdef capi.cyxla_executable *executable
    cdef object native
    cdef const capi.cyxla_spec **native_specs
    cdef tuple specs, dtypes  # inputs, then outputs
    cdef Py_ssize_t input_count, output_count
    cdef list accepted  # for each input, the last packing that was found to fit from there on
    cdef bint keeps_gil, gives_scalar

    cdef list take_inputs(self, tuple values, void **pointers, double *scalars)
    cdef list make_outputs(self, void **pointers, list packings)
    cdef list take_outputs(self, list out, void **pointers, Span *spans, list keep)
    cdef list execute(self, tuple values, list out, bint as_scalar, list packings=*)


cdef class Dispatcher:
    cdef Runner runner
    cdef Py_ssize_t count
    cdef Tree inputs, results  # the first is None for a plain tuple of arrays
    cdef tuple narrowed
    cdef list packings  # of the results, if some are held
    cdef bint one_result, gives_tuple

    cdef object invoke(self, tuple leaves)
    cdef tuple usual_leaves(self, tuple args)
