"""libcyxla through ctypes, to call it as C does."""

import ctypes
import gc
from ctypes import c_char_p, c_size_t, c_void_p
from pathlib import Path

import numpy as np

import cyxla as cx

OK, INVALID_ARGUMENT, OUT_OF_MEMORY, IO_ERROR, CORRUPT, UNSUPPORTED, NOT_FOUND = range(7)
PLUGIN_ERROR, EXECUTION_FAILED, FORKED = range(7, 10)

lib = ctypes.CDLL(cx.get_library())
for name, result, arguments in [
    ("last_error", c_char_p, []),
    ("load", ctypes.c_int, [c_char_p, c_void_p, c_void_p]),
    ("load_memory", ctypes.c_int, [c_char_p, c_size_t, c_void_p, c_void_p]),
    ("executable_release", None, [c_void_p]),
    ("executable_engine", ctypes.c_int, [c_void_p]),
    ("context_create", ctypes.c_int, [c_void_p, c_void_p]),
    ("context_destroy", None, [c_void_p]),
    ("context_input", c_void_p, [c_void_p, c_size_t]),
    ("context_output", c_void_p, [c_void_p, c_size_t]),
    ("execute", ctypes.c_int, [c_void_p] * 3),
]:
    function = getattr(lib, f"cyxla_{name}")
    function.restype, function.argtypes = result, arguments


def last_error():
    return lib.cyxla_last_error().decode(errors="replace")


def pointers(arrays):
    addresses = [a.ctypes.data if isinstance(a, np.ndarray) else a for a in arrays]
    return (c_void_p * len(addresses))(*addresses)


def at_offset(values, offset):
    """A copy that starts so many bytes past a 64-byte boundary, with guards of 0xAA around it."""
    values = np.asarray(values)
    raw = np.full(values.nbytes + 256, 0xAA, np.uint8)
    start = 64 + (offset - raw.ctypes.data) % 64
    copy = raw[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def guards_hold(array):
    start = array.ctypes.data - array.base.ctypes.data
    return (np.delete(array.base, np.s_[start : start + array.nbytes]) == 0xAA).all()


def footprint():
    """Resident megabytes, and the number of mappings."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return np.array([pages / 256, len(Path("/proc/self/maps").read_text().splitlines())])


def load_memory(file, engine=1):
    """The status of loading a file's bytes, by default for the direct engine alone."""
    options, handle = (c_size_t * 2)(16, engine), c_void_p()
    status = lib.cyxla_load_memory(file, len(file), options, ctypes.byref(handle))
    assert bool(handle) == (status == OK)
    lib.cyxla_executable_release(handle)
    return status


class Context:
    def __init__(self, executable):
        self.pointer = c_void_p()
        assert lib.cyxla_context_create(executable.handle, ctypes.byref(self.pointer)) == OK

    def __del__(self, destroy=lib.cyxla_context_destroy):
        destroy(self.pointer)

    def execute(self, inputs, outputs):
        return lib.cyxla_execute(self.pointer, pointers(inputs), pointers(outputs))

    def offered(self, kind, index, count):
        """One of its own arrays of doubles."""
        address = getattr(lib, f"cyxla_context_{kind}")(self.pointer, index)
        return np.frombuffer((ctypes.c_double * count).from_address(address))
