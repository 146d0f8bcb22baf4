# cython: boundscheck=False, wraparound=False
"""The base of `cx.jit`'s functions: finds the compiled variant that a call needs."""

cimport cython
cimport numpy as np
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcmp

from cyxla._call cimport Dispatcher
from cyxla._trees cimport Block, Packing, Tree

np.import_array()

cdef extern from "numpy/arrayobject.h":
    """
    #define cyxla_is_numpy_number(value) \
      (PyArray_IsScalar(value, Number) || PyArray_IsScalar(value, Bool))
    """
    bint is_numpy_number "cyxla_is_numpy_number"(object value)
    np.dtype dtype_of_scalar "PyArray_DescrFromScalar"(object scalar)

cdef enum:
    FEW = 512  # words of a description that fit on the stack
    MOST_VARIANTS = 1024  # of one family. Then they are dropped, so that memory is bounded
    A_FLOAT = -1
    AN_INT = -2
    A_LONG_INT = -3
    A_BOOL = -4
    A_COMPLEX = -5


@cython.final
cdef class Variant:
    cdef bytes description
    cdef list notes
    cdef Dispatcher function


@cython.final
cdef class Family:
    """The variants for one pytree structure. `fixed` marks the leaves whose numbers are static."""

    cdef object structure
    cdef Tree tree  # if its leaves were all plain when it was last used
    cdef bytes fixed
    cdef dict variants
    cdef Variant last

    def __cinit__(self, structure, bytes fixed):
        self.structure, self.fixed, self.variants = structure, fixed, {}


cdef inline bint is_number(value) noexcept:
    kind = type(value)
    return kind is float or kind is int or kind is bool or kind is complex


cdef inline bint is_plain(value) noexcept:
    """Whether `describe` knows it."""
    if np.PyArray_CheckExact(value):
        return not np.NPY_OBJECT <= np.PyArray_TYPE(<np.ndarray>value) <= np.NPY_TIMEDELTA
    return is_number(value) or is_numpy_number(value) or type(value) is Block


cdef inline bint are_plain(tuple values) noexcept:
    for value in values:
        if not is_plain(value):
            return False
    return True


cdef Py_ssize_t describe(tuple leaves, np.npy_intp *words, Py_ssize_t room) noexcept:
    """The type, rank and shape of each. Returns the number of words, even beyond the room."""
    cdef Py_ssize_t count = 0, skipped = 0
    cdef Packing packing
    cdef int axis, kind, rank, overflow = 0
    cdef long long number
    for leaf in leaves:
        rank = 0
        if type(leaf) is Block:
            packing = (<Block>leaf).packing
            if not skipped:
                count += packing.words.shape[0]
                for axis in range(packing.words.shape[0] if count <= room else 0):
                    words[count - packing.words.shape[0] + axis] = packing.words[axis]
            skipped = (skipped + 1) % packing.count
            continue
        if np.PyArray_CheckExact(leaf):
            kind, rank = np.PyArray_TYPE(<np.ndarray>leaf), np.PyArray_NDIM(<np.ndarray>leaf)
        elif type(leaf) is float:
            kind = A_FLOAT
        elif type(leaf) is int:
            number = PyLong_AsLongLongAndOverflow(leaf, &overflow)
            kind = A_LONG_INT if overflow or number != <int>number else AN_INT
        elif is_number(leaf):
            kind = A_BOOL if type(leaf) is bool else A_COMPLEX
        else:
            kind = dtype_of_scalar(leaf).type_num
        if count + 1 + rank <= room:
            words[count] = kind * 256 + rank
            for axis in range(rank):
                words[count + 1 + axis] = np.PyArray_DIM(<np.ndarray>leaf, axis)
        count += 1 + rank
    return count


cdef bint is_wide(const np.npy_intp *words, Py_ssize_t count) noexcept:
    """Whether the leaves alone are seen to ask for 64-bit types, so that JAX need not be asked."""
    cdef Py_ssize_t at = 0
    cdef bint has_array = False, has_float = False
    while at < count:
        if words[at] >> 8 == np.NPY_DOUBLE:
            return True
        has_array |= words[at] >= 0
        has_float |= words[at] >> 8 == A_FLOAT
        at += 1 + (words[at] & 255)
    return has_float and not has_array


