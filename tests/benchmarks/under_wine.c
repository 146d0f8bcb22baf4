/* under_wine FILE prints the nanoseconds of one call through a context, and of one through a
 * pointer: the least of many short rounds. */
#define _POSIX_C_SOURCE 200809L
#include <cyxla.h>
#include <stdio.h>

#include "clocks.h"

enum { MOST = 16, ROUNDS = 300, CALLS = 2000 };
typedef int generic(const void *const *inputs, void *const *outputs);

#define LEAST_TIME(least, call) \
  for (int round = 0; round < ROUNDS; round++) { \
    int64_t start = cx_precise_nanoseconds(); \
    for (int count = 0; count < CALLS; count++) failed |= call; \
    double each = (double)(cx_precise_nanoseconds() - start) / CALLS; \
    if (!round || each < least) least = each; \
  }

int main(int argc, char **argv) {
  cyxla_executable *executable;
  cyxla_context *context;
  cyxla_pointer *pointer;
  if (cyxla_load(argv[argc - 1], NULL, &executable) || cyxla_context_create(executable, &context) ||
      cyxla_pointer_create(executable, CYXLA_GENERIC, &pointer))
    return fprintf(stderr, "%s\n", cyxla_last_error());
  const void *inputs[MOST];
  void *outputs[MOST];
  for (size_t at = 0; at < MOST; at++) {
    double *values = cyxla_context_input(context, at);
    for (size_t k = 0; values && k < cyxla_input(executable, at)->bytes / 8; k++)
      values[k] = 0.3 + 0.01 * (double)k;
    inputs[at] = values;
    outputs[at] = cyxla_context_output(context, at);
  }
  generic *function = (generic *)cyxla_pointer_address(pointer);
  double plain = 0, through_pointer = 0;
  int failed = 0;
  LEAST_TIME(plain, cyxla_execute(context, inputs, outputs))
  LEAST_TIME(through_pointer, function(inputs, outputs))
  printf("%f %f\n", plain, through_pointer);
  return failed;
}
