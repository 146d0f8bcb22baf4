/* Everything that libcyxla asks of the operating system. os/ has a file for each, and one for what
 * Linux and macOS share. Paths and messages are UTF-8 on Windows. */
#ifndef CX_OS_H
#define CX_OS_H

#include <stdatomic.h>
#include <stdbool.h>

#include "arena.h"

enum { CX_PATH_SIZE = 4096 };

typedef void (*cx_function)(void);

/* Zero is no mapping. */
typedef struct {
  char *start;
  size_t size;
} cx_mapping;

/* Zeroed, writable pages. */
cyxla_status cx_map(size_t size, cx_mapping *out);
/* Takes away the right to write. */
cyxla_status cx_seal(cx_mapping mapping);
/* Pages that this thread may write until it seals them, which it must do even if it then gives up.
 * From then on any thread may run them. */
cyxla_status cx_map_code(size_t size, cx_mapping *out);
cyxla_status cx_seal_code(cx_mapping mapping);
/* Pages for a stack, with a guard below. They take real memory only once used. */
cyxla_status cx_map_stack(size_t size, cx_mapping *out);
void cx_unmap(cx_mapping mapping);

/* Opens a regular file to read it. */
cyxla_status cx_open(const char *path, intptr_t *file, size_t *size);
/* Reads up to `size` bytes from `offset`; *count is 0 only at the end. */
cyxla_status cx_read(intptr_t file, size_t offset, void *data, size_t size, size_t *count);
void cx_close(intptr_t file);

/* Libraries are opened for good. On failure the message is the loader's. */
void *cx_library_open(const char *path);
cx_function cx_library_function(void *library, const char *name);
/* As a library: the program, and except on Windows all that it was linked with. */
#define CX_WHOLE_PROGRAM NULL
/* A function of the C library or its mathematics, or NULL. */
cx_function cx_system_function(const char *name);
/* The same for a plan, which knows it by Linux's name and calls it by Linux's convention. */
cx_function cx_system_import(const char *name, bool flush_subnormals);

/* The first file that matches a wildcard pattern, which is relative to this library's folder. On
 * Windows only its last part may have a wildcard. */
bool cx_find_beside(const char *pattern, char path[CX_PATH_SIZE]);

/* Where LAPACK may be: patterns for cx_find_beside, and names for the loader. NULL ends each. */
extern const char *const cx_lapack_beside[], *const cx_lapack_on_system[];

/* False if it is unset or empty. */
bool cx_environment(const char *name, char value[CX_PATH_SIZE]);

/* The lock for what the process shares. Fork waits for it, and so may a library's constructor
 * while the loader is locked, so its holder must call neither the loader nor foreign code. */
void cx_lock(void);
void cx_unlock(void);

/* The lock under which plugins are started, make clients and are given handlers. Fork does not wait
 * for it, since a plugin may itself fork, and a child never calls the plugins that it inherits. */
void cx_lock_plugins(void);
void cx_unlock_plugins(void);

/* OpenBLAS hangs if the process forks during one of its calls, so fork waits for the threads that
 * are between enter and leave. The latest hook runs first: guard again after opening a library. */
void cx_blas_guard_forks(void);
void cx_blas_enter(void);
void cx_blas_leave(void);

/* Lets other threads run for a moment. */
void cx_pause(void);

/* Lets a thread that is ready have this core. */
void cx_yield(void);

/* A steady clock. */
uint64_t cx_nanoseconds(void);

/* Starts a thread that is never joined, and takes no signals but those of its own faults. Tells
 * whether it could. */
bool cx_start_thread(void *(*body)(void *), void *argument, size_t stack_size);

/* Sleeps, unless `word` no longer holds `value`, until it is woken; or for no reason. */
void cx_sleep_while(atomic_uint *word, unsigned value);
void cx_wake_all(atomic_uint *word);

/* The cores that this thread may run on. */
size_t cx_core_count(void);

/* Has `hook` called in the child of every later fork. */
void cx_in_each_child(void (*hook)(void));

/* Grows in the child at each fork. */
unsigned cx_fork_generation(void);

/* On aarch64 only the system knows the CPU, so its file also has cyxla_cpu_has and _cpu_model. */

#endif
