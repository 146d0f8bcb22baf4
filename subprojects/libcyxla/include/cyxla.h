/* libcyxla: runs compiled JAX functions from native code.
 *
 *     cyxla_executable *executable;
 *     cyxla_context *context;
 *     if (cyxla_load("model.cyxla", NULL, &executable) != CYXLA_OK ||
 *         cyxla_context_create(executable, &context) != CYXLA_OK)
 *       fprintf(stderr, "%s\n", cyxla_last_error());
 *     ...
 *     cyxla_execute(context, (const void *[]){x}, (void *[]){y});
 *
 * The library never prints, exits or aborts. Objects may be released in any order. A struct
 * starts with its size and only grows at the end: zero it, set struct_size to its sizeof, and
 * every field left at zero takes its default. The numbers below never change. */
#ifndef CYXLA_H
#define CYXLA_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* On Windows the same declarations suit the DLL and the static library, and paths are UTF-8. */
#if defined(_WIN32) && defined(CYXLA_BUILDING)
#define CYXLA_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define CYXLA_API __attribute__((visibility("default")))
#else
#define CYXLA_API
#endif

/* ---- Versions and errors ---- */

/* Changes only if programs built against an older header would stop working. */
#define CYXLA_ABI_VERSION 0

/* The running library's CYXLA_ABI_VERSION, and its release as in "0.2.0". Any thread. */
CYXLA_API int cyxla_abi_version(void);
CYXLA_API const char *cyxla_version(void);

typedef int cyxla_status;
enum {
  CYXLA_OK = 0,
  CYXLA_INVALID_ARGUMENT = 1,
  CYXLA_OUT_OF_MEMORY = 2,
  CYXLA_IO_ERROR = 3,
  CYXLA_CORRUPT = 4,          /* a damaged or foreign file */
  CYXLA_UNSUPPORTED = 5,      /* a newer format, a missing CPU feature, a limit */
  CYXLA_NOT_FOUND = 6,        /* a plugin, a handler, LAPACK, a name in a file */
  CYXLA_PLUGIN_ERROR = 7,     /* a PJRT plugin refused or failed */
  CYXLA_EXECUTION_FAILED = 8, /* the program reported a failure */
  CYXLA_FORKED = 9            /* a PJRT plugin was inherited through fork */
};

/* The calling thread's latest failure, or "". The library owns the text, which lasts until
 * that thread's next failure. */
CYXLA_API const char *cyxla_last_error(void);

/* ---- Executables: immutable, reference-counted, shared by any number of threads ---- */

typedef struct cyxla_executable cyxla_executable;
typedef struct cyxla_client cyxla_client;

typedef int cyxla_engine;
enum { CYXLA_ENGINE_AUTO = 0, CYXLA_ENGINE_DIRECT = 1, CYXLA_ENGINE_PJRT = 2 };

typedef struct cyxla_options {
  size_t struct_size;
  /* AUTO runs the file's first plan that suits this CPU, else compiles with a plugin. */
  cyxla_engine engine;
  /* For the pjrt engine; the executable takes its own reference. NULL opens, once,
   * $CYXLA_PJRT_PLUGIN or else the plugin installed beside this library. */
  cyxla_client *client;
  size_t device; /* among the client's devices */
  /* How many threads, the caller's included, may share the long loops of a call on the direct
   * engine. The results are the same for any number. With 0 or 1 a call takes no lock and makes no
   * system call of its own. Otherwise it uses the process's one pool, which starts at first need
   * and again after a fork. More than 64 count as 64. */
  size_t threads;
} cyxla_options;

/* As `threads`: one for each core that the loading thread may run on. */
#define CYXLA_ALL_CORES SIZE_MAX

/* Loads the first function of a .cyxla file. Such a file is code: trust it as you would a shared
 * library. On success the caller owns one reference to *out; on failure *out is NULL. `options` may
 * be NULL, and neither it nor `data` is needed afterwards. Any thread. */
CYXLA_API cyxla_status cyxla_load(const char *path, const cyxla_options *options,
                                  cyxla_executable **out);
CYXLA_API cyxla_status cyxla_load_memory(const void *data, size_t size,
                                         const cyxla_options *options, cyxla_executable **out);

/* Takes one more reference. Any thread. */
CYXLA_API void cyxla_executable_retain(cyxla_executable *executable);

/* Drops one reference; NULL is accepted. Contexts hold their own and stay usable. Any thread. */
CYXLA_API void cyxla_executable_release(cyxla_executable *executable);

