/* test_faults FILE loads and runs a file whose function takes one array of nine doubles. It fails
 * every allocation and mapping in turn, then shares the executable among threads. */
#define _POSIX_C_SOURCE 200809L
#include <cyxla.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CHECK(condition) \
  do { \
    if (!(condition)) { \
      fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, cyxla_last_error()); \
      exit(1); \
    } \
  } while (0)

void *__real_calloc(size_t, size_t), *__real_malloc(size_t), __real_free(void *);
void *__real_mmap64(void *, size_t, int, int, int, off_t);
int __real_munmap(void *, size_t), __real_mprotect(void *, size_t, int);

static atomic_int countdown, live;

static int is_due(void) { return countdown > 0 && --countdown == 0; }

static void *counted(void *memory) {
  live++;
  return memory;
}

void *__wrap_calloc(size_t count, size_t size) {
  return is_due() ? NULL : counted(__real_calloc(count, size));
}
void *__wrap_malloc(size_t size) { return is_due() ? NULL : counted(__real_malloc(size)); }
void __wrap_free(void *memory) {
  live -= memory != NULL;
  __real_free(memory);
}
void *__wrap_mmap64(void *at, size_t size, int rights, int flags, int file, off_t offset) {
  return is_due() ? MAP_FAILED : counted(__real_mmap64(at, size, rights, flags, file, offset));
}
void *__wrap_mmap(void *at, size_t size, int rights, int flags, int file, off_t offset) {
  return __wrap_mmap64(at, size, rights, flags, file, offset);
}
int __wrap_munmap(void *at, size_t size) {
  live--;
  return __real_munmap(at, size);
}
int __wrap_mprotect(void *at, size_t size, int rights) {
  return is_due() ? -1 : __real_mprotect(at, size, rights);
}

enum { MOST_OUTPUTS = 8, MOST_VALUES = 4096 };
typedef struct {
  double values[MOST_OUTPUTS][MOST_VALUES];
} results;

static const cyxla_options direct_only = {sizeof direct_only, .engine = CYXLA_ENGINE_DIRECT};
static const char *path;
static results expected;

static cyxla_status run(cyxla_executable *executable, results *out) {
  static const double x[9] = {4, 1, 0.5, 1, 3, 0.25, 0.5, 0.25, 2};
  void *outputs[MOST_OUTPUTS];
  for (int index = 0; index < MOST_OUTPUTS; index++) outputs[index] = out->values[index];
  return cyxla_call(executable, (const void *[]){x}, outputs);
}

static cyxla_status load_run_release(results *out) {
  cyxla_executable *executable;
  cyxla_status status = cyxla_load(path, &direct_only, &executable);
  if (status == CYXLA_OK) status = run(executable, out);
  cyxla_executable_release(executable);
  return status;
}

static void *share(void *executable) {
  static _Thread_local results own;
  for (int round = 0; round < 50; round++) {
    CHECK(run(executable, &own) == CYXLA_OK && !memcmp(&own, &expected, sizeof own));
    CHECK(load_run_release(&own) == CYXLA_OK && !memcmp(&own, &expected, sizeof own));
  }
  cyxla_executable_release(executable);
  return NULL;
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  path = argv[1];
  CHECK(load_run_release(&expected) == CYXLA_OK && expected.values[0][0] != 0 && live == 0);

  static results faulted;
  int nth = 1;
  for (int injected = 1; injected; nth++) {
    countdown = nth;
    cyxla_status status = load_run_release(&faulted);
    injected = atomic_exchange(&countdown, 0) == 0;
    CHECK((status != CYXLA_OK) == injected && live == 0);
    CHECK(injected ? *cyxla_last_error() != 0 : !memcmp(&faulted, &expected, sizeof faulted));
  }
  CHECK(nth > 20);

  cyxla_executable *executable;
  pthread_t threads[4];
  CHECK(cyxla_load(path, &direct_only, &executable) == CYXLA_OK);
  for (int index = 0; index < 4; index++) {
    cyxla_executable_retain(executable);
    CHECK(pthread_create(&threads[index], NULL, share, executable) == 0);
  }
  cyxla_executable_release(executable);
  for (int index = 0; index < 4; index++) CHECK(pthread_join(threads[index], NULL) == 0);
  CHECK(live == 0);
  return 0;
}
