/* What the direct engine offers a handler in XLA's place: errors, and a pool of one thread. */
#ifndef CX_FFI_API_H
#define CX_FFI_API_H

#include <xla_abi/ffi.h>

#include "error.h"

const xla_ffi_Api *cx_ffi_api(void);

/* Turns an error made through that API into a status, and frees it. */
cyxla_status cx_ffi_fail(const char *target, xla_ffi_error *error);

#endif
