/* The process's handlers of custom calls, by target and platform. Entries last for good. */
#ifndef CX_REGISTRY_H
#define CX_REGISTRY_H

#include <xla_abi/ffi.h>

#include "os.h"
#include "reader.h"

typedef struct cx_handler {
  const char *target, *platform;
  cx_function function;
  unsigned flags;
  bool uses_blas;
  const struct cx_handler *next;
} cx_handler;

static inline xla_ffi_error *cx_handler_call(const cx_handler *handler, xla_ffi_CallFrame *frame) {
  if (handler->uses_blas) cx_blas_enter();
  xla_ffi_error *error = ((xla_ffi_handler *)handler->function)(frame);
  if (handler->uses_blas) cx_blas_leave();
  return error;
}

/* The registered handler, else the library's own, ready to be called. */
cyxla_status cx_handler_find(cx_reader target, const char *platform, const cx_handler **out);

/* The registered handlers, newest first. The list may be walked without the lock. */
const cx_handler *cx_registered_handlers(void);

#endif