/* CYXLA_ENGINE_DIRECT or CYXLA_ENGINE_PJRT. Any thread. */
CYXLA_API cyxla_engine cyxla_executable_engine(const cyxla_executable *executable);

/* ---- Signatures ---- */

typedef int cyxla_dtype;
enum {
  CYXLA_BOOL = 1, /* one byte, 0 or 1 */
  CYXLA_INT8 = 2,
  CYXLA_INT16 = 3,
  CYXLA_INT32 = 4,
  CYXLA_INT64 = 5,
  CYXLA_UINT8 = 6,
  CYXLA_UINT16 = 7,
  CYXLA_UINT32 = 8,
  CYXLA_UINT64 = 9,
  CYXLA_FLOAT16 = 10,
  CYXLA_BFLOAT16 = 11,
  CYXLA_FLOAT32 = 12,
  CYXLA_FLOAT64 = 13,
  CYXLA_COMPLEX64 = 14,
  CYXLA_COMPLEX128 = 15
};

/* NumPy's name for a dtype, and the bytes of one element; NULL and 0 if there is no such dtype. */
CYXLA_API const char *cyxla_dtype_name(cyxla_dtype dtype);
CYXLA_API size_t cyxla_dtype_size(cyxla_dtype dtype);

/* One input or output: a dense, row-major array. */
typedef struct cyxla_spec {
  size_t struct_size;
  const char *name;
  cyxla_dtype dtype;
  size_t rank;
  const int64_t *shape;
  size_t bytes;
} cyxla_spec;

/* A spec lives as long as its executable. An index out of range gives NULL. Any thread. */
CYXLA_API size_t cyxla_input_count(const cyxla_executable *executable);
CYXLA_API size_t cyxla_output_count(const cyxla_executable *executable);
CYXLA_API const cyxla_spec *cyxla_input(const cyxla_executable *executable, size_t index);
CYXLA_API const cyxla_spec *cyxla_output(const cyxla_executable *executable, size_t index);

/* Where in a sparse matrix each element of a derivative's one output belongs. */
typedef struct cyxla_pattern {
  size_t struct_size;
  size_t row_count, column_count;
  size_t count;                  /* of entries */
  const int64_t *rows, *columns; /* from 0; sorted by row, then by column */
  int symmetric;                 /* nonzero: the entries are those of the lower triangle */
} cyxla_pattern;

/* NULL unless it is a sparse derivative. It lives as long as its executable. Any thread. */
CYXLA_API const cyxla_pattern *cyxla_executable_pattern(const cyxla_executable *executable);

/* ---- Files of several functions and arrays ---- */

typedef struct cyxla_file cyxla_file;

typedef struct cyxla_entry {
  size_t struct_size;
  const char *name;
  const cyxla_spec *array; /* NULL for a function */
  const void *data;        /* an array's elements, with their alignment */
} cyxla_entry;

/* Reads and checks a file, and loads no code. The caller owns *out, which is NULL after a failure.
 * `data` is not needed afterwards. Any thread. */
CYXLA_API cyxla_status cyxla_file_open(const char *path, cyxla_file **out);
CYXLA_API cyxla_status cyxla_file_open_memory(const void *data, size_t size, cyxla_file **out);

/* NULL is accepted. The executables that were loaded from it stay usable. Any thread. */
CYXLA_API void cyxla_file_close(cyxla_file *file);

/* An entry lives as long as its file. An index out of range gives NULL. Any thread. */
CYXLA_API size_t cyxla_file_count(const cyxla_file *file);
CYXLA_API const cyxla_entry *cyxla_file_entry(const cyxla_file *file, size_t index);

/* As cyxla_load, for the function of this name; or for the first, with NULL. */
CYXLA_API cyxla_status cyxla_file_load(const cyxla_file *file, const char *name,
                                       const cyxla_options *options, cyxla_executable **out);

/* Finds the array of this name. Any thread. */
CYXLA_API cyxla_status cyxla_file_array(const cyxla_file *file, const char *name,
                                        const cyxla_entry **out);

/* ---- Running ---- */

/* One caller's scratch memory. It serves one call at a time, from any thread. */
typedef struct cyxla_context cyxla_context;

/* The caller owns *out, which holds a reference to the executable. Any thread. */
CYXLA_API cyxla_status cyxla_context_create(cyxla_executable *executable, cyxla_context **out);

/* NULL is accepted. Any thread, but not during a call on this context. */
CYXLA_API void cyxla_context_destroy(cyxla_context *context);

