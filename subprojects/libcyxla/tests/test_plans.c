/* test_plans runs plans whose kernel calls the other steps, and loads malformed ones. */
#include <math.h>

#include "samples.h"

static cyxla_executable *load(sample file) {
  cyxla_executable *executable;
  CHECK_OK(cyxla_load_memory(file.data, file.size, &direct_only, &executable));
  return executable;
}

static uintptr_t frame_of_main;

/* A private stack is a mapping of its own, whose top is far from any other. */
static bool is_on_threads_stack(void) {
  return frame_of_main - (uintptr_t)__builtin_frame_address(0) < 256 << 10;
}

static bool kernel_was_on_threads_stack, handler_was_on_threads_stack;

/* It fills some stack, which would spoil any frame that still lay there. */
static void *watched_handler(void *frame) {
  volatile char room[4096];
  for (size_t at = 0; at < sizeof room; at++) room[at] = -1;
  handler_was_on_threads_stack = is_on_threads_stack();
  return ((void *(*)(void *))doubling)(frame);
}

static XLA_SYSV cyxla_status watched_kernel(const calling_frame *frame) {
  kernel_was_on_threads_stack = is_on_threads_stack();
  CX_TRY(calling_kernel(frame));
  return calling_kernel(frame);
}

static void check_called_steps(const char *target, unsigned flags) {
  CHECK_OK(cyxla_register_handler(target, NULL, (cx_function)watched_handler, flags));
  cyxla_executable *executable =
      load(plan_with_steps(calling_steps, CALLING_STEP_COUNT, (cx_function)watched_kernel, target));
  float result[6] = {NAN};
  CHECK(cyxla_call(executable, (const void *[]){result}, (void *[]){NULL}) ==
        CYXLA_EXECUTION_FAILED);
  CHECK(strstr(cyxla_last_error(), target) && strstr(cyxla_last_error(), "NaN"));
  memcpy(result, matrix, sizeof result);
  CHECK_OK(cyxla_call(executable, (const void *[]){result}, (void *[]){result}));
  CHECK(is_doubled(result) && !kernel_was_on_threads_stack);
  CHECK(handler_was_on_threads_stack == (flags == CYXLA_HANDLER_CALLERS_STACK));
  cyxla_executable_release(executable);
}

static XLA_SYSV void double_one(void *arguments, size_t index) {
  doubling_one(&(xla_kernel_frame){NULL, (uint64_t[3]){index}, 2, arguments});
}

static XLA_SYSV cyxla_status spreading_kernel(const calling_frame *frame) {
  kernel_was_on_threads_stack = is_on_threads_stack();
  CHECK(frame->base.argument_count == 2 && frame->base.arguments[1].size == sizeof matrix);
  frame->spread(frame, double_one, (void *)frame->base.arguments, 6);
  return CYXLA_OK;
}

static void check_lone_caller(bool private_stack) {
  sample_step step = calling_steps[CALLER];
  step.flags = private_stack;
  cyxla_executable *executable =
      load(plan_with_steps(&step, 1, (cx_function)spreading_kernel, NULL));
  float result[6] = {0};
  CHECK_OK(cyxla_call(executable, (const void *[]){matrix}, (void *[]){result}));
  CHECK(is_doubled(result) && kernel_was_on_threads_stack != private_stack);
  cyxla_executable_release(executable);
}

static void check_refusal(sample file, const char *reason) {
  cyxla_executable *executable;
  CHECK(cyxla_load_memory(file.data, file.size, &direct_only, &executable) == CYXLA_CORRUPT);
  CHECK(!executable && strstr(cyxla_last_error(), reason));
}

#define REFUSE(change, reason) \
  do { \
    sample_step steps[CALLING_STEP_COUNT]; \
    memcpy(steps, calling_steps, sizeof steps); \
    change; \
    check_refusal( \
        plan_with_steps(steps, CALLING_STEP_COUNT, (cx_function)calling_kernel, "private"), \
        reason); \
  } while (0)

static void check_malformed_plans(void) {
  const sample_step copy = {CX_COPY, 0, 1, 2, 0, {{INPUT, 0, 4}, {OUTPUT, 0, 4}}, {0}};
  REFUSE(steps[CALLER].number_count = 0, "wrong operands");
  REFUSE(steps[CALLER].number_count = 4, "wrong operands");
  REFUSE(steps[CALLER].numbers[0] = 16, "wrong operands"); /* the end of the code */
  REFUSE(steps[CALLER].slices[0].buffer = GIVEN, "names no buffer");
  REFUSE(steps[CALLER].slices[1].buffer = INPUT, "writes to an input");
  REFUSE(steps[CALLER].slices[1].offset = 4, "outside a buffer");
  REFUSE(steps[CALLER] = copy, "names no buffer");
  REFUSE((steps[1] = steps[CALLER], steps[0] = copy), "not the first step");
  REFUSE(steps[1] = steps[CALLER], "not the first step");
  REFUSE(steps[1] = copy, "cannot be called");
  REFUSE(steps[CALLED_PRODUCT].slices[2].buffer = OUTPUT, "a called step names a buffer");
  REFUSE(steps[CALLED_HANDLER].slices[0].buffer = GIVEN + 1, "a called step names a buffer");
  REFUSE(steps[CALLED_HANDLER].slices[0].offset = 4, "a called step names a buffer");
  REFUSE(steps[CALLED_PRODUCT].slices[1].size = 4, "wrong operands");
  REFUSE(steps[CALLED_HANDLER].slices[1].size = 4, "does not fit its slice");

  const uint64_t half = UINT64_C(1) << 32;
  const uint64_t counts[][3] = {
      {0, 1, 1}, {2, 2, 0}, {half, 1, 1}, {half, half, 1}, {1 << 16, 1 << 15, 2}};
  for (size_t at = 0; at < CX_COUNT(counts); at++)
    check_refusal(plan_with_workgroups(doubling_one, counts[at][0], counts[at][1], counts[at][2]),
                  "wrong operands");
}

int main(void) {
  frame_of_main = (uintptr_t)__builtin_frame_address(0);
  check_called_steps("private", 0);
  check_called_steps("on the caller's", CYXLA_HANDLER_CALLERS_STACK);
  check_lone_caller(false);
  check_lone_caller(true);
  check_malformed_plans();
  return 0;
}
