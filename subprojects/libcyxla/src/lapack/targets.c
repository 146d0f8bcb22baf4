#include "lapack/targets.h"

#include <stdio.h>
#include <stdlib.h>

#include "lapack/library.h"
#include "lapack/routines.h"

/* Each kind in each of LAPACK's precisions. */
static const char precisions[] = "sdcz";
enum { PRECISIONS = sizeof precisions - 1 };

static struct target {
  cx_handler handler;
  char name[24], routine_name[8];
  cx_function _Atomic routine;
} targets[PRECISIONS * CX_LAPACK_KINDS];

/* How many elements of workspace the routine wants. */
static double ask_for_work(const cx_lapack_kind *kind, cx_lapack_job *job) {
  union {
    float single;
    double twice[2];
  } answer = {.twice = {0}}, ignored;
  job->work = &answer;
  job->integers = job->reals = job->spare = &ignored;
  job->work_count = -1;
  kind->run(job);
  /* A float may have rounded the count down. */
  return (job->real_width == 4 ? answer.single * (1 + 1e-6) : *answer.twice) + 1;
}

static size_t room_for(int64_t count, size_t width) {
  return ((size_t)count * width + 15) & ~(size_t)15;
}

/* Allocates the workspaces as one block, integers first, or returns what is wrong. */
static const char *equip(const cx_lapack_kind *kind, cx_lapack_job *job) {
  /* A real routine needs at most as much as a complex one's reals. Past that, its answer wraps. */
  bool may_fit = job->real_count <= INT32_MAX;
  if (!job->is_complex) job->real_count = 0;
  if (kind->needs_work) {
    double count = may_fit ? ask_for_work(kind, job) : 0;
    if (!(count >= 1 && count <= INT32_MAX)) return "a matrix is too large for LAPACK";
    job->work_count = (int64_t)count;
  }
  size_t integers = room_for(job->integer_count, sizeof(int64_t));
  size_t reals = room_for(job->real_count, job->real_width);
  size_t spare = room_for(job->spare_count, job->width);
  char *block = malloc(integers + reals + spare + room_for(job->work_count, job->width));
  if (!block) return "there is no memory for LAPACK's workspace";
  job->integers = memset(block, 0, integers);
  job->reals = block + integers;
  job->spare = block + integers + reals;
  job->work = block + integers + reals + spare;
  return NULL;
}

static void run_batch(const cx_lapack_kind *kind, cx_lapack_job *job) {
  for (size_t matrix = 0; matrix < job->batch_size; matrix++) {
    size_t result = job->argument_count;
    for (const char *source = kind->sources; *source; source++, result++)
      if (job->data[result] != job->data[*source - '0'] && job->strides[result])
        memcpy(job->data[result], job->data[*source - '0'], job->strides[result]);
    kind->run(job);
    for (size_t index = 0; index < job->operand_count; index++)
      if (job->strides[index]) job->data[index] = (char *)job->data[index] + job->strides[index];
  }
}

static xla_ffi_error *serve(xla_ffi_CallFrame *frame, size_t kind_index) {
  const cx_lapack_kind *kind = &cx_lapack_kinds[kind_index];
  int dtype = frame->args.size ? frame->args.args[0]->dtype : XLA_F32;
  bool twice = dtype == XLA_F64 || dtype == XLA_C128;
  bool is_complex = dtype == XLA_C64 || dtype == XLA_C128;
  cx_lapack_job job = {.routine = targets[PRECISIONS * kind_index + 2 * is_complex + twice].routine,
                       .is_complex = is_complex,
                       .real_width = 4 << twice,
                       .width = 4 << twice << is_complex};
  const char *fault =
      job.routine ? cx_lapack_describe(frame, kind, &job) : "its operands have the wrong precision";
  if (!fault && !job.batch_size) return NULL;
  if (fault || (fault = equip(kind, &job))) return xla_ffi_fail(frame->api, XLA_FFI_UNKNOWN, fault);
  run_batch(kind, &job);
  free(job.integers);
  return NULL;
}

/* A handler is told nothing of its target, so each kind needs a function of its own. */
#define EACH_KIND(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14)
#define DEFINE(index) \
  static xla_ffi_error *serve_##index(xla_ffi_CallFrame *frame) { return serve(frame, index); }
#define LIST(index) serve_##index,
EACH_KIND(DEFINE)
static xla_ffi_handler *const servers[] = {EACH_KIND(LIST)};
_Static_assert(CX_COUNT(servers) == CX_LAPACK_KINDS, "every kind needs a server");

__attribute__((constructor)) static void list_targets(void) {
  for (size_t index = 0; index < CX_COUNT(targets); index++) {
    struct target *target = &targets[index];
    const char *kind = cx_lapack_kinds[index / PRECISIONS].names[index % PRECISIONS >= 2];
    char letter = precisions[index % PRECISIONS];
    snprintf(target->routine_name, sizeof target->routine_name, "%c%s", letter, kind);
    snprintf(target->name, sizeof target->name, "lapack_%c%s_ffi", letter, kind);
    target->handler = (cx_handler){target->name,
                                   "cpu",
                                   (cx_function)servers[index / PRECISIONS],
                                   0,
                                   true,
                                   index + 1 < CX_COUNT(targets) ? &target[1].handler : NULL,
                                   NULL,
                                   NULL};
  }
}

const cx_handler *cx_lapack_targets(void) { return &targets->handler; }

const cx_handler *cx_lapack_target(cx_reader name) {
  const cx_handler *handler = cx_lapack_targets();
  while (handler && !cx_equals(name, handler->target)) handler = handler->next;
  return handler;
}

int cyxla_serves(const char *target) {
  return target && cx_lapack_target((cx_reader){(const uint8_t *)target, strlen(target), false});
}

cyxla_status cx_lapack_prepare(const cx_handler *handler) {
  struct target *target = (struct target *)handler;
  if (cyxla_lapack_open(NULL) != CYXLA_OK)
    return cx_fail(CYXLA_NOT_FOUND, "The program needs %s. %s", target->name, cyxla_last_error());
  cx_function routine = cx_lapack_routine(target->routine_name);
  if (!routine)
    return cx_fail(CYXLA_NOT_FOUND, "%s lacks %s. Set CYXLA_LAPACK to a complete LAPACK.",
                   cyxla_lapack_path(), target->routine_name);
  target->routine = routine;
  return CYXLA_OK;
}
