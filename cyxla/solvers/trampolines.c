/* A bare function pointer has no room for a closure, so each gets a few bytes of machine code that
 * put its trampoline in the sixth integer argument and jump to one of the entries below. */
#define _GNU_SOURCE
#include "trampolines.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "failure.h"

typedef void (*any_function)(void);

typedef struct {
  uint8_t instructions[24];
  cx_trampoline *trampoline;
  any_function entry;
} thunk;

#if defined(__x86_64__)
static const uint8_t instructions[24] = {
    0xf3, 0x0f, 0x1e, 0xfa,                   /* endbr64 */
    0x4c, 0x8b, 0x0d, 0x0d, 0x00, 0x00, 0x00, /* mov r9, [trampoline] */
    0xff, 0x25, 0x0f, 0x00, 0x00, 0x00,       /* jmp [entry] */
};
#elif defined(__aarch64__)
static const uint8_t instructions[24] = {
    0xc5, 0x00, 0x00, 0x58, /* ldr x5, trampoline */
    0xf0, 0x00, 0x00, 0x58, /* ldr x16, entry */
    0x00, 0x02, 0x1f, 0xd6, /* br x16 */
};
#else
#error "Function pointers need a thunk for this processor."
#endif

/* A thread keeps its seat for good, which spares every call the atomic operations of a pool. A
 * later thread with the same identity inherits it. */
typedef struct {
  _Alignas(64) atomic_uintptr_t thread;
  bool taken; /* by a call further up this thread's stack */
  cyxla_context *context;
  void **arrays; /* the context's own: inputs, then outputs */
} seat;

enum { SEATS = 16 };

struct cx_trampoline {
  seat seats[SEATS];
  cyxla_executable *executable;
  size_t input_count;
  thunk *code;
  cx_failure failure;
};

__attribute__((cold)) static seat *furnish(cx_trampoline *self, seat *place) {
  size_t outputs = cyxla_output_count(self->executable);
  if (!place->arrays) place->arrays = calloc(self->input_count + outputs + 1, sizeof(void *));
  if (!place->arrays || cyxla_context_create(self->executable, &place->context)) return NULL;
  for (size_t index = 0; index < self->input_count; index++)
    place->arrays[index] = cyxla_context_input(place->context, index);
  for (size_t index = 0; index < outputs; index++)
    place->arrays[self->input_count + index] = cyxla_context_output(place->context, index);
  return place;
}

static inline uintptr_t this_thread(void) {
#if defined(__x86_64__) /* pthread_self, without the call */
  uintptr_t thread;
  __asm__("mov %%fs:0, %0" : "=r"(thread));
  return thread;
#else
  return (uintptr_t)pthread_self();
#endif
}

/* This thread's seat, or NULL if the call must borrow from the executable's pool. */
static inline seat *find_seat(cx_trampoline *self) {
  uintptr_t thread = this_thread();
  for (seat *place = self->seats; place < self->seats + SEATS; place++) {
    uintptr_t owner = atomic_load_explicit(&place->thread, memory_order_relaxed);
    if (owner == thread ||
        (!owner && atomic_compare_exchange_strong(&place->thread, &owner, thread)))
      return place->taken ? NULL : place->context ? place : furnish(self, place);
  }
  return NULL;
}

static inline cyxla_status run(cx_trampoline *self, seat *place, const void *const *inputs,
                               void *const *outputs) {
  cyxla_status status;
  if (place) {
    place->taken = true;
    status = cyxla_execute(place->context, inputs, outputs);
    place->taken = false;
  } else {
    status = cyxla_call(self->executable, inputs, outputs);
  }
  if (status != CYXLA_OK) cx_failure_record(&self->failure, "%s", cyxla_last_error());
  return status;
}

__attribute__((noinline)) static double run_scalars_unseated(cx_trampoline *self,
                                                             const double *values) {
  const void *inputs[CX_MOST_QUAD_ARGUMENTS];
  double result;
  for (size_t index = 0; index < self->input_count; index++) inputs[index] = &values[index];
  return run(self, NULL, inputs, (void *[]){&result}) == CYXLA_OK ? result : NAN;
}

