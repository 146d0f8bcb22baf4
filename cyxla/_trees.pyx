# cython: boundscheck=False, wraparound=False
"""Takes apart and rebuilds pytrees of one structure. For Python's own containers it beats JAX."""

cimport cython
cimport numpy as np
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

import numpy

np.import_array()

cdef enum:
    LEAF, TUPLE, LIST, DICT, HELD, OTHER

cdef dict KINDS = {tuple: TUPLE, list: LIST, dict: DICT}


@cython.final
cdef class Packing:
    """Where the arrays of a held pytree lie in one block of memory."""

    def __cinit__(self, specs):
        self.types, self.count = tuple([(x.shape, x.dtype) for x in specs]), len(specs)
        ends = numpy.cumsum([0] + [x.nbytes + -x.nbytes % 16 for x in specs], dtype=numpy.intp)
        words = [(x.dtype.num * 256 + len(x.shape), *x.shape) for x in specs]
        self.offsets, self.size = ends, ends[self.count]
        self.words = numpy.concatenate(words).astype(numpy.intp)


@cython.final
cdef class Block:
    """Among flat leaves, it stands in the place of each of its arrays."""

    cdef void point(self, void **pointers) noexcept:
        cdef Py_ssize_t index
        for index in range(self.packing.count):
            pointers[index] = <char *>np.PyArray_DATA(self.memory) + self.packing.offsets[index]

    def arrays(self):
        places = zip(self.packing.types, self.packing.offsets)
        return [numpy.ndarray(shape, dtype, self.memory, at) for (shape, dtype), at in places]


cdef Block new_block(Packing packing):
    cdef Block block = Block.__new__(Block)
    cdef np.npy_intp size = packing.size
    block.packing, block.memory = packing, np.PyArray_SimpleNew(1, &size, np.NPY_UINT8)
    return block


@cython.final
cdef class Tree:
    """From a PyTreeDef. `size` is the number of its leaves."""

    def __cinit__(self, structure):
        self.structure, self.size, self.kind = structure, structure.num_leaves, LEAF
        if structure.node_data() is None:
            return
        self.node_type, self.node_data = structure.node_data()
        self.kind = KINDS.get(self.node_type, OTHER)
        if self.kind != OTHER:
            self.children = tuple([Tree(child) for child in structure.children()])
            self.keys = tuple(self.node_data or ())
        elif (self.node_type.__module__, self.node_type.__name__) == ("cyxla.holding", "Held"):
            self.kind = HELD

    def packings(self, specs):
        """For each leaf, the packing of the held pytree that starts there, or None."""
        if self.kind == HELD and self.size:
            return [Packing(specs)] + [None] * (self.size - 1)
        found = []
        for child in self.children or ():
            found += child.packings(specs[len(found):len(found) + child.size])
        return found or [None] * self.size

    cdef tuple flatten(self, value):
        """What stands where the leaves are; or None, if the structure is another."""
        cdef tuple leaves = PyTuple_New(self.size)  # one that is left unfilled is only dropped
        return leaves if self.take(value, leaves, 0) else None

    cdef int take(self, value, tuple leaves, Py_ssize_t at) except -1:
        cdef Py_ssize_t index
        cdef PyObject *item
        cdef Tree child
        if self.kind == LEAF:
            Py_INCREF(value)
            PyTuple_SET_ITEM(leaves, at, value)
            return True
        if self.kind == OTHER or self.kind == HELD:
            if self.kind == HELD and type(value) is self.node_type:
                if value._structure != self.node_data:
                    return False
                found = value._contents
                found = (found,) * self.size if type(found) is Block else tuple(found)
            else:
                try:
                    found = tuple(self.structure.flatten_up_to(value))
                except (TypeError, ValueError):
                    return False
            if len(found) != self.size:
                return False
            for index in range(self.size):
                value = found[index]
                Py_INCREF(value)
                PyTuple_SET_ITEM(leaves, at + index, value)
            return True
        if type(value) is not self.node_type or len(value) != len(self.children):
            return False
        for index in range(len(self.children)):
            child = <Tree>self.children[index]
            if self.kind == DICT:
                item = PyDict_GetItemWithError(value, self.keys[index])
                if item == NULL or not child.take(<object>item, leaves, at):
                    return False
            elif not child.take(value[index], leaves, at):
                return False
            at += child.size
        return True

    cdef object build(self, list leaves, Py_ssize_t at):
        cdef Py_ssize_t index
        cdef Tree child
        if self.kind == LEAF:
            return leaves[at]
        if self.kind == HELD and self.size and type(leaves[at]) is Block:
            return self.node_type(self.node_data, leaves[at])
        if self.kind == HELD:
            return self.node_type(self.node_data, leaves[at:at + self.size])
        if self.kind == OTHER:
            return self.structure.unflatten(leaves[at:at + self.size])
        made = {} if self.kind == DICT else []
        for index in range(len(self.children)):
            child = <Tree>self.children[index]
            if self.kind == DICT:
                (<dict>made)[self.keys[index]] = child.build(leaves, at)
            else:
                (<list>made).append(child.build(leaves, at))
            at += child.size
        return tuple(<list>made) if self.kind == TUPLE else made
