/* The process's one pool of threads, which shares out independent tasks. */
#ifndef CX_THREADS_H
#define CX_THREADS_H

#include <xla_abi/kernel.h>

enum { CX_MOST_THREADS = 64 };

typedef XLA_SYSV void cx_task(void *closure, size_t index);

/* Calls task(closure, index) once for each index below `count`, in the caller's floating-point
 * mode, on at most `threads` threads of which the caller is one. It cannot fail: the caller does
 * whatever no worker takes, as when none can be started or the pool is serving another call. */
void cx_spread(cx_task *task, void *closure, size_t count, size_t threads);

#endif
