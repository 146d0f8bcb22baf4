/* What the direct engine offers a handler in XLA's place: errors, futures, a pool of one thread. */
#ifndef CX_FFI_API_H
#define CX_FFI_API_H

#include <xla_abi/ffi.h>

#include "error.h"

const xla_ffi_Api *cx_ffi_api(void);

/* Answers a handler that asks for the options of this execution, of which there are none. */
xla_ffi_function cx_ffi_no_options;

/* Waits for a future made through that API, frees it, and returns its error if it has one. */
xla_ffi_error *cx_ffi_await(xla_ffi_future *future);

/* Turns an error made through that API into a status, and frees it. */
cyxla_status cx_ffi_fail(const char *target, xla_ffi_error *error);

#endif
