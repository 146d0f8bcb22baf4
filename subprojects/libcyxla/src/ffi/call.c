#include "ffi/call.h"

#include "ffi/api.h"
#include "ffi/registry.h"

enum { MAX_NESTING = 32 };

struct cx_ffi_call {
  const cx_handler *handler;
  xla_ffi_Buffer *buffers; /* all but their data */
  size_t argument_count, count;
  xla_ffi_Attrs attributes;
};

/* The bytes of one element, or 0 for a type that plans do not carry. */
static size_t width_of(uint64_t type) {
  static const uint8_t widths[] = {[XLA_PRED] = 1, [XLA_S8] = 1,   [XLA_S16] = 2,  [XLA_S32] = 4,
                                   [XLA_S64] = 8,  [XLA_U8] = 1,   [XLA_U16] = 2,  [XLA_U32] = 4,
                                   [XLA_U64] = 8,  [XLA_F16] = 2,  [XLA_F32] = 4,  [XLA_F64] = 8,
                                   [XLA_C64] = 8,  [XLA_BF16] = 2, [XLA_C128] = 16};
  return type < CX_COUNT(widths) ? widths[type] : 0;
}

static cyxla_status read_span(cx_reader blob, cx_arena *arena, xla_ffi_ByteSpan **out) {
  CX_NEW(*out, arena, 1);
  CX_COPY((*out)->ptr, arena, blob.data, blob.size);
  (*out)->len = blob.size;
  return CYXLA_OK;
}

static cyxla_status read_attributes(cx_reader reader, int depth, cx_arena *arena,
                                    xla_ffi_Attrs *out);

static cyxla_status read_attribute(uint64_t kind, uint64_t type, cx_reader value, int depth,
                                   cx_arena *arena, void **out) {
  union {
    xla_ffi_Attrs dictionary;
    xla_ffi_Scalar scalar;
    xla_ffi_Array array;
  } *attribute;
  if (kind == XLA_FFI_STRING) {
    xla_ffi_ByteSpan *text;
    CX_TRY(read_span(value, arena, &text));
    *out = text;
    return CYXLA_OK;
  }
  CX_NEW(attribute, arena, 1);
  *out = attribute;
  if (kind == XLA_FFI_DICTIONARY)
    return read_attributes(value, depth + 1, arena, &attribute->dictionary);
  size_t width = width_of(type);
  CX_VALID(width && (kind == XLA_FFI_SCALAR ? value.size == width
                                            : kind == XLA_FFI_ARRAY && value.size % width == 0),
           "a custom call's attribute is malformed");
  const void *data;
  CX_COPY(data, arena, value.data, value.size);
  if (kind == XLA_FFI_SCALAR)
    attribute->scalar = (xla_ffi_Scalar){(int)type, data};
  else
    attribute->array = (xla_ffi_Array){(int)type, value.size / width, data};
  return CYXLA_OK;
}

static cyxla_status read_attributes(cx_reader reader, int depth, cx_arena *arena,
                                    xla_ffi_Attrs *out) {
  if (depth > MAX_NESTING)
    return cx_fail(CYXLA_UNSUPPORTED, "A custom call's attributes exceed the limit of %d levels.",
                   MAX_NESTING);
  size_t count = cx_count(&reader, 4);
  *out = (xla_ffi_Attrs){sizeof *out, .size = (int64_t)count};
  CX_NEW(out->types, arena, count);
  CX_NEW(out->names, arena, count);
  CX_NEW(out->attrs, arena, count);
  for (size_t index = 0; index < count; index++) {
    CX_TRY(read_span(cx_blob(&reader), arena, &out->names[index]));
    uint64_t kind = cx_word(&reader), type = cx_word(&reader);
    CX_TRY(read_attribute(kind, type, cx_blob(&reader), depth, arena, &out->attrs[index]));
    out->types[index] = (int)kind;
  }
  CX_VALID(!reader.bad && !reader.size, "a custom call's attributes have the wrong length");
  return CYXLA_OK;
}

static cyxla_status read_buffer(cx_reader *reader, const cx_slice *slice, cx_arena *arena,
                                xla_ffi_Buffer *out) {
  uint64_t type = cx_word(reader), bytes = width_of(type);
  cx_reader shape = cx_blob(reader);
  bool sound = (bytes || type == XLA_TOKEN) && shape.size % 8 == 0 && shape.size <= 8 * CX_MAX_RANK;
  *out = (xla_ffi_Buffer){sizeof *out, .dtype = (int)type, .rank = (int64_t)(shape.size / 8)};
  CX_COPY(out->dims, arena, shape.data, shape.size);
  for (int64_t axis = 0; axis < out->rank; axis++)
    sound &= out->dims[axis] >= 0 && !__builtin_mul_overflow(bytes, out->dims[axis], &bytes);
  CX_VALID(sound && bytes == slice->size, "a custom call's operand does not fit its slice");
  return CYXLA_OK;
}

cyxla_status cx_ffi_call_load(cx_reader reader, const cx_step *step, const cx_slice *slices,
                              cx_arena *arena, cx_ffi_call **out) {
  cx_ffi_call *call;
  CX_NEW(call, arena, 1);
  *out = call;
  call->argument_count = step->read_count;
  call->count = step->slice_count;
  cx_reader target = cx_blob(&reader);
  CX_NEW(call->buffers, arena, call->count);
  for (size_t index = 0; index < call->count; index++)
    CX_TRY(read_buffer(&reader, &slices[index], arena, &call->buffers[index]));
  CX_TRY(read_attributes(reader, 1, arena, &call->attributes));
  return cx_handler_find(target, "cpu", &call->handler);
}

bool cx_ffi_call_needs_callers_stack(const cx_ffi_call *call) {
  return call->handler->flags & CYXLA_HANDLER_CALLERS_STACK;
}

cyxla_status cx_ffi_operands_open(cx_ffi_operands *operands, size_t count, cx_arena *arena) {
  CX_NEW(operands->buffers, arena, count);
  CX_NEW(operands->pointers, arena, count);
  CX_NEW(operands->types, arena, count);
  for (size_t index = 0; index < count; index++) {
    operands->pointers[index] = &operands->buffers[index];
    operands->types[index] = XLA_FFI_BUFFER;
  }
  return CYXLA_OK;
}

cyxla_status cx_ffi_call_run(const cx_ffi_call *call, const xla_kernel_argument *arrays,
                             const cx_ffi_operands *operands) {
  for (size_t index = 0; index < call->count; index++) {
    operands->buffers[index] = call->buffers[index];
    operands->buffers[index].data = arrays[index].data;
  }
  size_t arguments = call->argument_count;
  xla_ffi_CallFrame frame = {
      .struct_size = XLA_FFI_CALL_FRAME_SIZE,
      .api = cx_ffi_api(),
      .stage = XLA_FFI_EXECUTE,
      .args = {sizeof frame.args, NULL, (int64_t)arguments, operands->types, operands->pointers},
      .rets = {sizeof frame.rets, NULL, (int64_t)(call->count - arguments), operands->types,
               arguments ? operands->pointers + arguments : operands->pointers},
      .attrs = call->attributes,
  };
  xla_ffi_error *error = cx_handler_call(call->handler, &frame);
  if (!error && frame.future) error = cx_ffi_await(frame.future);
  return error ? cx_ffi_fail(call->handler->target, error) : CYXLA_OK;
}
