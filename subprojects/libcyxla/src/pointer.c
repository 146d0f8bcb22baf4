/* Plain C functions that each run one executable. A thunk hands one of the entries below its
 * pointer, as the sixth integer argument. */
#include <math.h>
#include <string.h>

#include "slots.h"
#include "thunk.h"

struct cyxla_pointer {
  cx_slot slots[CX_SLOT_COUNT];
  cyxla_executable *executable;
  size_t input_count;
  cx_mapping code;
  cx_arena arena;
  /* Only the first failure is kept, since later ones are mostly its effects. */
  atomic_bool failure_claimed, failure_written;
  cx_message failure;
};

/* Keeps this thread's message, and is NaN. */
__attribute__((cold, noinline)) static double record_failure(cyxla_pointer *self) {
  if (!atomic_exchange(&self->failure_claimed, true)) {
    cx_message_save(&self->failure);
    atomic_store(&self->failure_written, true);
  }
  return NAN;
}

static inline int run_arrays(cyxla_pointer *self, const void *const *inputs, void *const *outputs) {
  cx_slot *slot;
  cyxla_status status = cx_slot_find(self->slots, self->executable, &slot);
  if (status == CYXLA_OK)
    status = slot ? cx_slot_execute(slot, inputs, outputs)
                  : cyxla_call(self->executable, inputs, outputs);
  if (status != CYXLA_OK) record_failure(self);
  return status;
}

__attribute__((noinline)) static double run_scalars_in_pool(cyxla_pointer *self,
                                                            const double *values) {
  const void *inputs[CYXLA_QUAD_LIMIT];
  double result;
  for (size_t index = 0; index < self->input_count; index++) inputs[index] = &values[index];
  if (cyxla_call(self->executable, inputs, (void *[]){&result})) return record_failure(self);
  return result;
}

static inline double run_scalars_in_slot(cyxla_pointer *self, cx_slot *slot, const double *values,
                                         size_t count) {
  void **arrays = slot->context->arrays, **result = arrays + count;
  for (size_t index = 0; index < count; index++) *(double *)arrays[index] = values[index];
  if (cx_slot_execute(slot, (const void *const *)arrays, result)) return record_failure(self);
  return *(double *)*result;
}

static inline double run_scalars(cyxla_pointer *self, const double *values) {
  cx_slot *slot;
  if (cx_slot_find(self->slots, self->executable, &slot)) return record_failure(self);
  return slot ? run_scalars_in_slot(self, slot, values, self->input_count)
              : run_scalars_in_pool(self, values);
}

static int enter_generic(const void *const *inputs, void *const *outputs, CX_UNUSED(c),
                         CX_UNUSED(d), CX_UNUSED(e), cyxla_pointer *self) {
  return run_arrays(self, inputs, outputs);
}

static int enter_arrays(void *a, void *b, void *c, void *d, void *e, cyxla_pointer *self) {
  void *arrays[CYXLA_ARRAYS_LIMIT] = {a, b, c, d, e};
  return run_arrays(self, (const void *const *)arrays, arrays + self->input_count);
}

#ifdef _WIN64
static double enter_scalars(double x0, double x1, double x2, double x3, CX_UNUSED(e),
                            cyxla_pointer *self, const double *rest) {
  double values[CYXLA_SCALARS_LIMIT] = {x0, x1, x2, x3};
  for (size_t index = 4; index < self->input_count; index++) values[index] = rest[index - 4];
  return run_scalars(self, values);
}
#else
static double enter_scalars(CX_UNUSED(a), CX_UNUSED(b), CX_UNUSED(c), CX_UNUSED(d), CX_UNUSED(e),
                            cyxla_pointer *self, double x0, double x1, double x2, double x3,
                            double x4, double x5, double x6, double x7) {
  return run_scalars(self, (double[CYXLA_SCALARS_LIMIT]){x0, x1, x2, x3, x4, x5, x6, x7});
}
#endif

__attribute__((noinline)) static double enter_quad(int count, const double *values, CX_UNUSED(c),
                                                   CX_UNUSED(d), CX_UNUSED(e),
                                                   cyxla_pointer *self) {
  if ((size_t)count == self->input_count) return run_scalars(self, values);
  cx_say(
      "The function was compiled for %zu arguments, but was called with %d. Give the variables of "
      "integration and `args` that many, or pass arguments=%d.",
      self->input_count, count, count);
  return record_failure(self);
}

/* The commonest case by far, in the fewest instructions: one variable, and the first thread. */
static double enter_quad_of_one(int count, const double *values, void *c, void *d, void *e,
                                cyxla_pointer *self) {
  if (count != 1 || !cx_slot_is_ready(self->slots)) return enter_quad(count, values, c, d, e, self);
  return run_scalars_in_slot(self, self->slots, values, 1);
}

