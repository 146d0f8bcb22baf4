/* The direct engine: runs a plan's steps. What calls generated code has that code's convention, so
 * that on Windows registers are saved once for a whole plan. */
#include "direct/run.h"

#include "direct/binding.h"
#include "direct/routines.h"
#include "ffi/call.h"
#include "machine.h"
#include "threads.h"

/* A plan that is one kernel in the caller's floating-point mode is unrolled code, which always
 * returns NULL. Taking that for CYXLA_OK turns the call into a jump, which saves a nanosecond. */
typedef XLA_SYSV cyxla_status lone_kernel(const xla_kernel_frame *frame);

/* What a calling kernel is given. It is the plan's first step, and runs the others itself. */
typedef struct calling_frame {
  xla_kernel_frame base;
  /* Runs a step on these arrays. The kernel returns a failure at once. */
  cyxla_status(XLA_SYSV *call)(const struct calling_frame *frame, size_t step, void *const *arrays);
  void(XLA_SYSV *spread)(const struct calling_frame *frame, cx_task *task, void *closure,
                         size_t count);
  struct direct_context *context;
} calling_frame;

typedef struct direct_context {
  cyxla_context base;
  cx_binding binding;
  /* For a plan that is one kernel. */
  lone_kernel *kernel;
  xla_kernel_frame frame;
  cx_ffi_operands ffi_operands;
  const cx_step *step;    /* the one on the private stack */
  cx_stack callers_stack; /* while a calling kernel is on the private one */
} direct_context;

static const uint64_t first_workgroup[3];

static cyxla_status fail_kernel(void) {
  return cx_fail(CYXLA_EXECUTION_FAILED, "A kernel of the program reported a failure.");
}

typedef struct {
  const cx_step *step;
  const xla_kernel_argument *arguments;
  atomic_bool failed;
} workgroups;

static XLA_SYSV void run_workgroup(void *closure, size_t index) {
  workgroups *all = closure;
  const uint64_t *counts = all->step->numbers + 1;
  uint64_t at[3] = {index % counts[0], index / counts[0] % counts[1],
                    index / counts[0] / counts[1]};
  xla_kernel_frame frame = {counts, at, all->step->slice_count, all->arguments};
  if (((xla_kernel *)all->step->code)(&frame)) all->failed = true;
}

static inline XLA_SYSV cyxla_status run_kernel(const direct_context *context, const cx_step *step,
                                               const xla_kernel_argument *arguments) {
  const uint64_t *counts = step->numbers + 1;
  if (CX_UNLIKELY((counts[0] | counts[1] | counts[2]) > 1)) {
    workgroups all = {step, arguments, false};
    cx_spread(run_workgroup, &all, counts[0] * counts[1] * counts[2],
              context->base.executable->threads);
    return all.failed ? fail_kernel() : CYXLA_OK;
  }
  xla_kernel_frame frame = {counts, first_workgroup, step->slice_count, arguments};
  return CX_UNLIKELY(((xla_kernel *)step->code)(&frame)) ? fail_kernel() : CYXLA_OK;
}

/* The steps that compute, and so may need a large stack. */
static XLA_SYSV cyxla_status run_routine(void *argument) {
  direct_context *context = argument;
  const cx_step *step = context->step;
  const xla_kernel_argument *arguments = context->binding.arguments + step->first_slice;
  switch (step->operation) {
    case CX_KERNEL:
      return run_kernel(context, step, arguments);
    case CX_FFI:
      return cx_ffi_call_run(step->call, arguments, &context->ffi_operands);
    case CX_DOT:
      cx_dot(step, arguments);
      break;
    case CX_SORT:
      cx_sort(step, arguments);
      break;
    default:
      cx_transpose(step, arguments);
  }
  return CYXLA_OK;
}

static XLA_SYSV cyxla_status call_step(const calling_frame *frame, size_t number,
                                       void *const *arrays) {
  direct_context *context = frame->context;
  const cx_plan *plan = context->base.executable->program;
  const cx_step *step = context->step = &plan->steps[number];
  for (size_t index = 0; index < step->slice_count; index++)
    context->binding.arguments[step->first_slice + index].data = arrays[index];
  if (step->private_stack) return run_routine(context);
  cx_stack left;
  return cx_switch_stack(context, run_routine, &context->callers_stack, &left);
}

static XLA_SYSV void spread_tasks(const calling_frame *frame, cx_task *task, void *closure,
                                  size_t count) {
  cx_spread(task, closure, count, frame->context->base.executable->threads);
}

static XLA_SYSV cyxla_status run_calling_kernel(direct_context *context, const cx_plan *plan) {
  const cx_step *step = plan->steps;
  calling_frame frame = {{NULL, NULL, step->slice_count, context->binding.arguments},
                         call_step,
                         spread_tasks,
                         context};
  cx_stack_task *kernel = (cx_stack_task *)step->code;
  if (!context->base.stack.size) return kernel(&frame);
  cx_stack own = cx_stack_in(context->base.stack);
  return cx_switch_stack(&frame, kernel, &own, &context->callers_stack);
}

/* A predicate takes the first branch if true; an index out of range takes the last. */
static size_t choose_branch(const cx_step *step, xla_kernel_argument index) {
  if (index.size == 1) return step->numbers[*(const uint8_t *)index.data ? 0 : 1];
  uint32_t branch;
  memcpy(&branch, index.data, sizeof branch);
  return step->numbers[branch < step->number_count ? branch : step->number_count - 1];
}

static bool count_down(void *counter) {
  uint64_t left;
  memcpy(&left, counter, sizeof left);
  if (!left--) return false;
  memcpy(counter, &left, sizeof left);
  return true;
}

