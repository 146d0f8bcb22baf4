/* One handler of a custom call: an entry of the registry, or one that the library serves. */
#ifndef CX_FFI_HANDLER_H
#define CX_FFI_HANDLER_H

#include <xla_abi/ffi.h>

#include "os.h"

/* An entry's role is one of these flags, or none for the execute stage. */
enum {
  CX_OTHER_STAGES = CYXLA_HANDLER_INSTANTIATE | CYXLA_HANDLER_PREPARE | CYXLA_HANDLER_INITIALIZE |
      CYXLA_HANDLER_RECORD,
  CX_STATE_TYPE = 1 << 30, /* `target` is its name, and `function` destroys a state */
  CX_ROLES = CX_OTHER_STAGES | CX_STATE_TYPE
};

typedef struct cx_handler {
  const char *target, *platform;
  cx_function function;
  unsigned flags;
  bool uses_blas;
  const struct cx_handler *next;
  int64_t *type_id;
  cx_function plain; /* the C function that it calls, if it was made for one */
} cx_handler;

static inline xla_ffi_error *cx_handler_call(const cx_handler *handler, xla_ffi_CallFrame *frame) {
  if (handler->uses_blas) cx_blas_enter();
  xla_ffi_error *error = ((xla_ffi_handler *)handler->function)(frame);
  if (handler->uses_blas) cx_blas_leave();
  return error;
}

#endif
