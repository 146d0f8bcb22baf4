/* A plan's call of an XLA FFI handler. */
#ifndef CX_FFI_CALL_H
#define CX_FFI_CALL_H

#include <xla_abi/ffi.h>

#include "direct/plan.h"

typedef struct cx_ffi_call cx_ffi_call;

/* A context's room for describing the operands of any one call. */
typedef struct {
  xla_ffi_Buffer *buffers, **pointers;
  int *types;
} cx_ffi_operands;

/* Reads the target, the operands' shapes and the attributes, and finds the handler. */
cyxla_status cx_ffi_call_load(cx_reader reader, const cx_step *step, const cx_slice *slices,
                              cx_arena *arena, cx_ffi_call **out);
bool cx_ffi_call_needs_callers_stack(const cx_ffi_call *call);

cyxla_status cx_ffi_operands_open(cx_ffi_operands *operands, size_t count, cx_arena *arena);
cyxla_status cx_ffi_call_run(const cx_ffi_call *call, const xla_kernel_argument *arrays,
                             const cx_ffi_operands *operands);

#endif