static inline double run_scalars(cx_trampoline *self, const double *values) {
  seat *place = find_seat(self);
  if (!place) return run_scalars_unseated(self, values);
  void **arrays = place->arrays, **result = arrays + self->input_count;
  for (size_t index = 0; index < self->input_count; index++)
    *(double *)arrays[index] = values[index];
  if (run(self, place, (const void *const *)arrays, result) != CYXLA_OK) return NAN;
  return *(double *)*result;
}

#define UNUSED(name) void *name __attribute__((unused))

static int enter_generic(const void *const *inputs, void *const *outputs, UNUSED(c), UNUSED(d),
                         UNUSED(e), cx_trampoline *self) {
  return run(self, find_seat(self), inputs, outputs);
}

static int enter_arrays(void *a, void *b, void *c, void *d, void *e, cx_trampoline *self) {
  void *arrays[CX_MOST_ARRAYS] = {a, b, c, d, e};
  return run(self, find_seat(self), (const void *const *)arrays, arrays + self->input_count);
}

static double enter_scalars(UNUSED(a), UNUSED(b), UNUSED(c), UNUSED(d), UNUSED(e),
                            cx_trampoline *self, double x0, double x1, double x2, double x3,
                            double x4, double x5, double x6, double x7) {
  return run_scalars(self, (double[CX_MOST_SCALARS]){x0, x1, x2, x3, x4, x5, x6, x7});
}

__attribute__((noinline)) static double enter_quad(int count, const double *values, UNUSED(c),
                                                   UNUSED(d), UNUSED(e), cx_trampoline *self) {
  if ((size_t)count == self->input_count) return run_scalars(self, values);
  cx_failure_record(&self->failure,
                    "The function was compiled for %zu arguments, but was called with %d. Give "
                    "the variables of integration and `args` that many, or pass arguments=%d.",
                    self->input_count, count, count);
  return NAN;
}

/* The commonest case by far, in the fewest instructions: one variable, and the first thread. */
static double enter_quad_of_one(int count, const double *values, void *c, void *d, void *e,
                                cx_trampoline *self) {
  seat *place = self->seats;
  if (count != 1 || atomic_load_explicit(&place->thread, memory_order_relaxed) != this_thread() ||
      place->taken || !place->context)
    return enter_quad(count, values, c, d, e, self);
  void **arrays = place->arrays;
  *(double *)arrays[0] = *values;
  return run(self, place, (const void *const *)arrays, arrays + 1) ? NAN : *(double *)arrays[1];
}

static const any_function entries[] = {
    [CX_GENERIC] = (any_function)enter_generic,
    [CX_ARRAYS] = (any_function)enter_arrays,
    [CX_SCALARS] = (any_function)enter_scalars,
    [CX_QUAD] = (any_function)enter_quad,
};

static bool write_thunk(cx_trampoline *self, any_function entry) {
  thunk *code =
      mmap(NULL, sizeof *code, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (code == MAP_FAILED) return false;
  self->code = code;
  *code = (thunk){.trampoline = self, .entry = entry};
  memcpy(code->instructions, instructions, sizeof instructions);
  __builtin___clear_cache((char *)code, (char *)(code + 1));
  return mprotect(code, sizeof *code, PROT_READ | PROT_EXEC) == 0;
}

cx_trampoline *cx_trampoline_create(cyxla_executable *executable, cx_convention convention) {
  cx_trampoline *self = aligned_alloc(_Alignof(cx_trampoline), sizeof *self);
  if (!self) return NULL;
  *self = (cx_trampoline){.executable = executable, .input_count = cyxla_input_count(executable)};
  cyxla_executable_retain(executable);
  bool of_one = convention == CX_QUAD && self->input_count == 1;
  if (write_thunk(self, of_one ? (any_function)enter_quad_of_one : entries[convention]))
    return self;
  int reason = errno;
  cx_trampoline_destroy(self);
  errno = reason;
  return NULL;
}

void cx_trampoline_destroy(cx_trampoline *self) {
  if (!self) return;
  for (seat *place = self->seats; place < self->seats + SEATS; place++) {
    cyxla_context_destroy(place->context);
    free(place->arrays);
  }
  if (self->code) munmap(self->code, sizeof *self->code);
  cyxla_executable_release(self->executable);
  free(self);
}

void *cx_trampoline_code(const cx_trampoline *self) { return self->code; }

const char *cx_trampoline_failure(cx_trampoline *self) { return cx_failure_text(&self->failure); }
