/* A bare function pointer has no room for a closure, so each gets a few bytes of machine code. */
#ifndef CX_THUNK_H
#define CX_THUNK_H

#include "os.h"

/* An argument that only fills a place before the closure. */
#define CX_UNUSED(name) void *name __attribute__((unused))

/* Maps a function that puts `closure` in the sixth integer argument and goes on to `entry`. On
 * Windows the seventh then points to the fifth and later ones of its own caller. The caller unmaps
 * *out, also after a failure. */
cyxla_status cx_thunk_map(cx_function entry, void *closure, cx_mapping *out);

#endif