/* Runs the program, and returns when the outputs are written.
 *
 * Arrays need only their element's alignment. Inputs are never written, and nothing is written
 * outside an output. An output may be exactly an input's memory; other overlap is undefined.
 * A NULL output is dropped, and an input of no bytes may be NULL. After a failure the outputs
 * are unspecified and the context is still usable. The floating-point mode is left as it was.
 * Python is never touched, unless the program has host callbacks: then do not hold the GIL. */
CYXLA_API cyxla_status cyxla_execute(cyxla_context *context, const void *const *inputs,
                                     void *const *outputs);

/* As cyxla_execute, on a context borrowed from the executable's own pool. It costs a few
 * nanoseconds more, and any number of threads may call it at once. */
CYXLA_API cyxla_status cyxla_call(cyxla_executable *executable, const void *const *inputs,
                                  void *const *outputs);

/* The context's own 64-byte-aligned arrays; passing them to cyxla_execute spares the copies that
 * other memory may need. They live as long as the context. An index out of range gives NULL. */
CYXLA_API void *cyxla_context_input(cyxla_context *context, size_t index);
CYXLA_API void *cyxla_context_output(cyxla_context *context, size_t index);

/* ---- Function pointers: plain C functions that each run one executable ---- */

typedef struct cyxla_pointer cyxla_pointer;
typedef void (*cyxla_address)(void);

/* The function's type. An int result is a cyxla_status. SCALARS and QUAD are for programs that take
 * float64 numbers and return one, which is NaN after a failure. */
typedef int cyxla_convention;
enum {
  CYXLA_GENERIC = 0, /* int f(const void *const *inputs, void *const *outputs) */
  CYXLA_ARRAYS = 1,  /* int f(const void *x, ..., void *result, ...) */
  CYXLA_SCALARS = 2, /* double f(double x, ...) */
  CYXLA_QUAD = 3,    /* double f(int count, double *x), as SciPy integrates */
  /* int f(size_t n, const double *x, double *gradient, double *logp, void *unused), as samplers
   * take it, for a program from a float64 vector to a number and a vector. A failure is negative.
   */
  CYXLA_LOG_DENSITY = 4
};

/* The most arrays or numbers that a convention passes. */
enum { CYXLA_ARRAYS_LIMIT = 5, CYXLA_SCALARS_LIMIT = 8, CYXLA_QUAD_LIMIT = 256 };

/* The caller owns *out, which holds a reference to the executable. A signature that does not suit
 * the convention is refused. Any thread. */
CYXLA_API cyxla_status cyxla_pointer_create(cyxla_executable *executable,
                                            cyxla_convention convention, cyxla_pointer **out);

/* NULL is accepted. Any thread, but not during a call of its function. */
CYXLA_API void cyxla_pointer_destroy(cyxla_pointer *pointer);

/* The function, to be cast to its convention's type. It lives as long as the pointer, and any
 * number of threads may call it at once, with arrays as for cyxla_execute. Any thread. */
CYXLA_API cyxla_address cyxla_pointer_address(const cyxla_pointer *pointer);

/* Why the first failed call failed, or NULL. The text lives as long as the pointer. Any thread. */
CYXLA_API const char *cyxla_pointer_error(const cyxla_pointer *pointer);

/* ---- PJRT plugins ---- */

enum { CYXLA_STRING = 0, CYXLA_INTEGER = 1, CYXLA_INTEGERS = 2, CYXLA_REAL = 3, CYXLA_FLAG = 4 };

/* A setting that is handed to the plugin, such as "preallocate", which for a GPU is off unless set.
 */
typedef struct cyxla_setting {
  size_t struct_size;
  const char *name;
  int kind;
  const char *string;      /* CYXLA_STRING */
  int64_t integer;         /* CYXLA_INTEGER, CYXLA_FLAG; the length for CYXLA_INTEGERS */
  const int64_t *integers; /* CYXLA_INTEGERS */
  double real;             /* CYXLA_REAL */
} cyxla_setting;

typedef struct cyxla_client_options {
  size_t struct_size;
  const cyxla_setting *settings;
  size_t setting_count;
  const char *platform; /* the platform whose programs it takes; NULL asks the plugin */
  int copy_buffers;     /* nonzero: transfer arrays as to a device, even on the CPU */
} cyxla_client_options;

typedef struct cyxla_client_info {
  size_t struct_size;
  const char *path;
  const char *platform;
  const char *platform_version;
  const char *device_kind;
  size_t device_count;
  int api_version[2];       /* of PJRT */
  int stablehlo_version[3]; /* the newest that it reads; zeros if it does not say */
} cyxla_client_info;

/* Opens a plugin, which is never closed, and creates a client. The caller owns one reference to
 * *out. `options` may be NULL. A TPU's library makes one client in a process: later calls share it,
 * and refuse a setting that it was not made with. Any thread. */
