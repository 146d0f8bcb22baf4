/* Points a plan's slices at a caller's arrays, or at copies where those will not do. Callers
 * mostly pass the same arrays again, so the decisions are kept until a pointer changes. */
#ifndef CX_BINDING_H
#define CX_BINDING_H

#include "direct/plan.h"

typedef struct {
  void *to;
  const void *from;
  size_t size;
} cx_copy;

typedef struct {
  size_t input_count, output_count;
  const void **given; /* what the last call passed: inputs, then outputs */
  bool valid;         /* whether the rest follows from `given` */
  bool in_place;      /* valid, and nothing is copied */
  cx_copy *copies;    /* those before the run, then those after it */
  size_t copies_before, copy_count;
  xla_kernel_argument *arguments; /* one for each of the plan's slices */
  struct cx_port *ports;          /* one for each input and output */
  const void **seen;              /* a hash set of the inputs that are used in place */
  unsigned seen_bits;
} cx_binding;

cyxla_status cx_binding_open(cx_binding *binding, const cyxla_executable *executable,
                             cx_arena *arena);

cyxla_status cx_bind(cx_binding *binding, const cyxla_executable *executable,
                     const void *const *inputs, void *const *outputs);

/* The counts are the binding's own. A caller that knows them as constants gets no loops. */
static inline bool cx_same_arrays(const cx_binding *binding, const void *const *inputs,
                                  size_t input_count, void *const *outputs, size_t output_count) {
  const void **given = binding->given;
  for (size_t index = 0; index < input_count; index++)
    if (CX_UNLIKELY(*given++ != inputs[index])) return false;
  for (size_t index = 0; index < output_count; index++)
    if (CX_UNLIKELY(*given++ != outputs[index])) return false;
  return true;
}

#endif
