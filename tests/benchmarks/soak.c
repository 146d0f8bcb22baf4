/* One thread's part of the soak: calls that are each timed, and each compared with their answer. */
#include <cyxla.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* The program takes and gives one vector of `length` doubles, and the calls take the `rows` points
 * in turn. counts[n] grows for a call of n ticks of `tick` nanoseconds, or at the last place more.
 * With no context this times only the clock. Returns the worst time, or -1 at a wrong result. */
int64_t soak(cyxla_context *context, const double *points, const double *answers, size_t rows,
             size_t length, size_t calls, int64_t *counts, int64_t places, int64_t tick) {
  double point[length], result[length];
  int64_t worst = 0;
  for (size_t call = 0; call < calls; call++) {
    size_t row = call % rows * length;
    memcpy(point, points + row, sizeof point);
    int64_t start = now();
    if (context && cyxla_execute(context, (const void *[]){point}, (void *[]){result})) return -1;
    int64_t taken = now() - start;
    if (context && memcmp(result, answers + row, sizeof result)) return -1;
    counts[taken / tick < places ? taken / tick : places - 1]++;
    if (taken > worst) worst = taken;
  }
  return worst;
}