cdef class Selector:
    """Its subclass in `jitting` has the methods that it calls.

    Notes are what a variant depends on beside the arrays' types: static values, for the most part.
    """

    cdef object flatten, x64
    cdef tuple positions, keywords
    cdef Family flat, last
    cdef dict families
    cdef public bint _is_method

    def __init__(self, flatten, x64, tuple positions, tuple keywords):
        self.flatten, self.x64, self.positions, self.keywords = flatten, x64, positions, keywords
        self.flat = self.last = Family(None, b"")
        self.families = {}

    cdef tuple without_static(self, tuple args, dict kwargs, list notes):
        """It takes them out of `kwargs` itself."""
        cdef list rest = list(args)
        cdef Py_ssize_t position
        for position in self.positions:
            if -len(args) <= position < len(args):
                position += len(args) * (position < 0)
                notes += position, type(args[position]), args[position]
                rest[position] = False
        for keyword in self.keywords if kwargs else ():
            if keyword in kwargs:
                notes += keyword, type(kwargs[keyword]), kwargs.pop(keyword)
        return tuple(rest)

    cdef Family family_of(self, structure, tree):
        cdef Family family = self.last
        if family is self.flat or family.structure != structure:
            family = self.families.get(structure)
            if family is None:
                if len(self.families) >= MOST_VARIANTS:
                    self.families.clear()
                family = Family(structure, self._fixed_leaves(tree))
                family = self.families.setdefault(structure, family)
            self.last = family
        return family

    def __call__(self, /, *args, **kwargs):
        cdef tuple given = args, leaves
        cdef dict named = kwargs
        cdef list notes = None
        cdef Family family = self.flat
        cdef Tree walker
        if self.positions or self.keywords:
            notes, named = [], kwargs.copy()
            given = self.without_static(args, named, notes)
        leaves = given
        if named or not are_plain(given):
            if self._is_method and given:
                given = (self._instance(given[0]),) + given[1:]
            tree, family = [given, named] if named else given, self.last
            walker = family.tree  # another thread may drop it
            leaves = None if walker is None else walker.flatten(tree)
            if leaves is None or not are_plain(leaves):
                found, structure = self.flatten(tree)
                family, noted = self.family_of(structure, tree), []
                leaves = self.arrays_among(found, family.fixed, noted)
                if leaves is None:
                    return self._trace(args, kwargs)
                if noted:
                    notes = (notes or []) + noted
                if family.fixed or not are_plain(tuple(found)):
                    family.tree = None
                elif family.tree is None:
                    family.tree = Tree(structure)
        cdef Dispatcher function = self.find(family, leaves, notes, None)
        if function is None:
            with self._lock:
                function = self.find(family, leaves, notes, None)
                if function is None:
                    function = self._compile(args, kwargs, given, named, notes or [])
                    if function is not None:
                        self.find(family, leaves, notes, function)
            if function is None:
                return self._trace(args, kwargs)
        return function.invoke(leaves)

    cdef tuple arrays_among(self, list found, bytes fixed, list notes):
        """Notes the others. It gives None for a call with a tracer."""
        cdef list arrays = []
        cdef Py_ssize_t index
        for index in range(len(found)):
            leaf = found[index]
            if fixed and fixed[index] and is_number(leaf):
                notes += index, type(leaf), leaf
                continue
            if not is_plain(leaf):
                examined = self._examine(leaf, fixed and fixed[index])
                if examined is None:
                    return None
                leaf, note = examined
                if note is not None:
                    notes += index, note
            if leaf is not None:
                arrays.append(leaf)
        return tuple(arrays)

    cdef Dispatcher find(self, Family family, tuple leaves, list notes, Dispatcher new):
        """The variant for a call, or None. `new` is kept as that variant."""
        cdef np.npy_intp few[FEW]
        cdef np.npy_intp *words = few
        cdef Py_ssize_t count = describe(leaves, words + 1, FEW - 1) + 1
        cdef size_t size = count * sizeof(np.npy_intp)
        cdef Variant variant = family.last
        try:
            if count > FEW:
                words = <np.npy_intp *>PyMem_Malloc(size)
                if words == NULL:
                    raise MemoryError
                describe(leaves, words + 1, count - 1)
            words[0] = is_wide(words + 1, count - 1) or self.x64.value is True
            if variant is not None and <size_t>len(variant.description) == size:
                if memcmp(<const char *>variant.description, words, size) == 0:
                    if notes is variant.notes or notes == variant.notes:
                        return variant.function
            description = (<char *>words)[:size]
            key = (description, *notes) if notes else description
            variant = family.variants.get(key)
        except (TypeError, ValueError) as error:
            raise self._unhashable(error) from None
        finally:
            if count > FEW:
                PyMem_Free(words)
        if new is not None:
            variant = Variant.__new__(Variant)
            variant.description, variant.notes, variant.function = description, notes, new
            if len(family.variants) >= MOST_VARIANTS:
                family.variants.clear()
            family.variants[key] = variant
        if variant is None:
            return None
        family.last = variant
        return variant.function