static int enter_log_density(size_t count, const double *x, double *gradient, double *logp,
                             CX_UNUSED(data), cyxla_pointer *self) {
  size_t wanted = self->executable->signature.specs[0].bytes / sizeof(double);
  if (count == wanted) return -run_arrays(self, (const void *[]){x}, (void *[]){logp, gradient});
  cx_say("The density was compiled for %zu numbers, but was called with %zu.", wanted, count);
  record_failure(self);
  return -CYXLA_INVALID_ARGUMENT;
}

static const struct {
  cx_function entry;
  size_t limit;
  bool of_numbers;
} conventions[] = {
    [CYXLA_GENERIC] = {(cx_function)enter_generic, SIZE_MAX, false},
    [CYXLA_ARRAYS] = {(cx_function)enter_arrays, CYXLA_ARRAYS_LIMIT, false},
    [CYXLA_SCALARS] = {(cx_function)enter_scalars, CYXLA_SCALARS_LIMIT, true},
    [CYXLA_QUAD] = {(cx_function)enter_quad, CYXLA_QUAD_LIMIT, true},
    [CYXLA_LOG_DENSITY] = {(cx_function)enter_log_density, SIZE_MAX, false},
};

static bool is_of_numbers(const cx_signature *signature) {
  for (size_t index = 0; index < signature->input_count + signature->output_count; index++) {
    const cyxla_spec *spec = &signature->specs[index];
    if (spec->dtype != CYXLA_FLOAT64 || spec->bytes != sizeof(double)) return false;
  }
  return signature->output_count == 1;
}

static bool is_log_density(const cx_signature *signature) {
  const cyxla_spec *specs = signature->specs;
  if (signature->input_count != 1 || signature->output_count != 2) return false;
  for (size_t index = 0; index < 3; index++)
    if (specs[index].dtype != CYXLA_FLOAT64) return false;
  return specs[1].bytes == sizeof(double) && specs[2].bytes == specs[0].bytes;
}

static cyxla_status check_fit(const cx_signature *signature, cyxla_convention convention) {
  if ((size_t)convention >= CX_COUNT(conventions))
    return cx_fail(CYXLA_INVALID_ARGUMENT, "The convention %d is unknown. See cyxla.h.",
                   convention);
  if (convention == CYXLA_LOG_DENSITY && !is_log_density(signature))
    return cx_fail(CYXLA_INVALID_ARGUMENT,
                   "A log density must take one float64 array, and return a number and then its "
                   "gradient, as jax.value_and_grad does.");
  bool of_numbers = conventions[convention].of_numbers;
  if (of_numbers && !is_of_numbers(signature))
    return cx_fail(CYXLA_INVALID_ARGUMENT,
                   "For this convention, the function must take float64 numbers and return one. "
                   "Use CYXLA_GENERIC.");
  size_t count = signature->input_count + (of_numbers ? 0 : signature->output_count);
  if (count > conventions[convention].limit)
    return cx_fail(CYXLA_INVALID_ARGUMENT,
                   "This convention has room for %zu arguments, but the function needs %zu. Use "
                   "CYXLA_GENERIC, which has no limit.",
                   conventions[convention].limit, count);
  return CYXLA_OK;
}

cyxla_status cyxla_pointer_create(cyxla_executable *executable, cyxla_convention convention,
                                  cyxla_pointer **out) {
  CX_REQUIRE(out);
  *out = NULL;
  CX_REQUIRE(executable);
  CX_TRY(check_fit(&executable->signature, convention));
  cx_arena arena = {0};
  cyxla_pointer *self;
  CX_NEW(self, &arena, 1);
  self->arena = arena;
  self->executable = executable;
  self->input_count = executable->signature.input_count;
  cyxla_executable_retain(executable);
  bool of_one = convention == CYXLA_QUAD && self->input_count == 1;
  cx_function entry = of_one ? (cx_function)enter_quad_of_one : conventions[convention].entry;
  cyxla_status status = cx_thunk_map(entry, self, &self->code);
  if (status == CYXLA_OK)
    *out = self;
  else
    cyxla_pointer_destroy(self);
  return status;
}

void cyxla_pointer_destroy(cyxla_pointer *pointer) {
  if (!pointer) return;
  for (size_t index = 0; index < CX_SLOT_COUNT; index++)
    cyxla_context_destroy(pointer->slots[index].context);
  cx_unmap(pointer->code);
  cyxla_executable_release(pointer->executable);
  cx_arena_free(pointer->arena);
}

cyxla_address cyxla_pointer_address(const cyxla_pointer *pointer) {
  cyxla_address address = NULL;
  if (pointer) memcpy(&address, &pointer->code.start, sizeof address);
  return address;
}

const char *cyxla_pointer_error(const cyxla_pointer *pointer) {
  return pointer && atomic_load(&pointer->failure_written) ? pointer->failure.text : NULL;
}
