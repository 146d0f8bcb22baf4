"""Handles on libcyxla's objects. This layer releases the GIL and raises; policy is in Python."""

import os
from array import array

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport int64_t, uintptr_t

from cyxla cimport capi
from cyxla._clocks cimport precise_nanoseconds
from cyxla.capi cimport cyxla_executable, cyxla_status

from cyxla import errors

ctypedef void (*any_function)() noexcept nogil
ctypedef void (*deleter)(void *) noexcept nogil

__version__ = capi.cyxla_version().decode()
ABI_VERSION = capi.cyxla_abi_version()
STAGES = {  # of a handler, in the order that they are registered
    "instantiate": capi.CYXLA_HANDLER_INSTANTIATE,
    "prepare": capi.CYXLA_HANDLER_PREPARE,
    "initialize": capi.CYXLA_HANDLER_INITIALIZE,
    "record": capi.CYXLA_HANDLER_RECORD,
    "execute": 0,
}

cdef dict ERRORS = {
    capi.CYXLA_INVALID_ARGUMENT: errors.ArgumentError,
    capi.CYXLA_OUT_OF_MEMORY: MemoryError,
    capi.CYXLA_IO_ERROR: errors.FileError,
    capi.CYXLA_CORRUPT: errors.FileError,
    capi.CYXLA_UNSUPPORTED: errors.Unsupported,
    capi.CYXLA_NOT_FOUND: errors.NotFound,
    capi.CYXLA_PLUGIN_ERROR: errors.PluginError,
    capi.CYXLA_EXECUTION_FAILED: errors.ExecutionError,
    capi.CYXLA_FORKED: errors.PluginError,
}


cdef class _abi_0:
    pass


def __getattr__(name):
    if name.startswith("_abi_"):
        raise ImportError(
            f"This extension module was built for cyxla's ABI {name.removeprefix('_abi_')}, and "
            f"cyxla {__version__} has ABI {ABI_VERSION}. Build it again against this cyxla."
        )
    raise AttributeError(f"module 'cyxla._runtime' has no attribute {name!r}")


cdef int cyxla_check(cyxla_status status) except -1 nogil:
    if status == capi.CYXLA_OK:
        return 0
    with gil:
        message = capi.cyxla_last_error().decode(errors="replace")
        PyErr_CheckSignals()  # Ctrl-C inside a host callback fails the call
        raise ERRORS.get(status, errors.CyxlaError)(message)


cdef cyxla_executable *cyxla_executable_of(object owner) except NULL:
    native = getattr(getattr(owner, "executable", owner), "_native", owner)
    if not isinstance(native, NativeExecutable):
        raise errors.ArgumentError(
            f"Expected a cx.Executable or a cx.CompiledFunction, but got a {type(owner).__name__}."
        )
    return (<NativeExecutable>native).pointer


cdef bytes c_string(text):
    cdef bytes encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise errors.ArgumentError(f"{text!r} holds a NUL character. Remove it.")
    return encoded


cdef fill_setting(capi.cyxla_setting *setting, name, value, list keep):
    cdef const int64_t[::1] integers
    setting.struct_size = sizeof(capi.cyxla_setting)
    keep.append(c_string(name))
    setting.name = <bytes>keep[-1]
    if isinstance(value, str):
        keep.append(c_string(value))
        setting.kind = capi.CYXLA_STRING
        setting.string = <bytes>keep[-1]
    elif isinstance(value, int):
        setting.kind = capi.CYXLA_FLAG if isinstance(value, bool) else capi.CYXLA_INTEGER
        setting.integer = value
    elif isinstance(value, float):
        setting.kind = capi.CYXLA_REAL
        setting.real = value
    else:
        keep.append(array("q", [*value, 0]))
        integers = keep[-1]
        setting.kind = capi.CYXLA_INTEGERS
        setting.integer = len(value)
        setting.integers = &integers[0]


cdef class NativeClient:
    cdef capi.cyxla_client *pointer
    cdef readonly dict info

    def __cinit__(self, path, platform, dict settings, bint copy_buffers):
        cdef bytearray storage = bytearray(len(settings) * sizeof(capi.cyxla_setting))
        cdef capi.cyxla_setting *first = <capi.cyxla_setting *><char *>storage
        cdef list keep = []
        cdef size_t index
        for index, (name, value) in enumerate(settings.items()):
            fill_setting(first + index, name, value, keep)
        cdef capi.cyxla_client_options options = capi.cyxla_client_options(
            sizeof(capi.cyxla_client_options), first, len(settings), NULL, copy_buffers
        )
        if platform is not None:
            keep.append(c_string(platform))
            options.platform = <bytes>keep[-1]
        keep.append(c_string(path))
        cdef const char *c_path = <bytes>keep[-1]
        with nogil:
            cyxla_check(capi.cyxla_client_open(c_path, &options, &self.pointer))
        cdef const capi.cyxla_client_info *info = capi.cyxla_client_describe(self.pointer)
        self.info = {
            "platform": info.platform.decode(errors="replace"),
            "platform_version": info.platform_version.decode(errors="replace"),
            "device_kind": info.device_kind.decode(errors="replace"),
            "device_count": info.device_count,
            "api_version": (info.api_version[0], info.api_version[1]),
            "stablehlo_version": tuple([info.stablehlo_version[at] for at in range(3)]),
        }

    def __dealloc__(self):
        with nogil:
            capi.cyxla_client_release(self.pointer)


