# The declarations of cyxla.h, which documents ownership and threads. All are nogil.

from libc.stdint cimport int64_t, uint64_t


cdef extern from "cyxla.h" nogil:
    ctypedef int cyxla_status
    ctypedef int cyxla_engine
    ctypedef int cyxla_dtype
    ctypedef int cyxla_convention
    ctypedef void (*cyxla_address)() noexcept nogil

    enum:
        CYXLA_ABI_VERSION
        CYXLA_OK, CYXLA_INVALID_ARGUMENT, CYXLA_OUT_OF_MEMORY, CYXLA_IO_ERROR, CYXLA_CORRUPT
        CYXLA_UNSUPPORTED, CYXLA_NOT_FOUND, CYXLA_PLUGIN_ERROR, CYXLA_EXECUTION_FAILED
        CYXLA_FORKED
        CYXLA_ENGINE_AUTO, CYXLA_ENGINE_DIRECT, CYXLA_ENGINE_PJRT
        CYXLA_BOOL, CYXLA_INT8, CYXLA_INT16, CYXLA_INT32, CYXLA_INT64
        CYXLA_UINT8, CYXLA_UINT16, CYXLA_UINT32, CYXLA_UINT64
        CYXLA_FLOAT16, CYXLA_BFLOAT16, CYXLA_FLOAT32, CYXLA_FLOAT64
        CYXLA_COMPLEX64, CYXLA_COMPLEX128
        CYXLA_GENERIC, CYXLA_ARRAYS, CYXLA_SCALARS, CYXLA_QUAD, CYXLA_LOG_DENSITY
        CYXLA_ARRAYS_LIMIT, CYXLA_SCALARS_LIMIT, CYXLA_QUAD_LIMIT
        CYXLA_STRING, CYXLA_INTEGER, CYXLA_INTEGERS, CYXLA_REAL, CYXLA_FLAG
        CYXLA_HANDLER_UNTYPED, CYXLA_HANDLER_CALLERS_STACK, CYXLA_HANDLER_COMMAND_BUFFER
        CYXLA_HANDLER_INSTANTIATE, CYXLA_HANDLER_PREPARE, CYXLA_HANDLER_INITIALIZE
        CYXLA_HANDLER_RECORD

    ctypedef struct cyxla_executable
    ctypedef struct cyxla_context
    ctypedef struct cyxla_pointer
    ctypedef struct cyxla_client
    ctypedef struct cyxla_file

    ctypedef struct cyxla_options:
        size_t struct_size
        cyxla_engine engine
        cyxla_client *client
        size_t device
        size_t threads

    const size_t CYXLA_ALL_CORES

    ctypedef struct cyxla_spec:
        size_t struct_size
        const char *name
        cyxla_dtype dtype
        size_t rank
        const int64_t *shape
        size_t bytes

    ctypedef struct cyxla_pattern:
        size_t struct_size
        size_t row_count, column_count
        size_t count
        const int64_t *rows
        const int64_t *columns
        int symmetric

    ctypedef struct cyxla_entry:
        size_t struct_size
        const char *name
        const cyxla_spec *array
        const void *data

    ctypedef struct cyxla_setting:
        size_t struct_size
        const char *name
        int kind
        const char *string
        int64_t integer
        const int64_t *integers
        double real

    ctypedef struct cyxla_client_options:
        size_t struct_size
        const cyxla_setting *settings
        size_t setting_count
        const char *platform
        int copy_buffers

    ctypedef struct cyxla_client_info:
        size_t struct_size
        const char *path
        const char *platform
        const char *platform_version
        const char *device_kind
        size_t device_count
        int api_version[2]
        int stablehlo_version[3]

    int cyxla_abi_version()
    const char *cyxla_version()
    const char *cyxla_last_error()

    cyxla_status cyxla_load(const char *path, const cyxla_options *options, cyxla_executable **out)
    cyxla_status cyxla_load_memory(
        const void *data, size_t size, const cyxla_options *options, cyxla_executable **out
    )
    void cyxla_executable_retain(cyxla_executable *executable)
    void cyxla_executable_release(cyxla_executable *executable)
    cyxla_engine cyxla_executable_engine(const cyxla_executable *executable)

    const char *cyxla_dtype_name(cyxla_dtype dtype)
    size_t cyxla_dtype_size(cyxla_dtype dtype)
    size_t cyxla_input_count(const cyxla_executable *executable)
    size_t cyxla_output_count(const cyxla_executable *executable)
    const cyxla_spec *cyxla_input(const cyxla_executable *executable, size_t index)
    const cyxla_spec *cyxla_output(const cyxla_executable *executable, size_t index)

    const cyxla_pattern *cyxla_executable_pattern(const cyxla_executable *executable)

    cyxla_status cyxla_file_open(const char *path, cyxla_file **out)
    cyxla_status cyxla_file_open_memory(const void *data, size_t size, cyxla_file **out)
    void cyxla_file_close(cyxla_file *file)
    size_t cyxla_file_count(const cyxla_file *file)
    const cyxla_entry *cyxla_file_entry(const cyxla_file *file, size_t index)
    cyxla_status cyxla_file_load(
        const cyxla_file *file, const char *name, const cyxla_options *options,
        cyxla_executable **out
    )
    cyxla_status cyxla_file_array(const cyxla_file *file, const char *name, const cyxla_entry **out)

    cyxla_status cyxla_context_create(cyxla_executable *executable, cyxla_context **out)
    void cyxla_context_destroy(cyxla_context *context)
    cyxla_status cyxla_execute(
        cyxla_context *context, const void *const *inputs, void *const *outputs
    )
    cyxla_status cyxla_call(
        cyxla_executable *executable, const void *const *inputs, void *const *outputs
    )
    void *cyxla_context_input(cyxla_context *context, size_t index)
    void *cyxla_context_output(cyxla_context *context, size_t index)

    cyxla_status cyxla_pointer_create(
        cyxla_executable *executable, cyxla_convention convention, cyxla_pointer **out
    )
    void cyxla_pointer_destroy(cyxla_pointer *pointer)
    cyxla_address cyxla_pointer_address(const cyxla_pointer *pointer)
    const char *cyxla_pointer_error(const cyxla_pointer *pointer)

    cyxla_status cyxla_client_open(
        const char *path, const cyxla_client_options *options, cyxla_client **out
    )
    void cyxla_client_release(cyxla_client *client)
    const cyxla_client_info *cyxla_client_describe(const cyxla_client *client)
    cyxla_status cyxla_compile(
        const void *stablehlo, size_t size, const cyxla_spec *inputs, size_t input_count,
        const cyxla_options *options, cyxla_executable **out
    )
    cyxla_status cyxla_executable_serialize(
        const cyxla_executable *executable,
        void (*receive)(void *user, const void *data, size_t size) noexcept nogil, void *user
    )

    cyxla_status cyxla_register_function(
        const char *name, cyxla_address function, cyxla_address *handler
    )
    cyxla_status cyxla_register_handler(
        const char *target, const char *platform, void (*handler)() noexcept nogil, unsigned flags
    )
    cyxla_status cyxla_register_type(
        const char *name, const char *platform, int64_t *id,
        void (*destroy)(void *state) noexcept nogil
    )
    int cyxla_serves(const char *target)
    cyxla_status cyxla_lapack_open(const char *path)
    const char *cyxla_lapack_path()

    int cyxla_cpu_has(const char *feature)
    uint64_t cyxla_cpu_model()
    const char *cyxla_library_path()