static XLA_SYSV cyxla_status run_steps(direct_context *context, const cx_plan *plan) {
  if (plan->step_count && plan->steps->operation == CX_CALLING_KERNEL)
    return run_calling_kernel(context, plan);
  for (size_t next = 0; next < plan->step_count;) {
    const cx_step *step = &plan->steps[next++];
    const xla_kernel_argument *arguments = context->binding.arguments + step->first_slice;
    if (step->operation == CX_KERNEL && !step->private_stack) {
      CX_TRY(run_kernel(context, step, arguments));
      continue;
    }
    switch (step->operation) {
      case CX_COPY:
        memmove(arguments[1].data, arguments[0].data, arguments[0].size);
        break;
      case CX_JUMP:
        next = step->numbers[0];
        break;
      case CX_BRANCH:
        next = choose_branch(step, arguments[0]);
        break;
      case CX_SET_COUNTER:
        memcpy(arguments[0].data, step->numbers, sizeof *step->numbers);
        break;
      case CX_COUNT_DOWN:
        if (!count_down(arguments[0].data)) next = step->numbers[0];
        break;
      default:
        context->step = step;
        CX_TRY(cx_on_stack(step->private_stack ? context->base.stack : (cx_mapping){0}, run_routine,
                           context));
    }
  }
  return CYXLA_OK;
}

static void copy_all(const cx_copy *copy, const cx_copy *end) {
  for (; copy < end; copy++) memcpy(copy->to, copy->from, copy->size);
}

static XLA_SYSV cyxla_status run_bound(direct_context *context) {
  const cx_binding *binding = &context->binding;
  const cx_plan *plan = context->base.executable->program;
  copy_all(binding->copies, binding->copies + binding->copies_before);
  cyxla_status status;
  if (plan->flush_subnormals) {
    cx_float_mode callers = cx_float_mode_get();
    cx_float_mode_set(cx_float_mode_of_xla(callers));
    status = run_steps(context, plan);
    cx_float_mode_set(callers);
  } else {
    status = run_steps(context, plan);
  }
  if (status == CYXLA_OK)
    copy_all(binding->copies + binding->copies_before, binding->copies + binding->copy_count);
  return status;
}

__attribute__((noinline)) static cyxla_status run_plan(cyxla_context *base,
                                                       const void *const *inputs,
                                                       void *const *outputs) {
  direct_context *context = (direct_context *)base;
  cx_binding *binding = &context->binding;
  if (!binding->valid ||
      !cx_same_arrays(binding, inputs, binding->input_count, outputs, binding->output_count))
    CX_TRY(cx_bind(binding, base->executable, inputs, outputs));
  cx_prepare_stack();
  if (context->kernel && binding->in_place) return context->kernel(&context->frame);
  return run_bound(context);
}

/* The shortest way, for a lone kernel. The usual numbers of arrays each have a copy, since a loop
 * over them costs as much as a small kernel. */
#define RUN_SINGLE(INPUTS, OUTPUTS) \
  static cyxla_status run_##INPUTS##_##OUTPUTS(cyxla_context *base, const void *const *inputs, \
                                               void *const *outputs) { \
    direct_context *context = (direct_context *)base; \
    if (CX_UNLIKELY(!context->binding.in_place || !cx_stack_is_prepared()) || \
        !cx_same_arrays(&context->binding, inputs, INPUTS, outputs, OUTPUTS)) \
      return run_plan(base, inputs, outputs); \
    return context->kernel(&context->frame); \
  }
#define RUN_SINGLES(INPUTS) RUN_SINGLE(INPUTS, 1) RUN_SINGLE(INPUTS, 2) RUN_SINGLE(INPUTS, 3)
RUN_SINGLES(1)
RUN_SINGLES(2)
RUN_SINGLES(3)
RUN_SINGLES(4)

static cx_run *const run_single[4][3] = {{run_1_1, run_1_2, run_1_3},
                                         {run_2_1, run_2_2, run_2_3},
                                         {run_3_1, run_3_2, run_3_3},
                                         {run_4_1, run_4_2, run_4_3}};

static bool is_single(const cx_plan *plan) {
  const cx_step *step = plan->steps;
  return plan->step_count == 1 && step->operation == CX_KERNEL && !plan->flush_subnormals &&
         !plan->private_stack && (step->numbers[1] | step->numbers[2] | step->numbers[3]) == 1;
}

static cyxla_status open_context(cyxla_context *base) {
  direct_context *context = (direct_context *)base;
  const cx_plan *plan = base->executable->program;
  CX_TRY(cx_binding_open(&context->binding, base->executable, &base->arena));
  if (plan->most_ffi_operands)
    CX_TRY(cx_ffi_operands_open(&context->ffi_operands, plan->most_ffi_operands, &base->arena));
  if (plan->private_stack) CX_TRY(cx_map_stack(CX_RUN_STACK_SIZE, &base->stack));
  base->run = run_plan;
  if (is_single(plan)) {
    size_t row = context->binding.input_count - 1, column = context->binding.output_count - 1;
    if (row < CX_COUNT(run_single) && column < CX_COUNT(run_single[0]))
      base->run = run_single[row][column];
    context->kernel = (lone_kernel *)plan->steps->code;
    context->frame = (xla_kernel_frame){plan->steps->numbers + 1, first_workgroup,
                                        plan->slice_count, context->binding.arguments};
  }
  return CYXLA_OK;
}

static void close_context(cyxla_context *context) { (void)context; /* its arena holds it all */ }

static void close_program(void *program) {
  cx_plan *plan = program;
  cx_unmap(plan->code);
  cx_unmap(plan->constants);
  cx_arena_free(plan->arena);
}

const cx_engine cx_direct_engine = {CYXLA_ENGINE_DIRECT, sizeof(direct_context), open_context,
                                    close_context, close_program};
