#include "samples.h"

#include <math.h>
#include <xla_abi/ffi.h>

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

void check_doubling(cyxla_executable *executable) {
  float result[6] = {0};
  CHECK_OK(cyxla_call(executable, (const void *[]){matrix}, (void *[]){result}));
  CHECK(is_doubled(result));
}

void check_saved(int file, cyxla_executable *executable) {
  saved_results results;
  CHECK_OK(cyxla_call(executable, saved_input, saved_outputs(&results)));
  CHECK(saved_results_are_right(file, &results));
}

void load_saved_and_check(int file) {
  cyxla_executable *executable;
  CHECK_OK(cyxla_load(saved_paths[file], &direct_only, &executable));
  check_saved(file, executable);
  cyxla_executable_release(executable);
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

static void put_jump(writer *out, cx_function to) {
#if defined(__x86_64__)
  const uint8_t code[] = {0xff, 0x25, 2, 0, 0, 0, 0, 0}; /* jmp *2(%rip) */
#else
  const uint32_t code[] = {0x58000050, 0xd61f0200}; /* ldr x16, .+8; br x16 */
#endif
  put_bytes(out, code, sizeof code);
  put_bytes(out, &to, sizeof to);
}

static void put_step(writer *out, const sample_step *step, const char *target) {
  PUT_WORDS(out, step->operation, step->flags, step->read_count, step->slice_count);
  put_blob(out, step->numbers, step->number_count * sizeof *step->numbers);
  BLOB(out) if (step->operation == CX_FFI) {
    put_text(out, target);
    put_shape(out, XLA_F32);
    put_shape(out, XLA_F32);
    put_attributes(out);
  }
}

static void put_plan(writer *out, const sample_step *steps, size_t count, cx_function kernel,
                     const char *target) {
  PUT_WORDS(out, steps->operation == CX_CALLING_KERNEL ? 2 : 1);
  put_text(out, CX_ARCHITECTURE);
  PUT_WORDS(out, 0, 0, 0, 1, 0, 0); /* any CPU, no flags, any alignment, no scratch or constants */
  BLOB(out) if (kernel) put_jump(out, kernel);
  PUT_WORDS(out, 0, 0); /* no imports or fix-ups */
  BLOB(out) {
    for (size_t at = 0; at < count; at++)
      put_bytes(out, steps[at].slices, steps[at].slice_count * sizeof(cx_slice));
  }
  PUT_WORDS(out, count);
  for (size_t at = 0; at < count; at++) put_step(out, &steps[at], target);
}

sample plan_with_steps(const sample_step *steps, size_t count, cx_function kernel,
                       const char *target) {
  sample file;
  writer out = begin_file(file.data);
  put_tag(&out, "FUNC");
  BLOB(&out) {
    put_source(&out, "cpu", "");
    put_tag(&out, "PLAN");
    BLOB(&out) put_plan(&out, steps, count, kernel, target);
  }
  file.size = seal_file(out);
  return file;
}

#define WHOLE(buffer) {buffer, 0, sizeof matrix}

sample plan_with_custom_call(const char *target) {
  sample_step step = {CX_FFI, 1, 1, 2, 0, {WHOLE(INPUT), WHOLE(OUTPUT)}, {0}};
  return plan_with_steps(&step, 1, NULL, target);
}

sample plan_with_workgroups(xla_kernel *kernel, uint64_t x, uint64_t y, uint64_t z) {
  sample_step step = {CX_KERNEL, 0, 1, 2, 4, {WHOLE(INPUT), WHOLE(OUTPUT)}, {0, x, y, z}};
  return plan_with_steps(&step, 1, (cx_function)kernel, NULL);
}

XLA_SYSV void *doubling_one(const xla_kernel_frame *frame) {
  size_t at = frame->workgroup[0] + 3 * frame->workgroup[1];
  float *result = (float *)frame->arguments[1].data + at;
  *result = 2 * ((const float *)frame->arguments[0].data)[at];
  return isnan(*result) ? result : NULL;
}

static const float identity[] = {1, 0, 0, 1};

const sample_step calling_steps[] = {
    {CX_CALLING_KERNEL, 0, 1, 2, 1, {WHOLE(INPUT), WHOLE(OUTPUT)}, {0}},
    {CX_DOT,
     1,
     2,
     3,
     7,
     {{GIVEN, 0, sizeof identity}, WHOLE(GIVEN), WHOLE(GIVEN)},
     {CYXLA_FLOAT32, 1, 2, 3, 2}},
    {CX_FFI, 1, 1, 2, 0, {WHOLE(GIVEN), WHOLE(GIVEN)}, {0}}};

static XLA_SYSV void copy_one(void *closure, size_t index) {
  float **arrays = closure;
  arrays[1][index] = arrays[0][index];
}

XLA_SYSV cyxla_status calling_kernel(const calling_frame *frame) {
  const xla_kernel_argument *arguments = frame->base.arguments;
  float copy[6], product[6];
  frame->spread(frame, copy_one, (float *[]){arguments[0].data, copy}, 6);
  CX_TRY(frame->call(frame, CALLED_PRODUCT, (void *[]){(void *)identity, copy, product}));
  return frame->call(frame, CALLED_HANDLER, (void *[]){product, arguments[1].data});
}

sample plan_with_calling_kernel(const char *target) {
  return plan_with_steps(calling_steps, CALLING_STEP_COUNT, (cx_function)calling_kernel, target);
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
