/* Plain C functions that each run one executable. */
#ifndef CX_TRAMPOLINES_H
#define CX_TRAMPOLINES_H

#include <cyxla.h>

typedef enum { CX_GENERIC, CX_ARRAYS, CX_SCALARS, CX_QUAD } cx_convention;

/* What fits in registers beside the trampoline's own address, on every supported processor. */
enum { CX_MOST_ARRAYS = 5, CX_MOST_SCALARS = 8, CX_MOST_QUAD_ARGUMENTS = 256 };

typedef struct cx_trampoline cx_trampoline;

/* Takes a reference to the executable, whose signature must suit the convention. On failure it
 * returns NULL and sets errno. */
cx_trampoline *cx_trampoline_create(cyxla_executable *executable, cx_convention convention);

/* NULL is accepted. No call may be running. */
void cx_trampoline_destroy(cx_trampoline *trampoline);

/* The function, which any number of threads may call at once. */
void *cx_trampoline_code(const cx_trampoline *trampoline);

/* Why the first failed call failed, or NULL. Any thread. */
const char *cx_trampoline_failure(cx_trampoline *trampoline);

#endif
