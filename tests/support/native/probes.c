/* Observations of cyxla_execute that only C can make. */
#include <cyxla.h>
#include <fenv.h>
#include <pthread.h>

/* Twice a subnormal, computed after a call on the same thread. */
double twice_tiny_after(cyxla_context *context, const void *const *inputs, void *const *outputs,
                        int *status) {
  volatile double tiny = 1e-310;
  *status = cyxla_execute(context, inputs, outputs);
  return 2 * tiny;
}

int keeps_rounding_upward(cyxla_context *context, const void *const *inputs, void *const *outputs) {
  volatile double one = 1, speck = 1e-30;
  fesetround(FE_UPWARD);
  cyxla_execute(context, inputs, outputs);
  volatile double sum = one + speck;
  fesetround(FE_TONEAREST);
  return sum > 1;
}

/* The number of calls that failed. */
long repeat(cyxla_context *context, const void *const *inputs, void *const *outputs, long count) {
  long failures = 0;
  while (count--) failures += cyxla_execute(context, inputs, outputs) != CYXLA_OK;
  return failures;
}

typedef struct {
  const char *path;
  cyxla_executable *executable;
  const void *const *inputs;
  void *const *outputs;
  cyxla_status status;
} job;

static void *work(void *argument) {
  job *task = argument;
  if (task->path && (task->status = cyxla_load(task->path, NULL, &task->executable))) return NULL;
  task->status = cyxla_call(task->executable, task->inputs, task->outputs);
  if (task->path) cyxla_executable_release(task->executable);
  return NULL;
}

/* Runs an executable, or loads a file and runs that, on a new thread with a stack of 512 KB. */
int on_small_stack(const char *path, cyxla_executable *executable, const void *const *inputs,
                   void *const *outputs) {
  job task = {path, executable, inputs, outputs, -1};
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 512 << 10);
  if (pthread_create(&thread, &attributes, work, &task) == 0) pthread_join(thread, NULL);
  pthread_attr_destroy(&attributes);
  return task.status;
}