CYXLA_API cyxla_status cyxla_client_open(const char *path, const cyxla_client_options *options,
                                         cyxla_client **out);

/* Drops one reference; NULL is accepted. Executables hold their own. Any thread. */
CYXLA_API void cyxla_client_release(cyxla_client *client);

/* The answer lives as long as the client. Any thread. */
CYXLA_API const cyxla_client_info *cyxla_client_describe(const cyxla_client *client);

/* Compiles StableHLO, as text or bytecode, for the pjrt engine. PJRT cannot tell a program's
 * inputs, so `inputs` must list them (`bytes` is ignored and `name` may be NULL). Ownership and
 * threads are as for cyxla_load. */
CYXLA_API cyxla_status cyxla_compile(const void *stablehlo, size_t size, const cyxla_spec *inputs,
                                     size_t input_count, const cyxla_options *options,
                                     cyxla_executable **out);

/* Hands `receive` the plugin's own form of a pjrt executable, valid during that call only. Nothing
 * but exactly the same plugin can read it, so it is for caches. Any thread. */
CYXLA_API cyxla_status cyxla_executable_serialize(const cyxla_executable *executable,
                                                  void (*receive)(void *user, const void *data,
                                                                  size_t size),
                                                  void *user);

/* ---- Custom calls and linear algebra ---- */

enum {
  CYXLA_HANDLER_UNTYPED = 1,        /* XLA's older convention, for GPU plugins only */
  CYXLA_HANDLER_CALLERS_STACK = 2,  /* never call it on the library's large private stack */
  CYXLA_HANDLER_COMMAND_BUFFER = 4, /* a GPU may record it in a command buffer and replay that */
  /* The handler is that of another stage than execute, which only GPU plugins run. Register
   * each such stage in a call of its own, before the target's execute stage. */
  CYXLA_HANDLER_INSTANTIATE = 8,
  CYXLA_HANDLER_PREPARE = 16,
  CYXLA_HANDLER_INITIALIZE = 32,
  CYXLA_HANDLER_RECORD = 64
};

/* Makes an XLA FFI handler (an XLA_FFI_Handler, cast) serve `target` on `platform` ("cpu" if NULL)
 * in executables loaded from now on. It must stay valid for good. Registering it again does
 * nothing; another handler under a taken name is an error. Any thread. */
CYXLA_API cyxla_status cyxla_register_handler(const char *target, const char *platform,
                                              void (*handler)(void), unsigned flags);

/* Makes a plain C function serve the programs that call it under this name through cx.c_function.
 * It must have the signature that was declared there, and stay valid for good. With NULL, the name
 * is looked up among the process's symbols (on Windows, those that the program exports), as it is
 * at loading. Unless `handler` is NULL, it gets an XLA FFI handler that calls the function. Any
 * thread. */
CYXLA_API cyxla_status cyxla_register_function(const char *name, cyxla_address function,
                                               cyxla_address *handler);

/* Declares the type of a GPU handler's state to `platform`'s plugin, before the next handler. The
 * plugin then numbers it in *id (an XLA_FFI_TypeId) unless that is nonzero, and frees each state
 * with `destroy`, which may be NULL. Both must stay valid for good. Any thread. */
CYXLA_API cyxla_status cyxla_register_type(const char *name, const char *platform, int64_t *id,
                                           void (*destroy)(void *state));

/* Nonzero if the library itself serves this CPU target when nothing is registered for it. */
CYXLA_API int cyxla_serves(const char *target);

/* Opens, for good, the BLAS and LAPACK behind matrix products and the served targets. With NULL
 * it searches, as loading does by itself: $CYXLA_LAPACK, then SciPy's or NumPy's beside this
 * library, then the system's. Naming a second library is an error. Any thread. */
CYXLA_API cyxla_status cyxla_lapack_open(const char *path);

/* The library that was opened, or NULL. Any thread. */
CYXLA_API const char *cyxla_lapack_path(void);

/* ---- The host ---- */

/* For a feature as LLVM names it: 1 if this CPU has it, 0 if not, -1 if the name is unknown. */
CYXLA_API int cyxla_cpu_has(const char *feature);

/* Equal on two machines only if their CPUs are the same model; 0 if that cannot be told. */
CYXLA_API uint64_t cyxla_cpu_model(void);

/* The path of this shared library, or of what the static one is linked into; or NULL. Any thread.
 */
CYXLA_API const char *cyxla_library_path(void);

#ifdef __cplusplus
}
#endif

#endif
