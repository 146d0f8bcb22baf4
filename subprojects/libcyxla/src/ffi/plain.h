/* Calls a plain C function as the handler of a custom call. See docs/custom-calls.md. */
#ifndef CX_FFI_PLAIN_H
#define CX_FFI_PLAIN_H

#include "os.h"

/* The target of a plain function is this and its name. */
#define CX_PLAIN_PREFIX "c_function."

/* The function that a name stands for if none is registered, or NULL. */
cx_function cx_plain_look_up(const char *name);

/* Maps a handler that calls `function`. The caller unmaps *out, also after a failure. */
cyxla_status cx_plain_handler(cx_function function, cx_mapping *out);

#endif
