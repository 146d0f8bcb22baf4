#include "samples.h"

#include <math.h>
#include <xla_abi/ffi.h>

#include "direct/plan.h"
#include "machine.h"
#include "writer.h"

const cyxla_options direct_only = {sizeof direct_only, .engine = CYXLA_ENGINE_DIRECT};
const char *const saved_paths[] = {SAVED_FOLDER "/kernels.cyxla", SAVED_FOLDER "/unrolled.cyxla"};
static const double x[9] = {4, 1, 0.5, 1, 3, 0.25, 0.5, 0.25, 2};
const void *const saved_input[] = {x};

void *const *saved_outputs(saved_results *results) {
  memset(results, 0, sizeof *results);
  for (int index = 0; index < 5; index++) results->outputs[index] = results->values[index];
  return results->outputs;
}

static bool near(double a, double b) { return fabs(a - b) < 1e-12; }

bool saved_results_are_right(int file, const saved_results *results) {
  const double (*values)[9] = results->values, *factor = values[file == KERNELS ? 0 : 1];
  bool right = file != KERNELS || (near(values[1][0], 33.65883939231583) && values[2][0] == -108 &&
                                   values[3][2] == 0.0625 && values[4][1] == 0.5);
  for (int at = 0; at < 9; at++) {
    const double *row = factor + at / 3 * 3, *column = factor + at % 3 * 3;
    right &= near(row[0] * column[0] + row[1] * column[1] + row[2] * column[2], x[at]);
    right &= file != UNROLLED || near(values[0][at], x[at] + 2 * sin(x[at]));
  }
  return right;
}

const float matrix[] = {1, 2, 3, 4, 5, 6};
const cyxla_spec matrix_spec = {sizeof matrix_spec, "x", CYXLA_FLOAT32, 2, (int64_t[]){2, 3}, 0};

bool is_doubled(const float *result) {
  for (int at = 0; at < 6; at++)
    if (result[at] != 2 * matrix[at]) return false;
  return true;
}

static xla_ffi_error *double_later(xla_ffi_CallFrame *frame) {
  const float *argument = frame->args.args[0]->data;
  const xla_ffi_Attrs *inner = frame->attrs.attrs[0];
  float factor = *(const float *)((const xla_ffi_Scalar *)inner->attrs[0])->value;
  xla_ffi_Future_SetError_Args end = {.struct_size = sizeof end};
  xla_ffi_error *error = frame->api->functions[xla_ffi_Future_Create_slot](&end);
  if (error) return error;
  frame->future = end.future;
  for (int at = 0; at < 6; at++) ((float *)frame->rets.rets[0]->data)[at] = factor * argument[at];
  if (!isnan(*argument)) return frame->api->functions[xla_ffi_Future_SetAvailable_slot](&end);
  end.error = xla_ffi_fail(frame->api, XLA_FFI_UNKNOWN, "it met a NaN");
  return frame->api->functions[xla_ffi_Future_SetError_slot](&end);
}

void (*const doubling)(void) = (cx_function)double_later;

static void put_shape(writer *out, uint64_t type) { PUT_WORDS(out, type, 16, 2, 3); }

static void put_source(writer *out, const char *platform, const char *text) {
  put_tag(out, "SIGN");
  BLOB(out) {
    PUT_WORDS(out, 1, 1);
    put_text(out, "x");
    put_shape(out, CYXLA_FLOAT32);
    put_text(out, "y");
    put_shape(out, CYXLA_FLOAT32);
  }
  put_tag(out, "PLAT");
  put_text(out, platform);
  put_tag(out, "SHLO");
  BLOB(out) {
    PUT_WORDS(out, 1, 0, 0);
    put_text(out, text);
  }
}

static void put_attributes(writer *out) {
  PUT_WORDS(out, 2);
  put_text(out, "inner");
  PUT_WORDS(out, XLA_FFI_DICTIONARY, 0);
  BLOB(out) {
    PUT_WORDS(out, 1);
    put_text(out, "factor");
    PUT_WORDS(out, XLA_FFI_SCALAR, XLA_F32);
    put_blob(out, &(float){2}, sizeof(float));
  }
  put_text(out, "label");
  PUT_WORDS(out, XLA_FFI_STRING, 0);
  put_text(out, "twice");
}

static void put_plan(writer *out, const char *target) {
  PUT_WORDS(out, 1);
  put_text(out, CX_ARCHITECTURE);
  PUT_WORDS(out, 0, 0, 0, 1, 0); /* any CPU, no flags, any alignment, no scratch */
  PUT_WORDS(out, 0, 0, 0, 0);    /* no constants, code, imports or fix-ups */
  BLOB(out) PUT_WORDS(out, 0, 0, sizeof matrix, 1, 0, sizeof matrix);
  PUT_WORDS(out, 1, CX_FFI, 1, 1, 2, 0);
  BLOB(out) {
    put_text(out, target);
    put_shape(out, XLA_F32);
    put_shape(out, XLA_F32);
    put_attributes(out);
  }
}

sample plan_with_custom_call(const char *target) {
  sample file;
  writer out = begin_file(file.data);
  put_tag(&out, "FUNC");
  BLOB(&out) {
    put_source(&out, "cpu", "");
    put_tag(&out, "PLAN");
    BLOB(&out) put_plan(&out, target);
  }
  file.size = seal_file(out);
  return file;
}

sample program_for_mock(const char *platform, const char *text, const char *target, bool cached) {
  sample file;
  writer out = begin_file(file.data);
  put_tag(&out, "FUNC");
  BLOB(&out) {
    put_source(&out, platform, cached ? "" : text);
    put_tag(&out, "CALL");
    BLOB(&out) if (target) put_text(&out, target);
    put_tag(&out, cached ? "PJRT" : "NOTE");
    put_text(&out, text);
  }
  file.size = seal_file(out);
  return file;
}