cdef void append_bytes(void *parts, const void *data, size_t size) noexcept nogil:
    with gil:
        (<list>parts).append(PyBytes_FromStringAndSize(<const char *>data, size))


cdef class NativeExecutable:
    """Runs the file's plan, or with a client its StableHLO."""

    cdef cyxla_executable *pointer

    def __cinit__(
        self, bytes file not None, NativeClient client=None, size_t device=0, size_t threads=1
    ):
        cdef capi.cyxla_options options = capi.cyxla_options(
            sizeof(capi.cyxla_options), capi.CYXLA_ENGINE_DIRECT, NULL, device, threads
        )
        if client is not None:
            options.engine = capi.CYXLA_ENGINE_PJRT
            options.client = client.pointer
        cdef const char *data = file
        cdef size_t size = len(file)
        with nogil:
            cyxla_check(capi.cyxla_load_memory(data, size, &options, &self.pointer))

    def __dealloc__(self):
        with nogil:
            capi.cyxla_executable_release(self.pointer)

    @property
    def address(self):
        return <uintptr_t>self.pointer

    def serialize(self):
        cdef list parts = []
        with nogil:
            cyxla_check(capi.cyxla_executable_serialize(self.pointer, append_bytes, <void *>parts))
        return parts[0]

    def time_calls(self, inputs, outputs, size_t count):
        """The seconds that `count` calls take in a native loop, on arrays at these addresses."""
        cdef const unsigned long long[::1] addresses = array("Q", [*inputs, *outputs, 0])
        cdef const void **sources = <const void **>&addresses[0]
        cdef void **results = <void **>&addresses[len(inputs)]
        cdef capi.cyxla_context *context
        cdef cyxla_status status
        cdef long long start, end
        with nogil:
            cyxla_check(capi.cyxla_context_create(self.pointer, &context))
            status = capi.cyxla_execute(context, sources, results)  # touches the memory
            start = precise_nanoseconds()
            while count and status == capi.CYXLA_OK:
                status = capi.cyxla_execute(context, sources, results)
                count -= 1
            end = precise_nanoseconds()
            capi.cyxla_context_destroy(context)
            cyxla_check(status)
        return (end - start) * 1e-9


def register_handler(
    target, platform, uintptr_t address, *, stage="execute", untyped=False, callers_stack=False,
    command_buffer=False
):
    cdef bytes target_bytes = c_string(target), platform_bytes = c_string(platform)
    cdef const char *c_target = target_bytes
    cdef const char *c_platform = platform_bytes
    cdef unsigned flags = (
        STAGES[stage]
        | (capi.CYXLA_HANDLER_UNTYPED if untyped else 0)
        | (capi.CYXLA_HANDLER_CALLERS_STACK if callers_stack else 0)
        | (capi.CYXLA_HANDLER_COMMAND_BUFFER if command_buffer else 0)
    )
    with nogil:
        cyxla_check(capi.cyxla_register_handler(c_target, c_platform, <any_function>address, flags))


def register_function(name, uintptr_t address):
    """Returns the address of its handler."""
    cdef capi.cyxla_address handler
    cyxla_check(capi.cyxla_register_function(c_string(name), <capi.cyxla_address>address, &handler))
    return <uintptr_t>handler


def register_type(name, platform, uintptr_t id_address, uintptr_t destroy):
    cdef bytes name_bytes = c_string(name), platform_bytes = c_string(platform)
    cdef const char *c_name = name_bytes
    cdef const char *c_platform = platform_bytes
    with nogil:
        cyxla_check(
            capi.cyxla_register_type(c_name, c_platform, <int64_t *>id_address, <deleter>destroy)
        )


def serves(target):
    return capi.cyxla_serves(c_string(target)) != 0


def open_lapack(path=None):
    cdef bytes encoded = None if path is None else c_string(path)
    cdef const char *c_path = NULL
    if encoded is not None:
        c_path = encoded
    with nogil:
        cyxla_check(capi.cyxla_lapack_open(c_path))
    return os.fsdecode(<bytes>capi.cyxla_lapack_path())


def cpu_has(feature):
    cdef int answer = capi.cyxla_cpu_has(c_string(feature))
    return None if answer < 0 else answer == 1


def cpu_model():
    return capi.cyxla_cpu_model()


def library_path():
    if capi.cyxla_library_path() == NULL:
        raise errors.NotFound("The loader does not tell where libcyxla is.")
    return os.fsdecode(<bytes>capi.cyxla_library_path())


def capsule_address(capsule):
    return <uintptr_t>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


def make_capsule(uintptr_t address):
    return PyCapsule_New(<void *>address, NULL, NULL)
