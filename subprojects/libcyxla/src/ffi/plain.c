/* A function ignores the arguments that it does not have, so one prototype serves for all. */
#include "ffi/plain.h"

#include <string.h>
#include <xla_abi/ffi.h>

#include "thunk.h"

enum { MOST_WORDS = 12, MOST_FLOATS = 8, MOST_PARAMETERS = MOST_WORDS + MOST_FLOATS };

/* The attribute has two bits for each parameter, from the lowest on. */
enum { BY_VALUE = 1, INPUT_ARRAY = 2, OUTPUT_ARRAY = 3 };

#define FROM(array, k) array[k], array[k + 1], array[k + 2], array[k + 3]

/* Where the arguments are laid out. */
typedef struct {
  size_t word_count, float_count, stack_bytes;
  bool starts_with_float;
  uint64_t words[MOST_WORDS];
#ifdef _WIN64
  double floats[MOST_PARAMETERS];
#else
  double floats[MOST_FLOATS];
#endif
} places;

#ifdef _WIN64
/* Each argument has the place of its position. A double that is passed to `...` travels in both
 * kinds of register, so only the type of the first must be told. */
static void *place_of(places *all, bool is_float, size_t width) {
  (void)width;
  size_t position = all->word_count + all->float_count;
  if (!position) all->starts_with_float = is_float;
  return position || is_float ? (void *)&all->floats[position] : (void *)all->words;
}

#define REST(f) f[1], f[2], f[3], FROM(f, 4), FROM(f, 8), FROM(f, 12), FROM(f, 16)
#define CALL(type, function, all) \
  (all.starts_with_float ? ((type (*)(double, ...))function)(all.floats[0], REST(all.floats)) \
                         : ((type (*)(uint64_t, ...))function)(all.words[0], REST(all.floats)))
#else
/* Integers and floats travel in registers of their own, in order. */
static void *place_of(places *all, bool is_float, size_t width) {
  if (is_float) return &all->floats[all->float_count];
#ifdef CX_PACKS_STACK_ARGUMENTS
  enum { REGISTERS = 8 };
  if (all->word_count >= REGISTERS) {
    size_t at = all->stack_bytes + all->stack_bytes % width;
    all->stack_bytes = at + width;
    return (char *)&all->words[REGISTERS] + at;
  }
#endif
  (void)width;
  return &all->words[all->word_count];
}

#define FOUR(type) type, type, type, type
#define PARAMETERS FOUR(double), FOUR(double), FOUR(uint64_t), FOUR(uint64_t), FOUR(uint64_t)
#define CALL(type, function, all) \
  ((type (*)(PARAMETERS))function)(FROM(all.floats, 0), FROM(all.floats, 4), FROM(all.words, 0), \
                                   FROM(all.words, 4), FROM(all.words, 8))
#endif

typedef struct {
  char *at;
  size_t step;
  int type; /* of a value; 0 for an array */
  void *slot;
} parameter;

cx_function cx_plain_look_up(const char *name) {
  if (!strncmp(name, "libm.", strlen("libm."))) return cx_system_function(name + strlen("libm."));
  /* A program's own gamma, if that is missing, must not become libm's. */
  cx_function found = cx_library_function(NULL, name);
  return found == cx_system_function(name) ? NULL : found;
}

static size_t elements_of(const xla_ffi_Buffer *buffer) {
  size_t count = 1;
  for (int64_t axis = 0; axis < buffer->rank; axis++) count *= (size_t)buffer->dims[axis];
  return count;
}

static size_t width_of(int type) {
  if (type == XLA_F64 || type == XLA_S64 || type == XLA_U64) return 8;
  return type == XLA_F32 || type == XLA_S32 || type == XLA_U32 ? 4 : 0;
}

static inline void load(const parameter *p) {
  uint64_t word = (uintptr_t)p->at;
  if (p->type == XLA_S32)
    word = (uint64_t)*(const int32_t *)p->at;
  else if (p->type && p->step == 4)
    word = *(const uint32_t *)p->at;
  else if (p->type)
    word = *(const uint64_t *)p->at;
  memcpy(p->slot, &word, sizeof word);
}

/* The first result has the function's own for each call, or a flag if it returns none. */
static bool call_all(const xla_ffi_CallFrame *frame, cx_function function) {
  if (frame->attrs.size != 1 || frame->attrs.types[0] != XLA_FFI_SCALAR || frame->rets.size < 1)
    return false;
  const xla_ffi_Scalar *attribute = frame->attrs.attrs[0];
  if (attribute->dtype != XLA_U64) return false;
  const xla_ffi_Buffer *result = frame->rets.rets[0];
  size_t calls = elements_of(result), count = 0;
  int64_t inputs = 0, outputs = 1;
  places all = {0};
  parameter parameters[MOST_PARAMETERS];
  for (uint64_t kinds = *(const uint64_t *)attribute->value; kinds && calls; kinds >>= 2) {
    unsigned kind = kinds & 3;
    if (kind == OUTPUT_ARRAY ? outputs == frame->rets.size : inputs == frame->args.size)
      return false;
    const xla_ffi_Buffer *buffer =
        kind == OUTPUT_ARRAY ? frame->rets.rets[outputs++] : frame->args.args[inputs++];
    int type = kind == BY_VALUE ? buffer->dtype : 0;
    bool is_float = type == XLA_F64 || type == XLA_F32;
    size_t width = width_of(buffer->dtype), elements = elements_of(buffer);
    if (!width || (type && elements != calls) ||
        (is_float ? all.float_count == MOST_FLOATS : all.word_count == MOST_WORDS))
      return false;
    void *slot = place_of(&all, is_float, type ? width : sizeof(void *));
    ++*(is_float ? &all.float_count : &all.word_count);
    size_t step = width * (type ? 1 : elements / calls);
    parameters[count++] = (parameter){buffer->data, step, type, slot};
    if (kind == OUTPUT_ARRAY && elements) memset(buffer->data, 0, width * elements);
  }
  for (size_t call = 0; call < calls; call++) {
    for (parameter *p = parameters; p < parameters + count; p->at += p->step, p++) load(p);
    if (result->dtype == XLA_F64) {
      ((double *)result->data)[call] = CALL(double, function, all);
    } else if (result->dtype == XLA_F32) {
      ((float *)result->data)[call] = CALL(float, function, all);
    } else {
      uint64_t word = CALL(uint64_t, function, all);
      size_t width = width_of(result->dtype);
      if (width)
        memcpy((char *)result->data + call * width, &word, width);
      else
        ((char *)result->data)[call] = 0;
    }
  }
  return true;
}

static xla_ffi_error *handle(xla_ffi_CallFrame *frame, CX_UNUSED(b), CX_UNUSED(c), CX_UNUSED(d),
                             CX_UNUSED(e), cx_function function) {
  xla_ffi_metadata_query *query = (xla_ffi_metadata_query *)frame->extension_start;
  if (query && query->type == XLA_FFI_METADATA_QUERY) {
    query->metadata->api_version = frame->api->api_version;
    query->metadata->traits = 0;
    return NULL;
  }
  if (call_all(frame, function)) return NULL;
  return xla_ffi_fail(frame->api, XLA_FFI_UNKNOWN, "the call is not one that cx.c_function made");
}

cyxla_status cx_plain_handler(cx_function function, cx_mapping *out) {
  void *closure;
  memcpy(&closure, &function, sizeof closure);
  return cx_thunk_map((cx_function)handle, closure, out);
}
