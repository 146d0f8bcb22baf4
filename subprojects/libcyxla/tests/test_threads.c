/* test_threads HOST_MOCK DEVICE_MOCK TPU_MOCK has threads share, load and release everything at
 * once. Most of its worth is under ThreadSanitizer. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pool_checks.h"
#include "samples.h"

enum { THREADS = 4, ROUNDS = 40, CROWD = 80 };

static const char *device_path;
static pthread_barrier_t together;
static cyxla_context *_Atomic passed_on;

static void on_threads(int count, void *(*work)(void *), void *argument) {
  pthread_t threads[CROWD];
  pthread_barrier_init(&together, NULL, (unsigned)count);
  for (int index = 0; index < count; index++)
    CHECK(pthread_create(&threads[index], NULL, work, argument) == 0);
  for (int index = 0; index < count; index++) CHECK(pthread_join(threads[index], NULL) == 0);
  pthread_barrier_destroy(&together);
}

static cyxla_executable *load_sample(sample file, cyxla_client *client) {
  cyxla_options options = {sizeof options, .client = client};
  cyxla_executable *executable;
  CHECK_OK(cyxla_load_memory(file.data, file.size, &options, &executable));
  return executable;
}

/* Each thread races to be the first to open LAPACK, a plugin, the default client and a handler. */
static void *load_and_release(void *unused) {
  for (int round = 0; round < ROUNDS; round++) {
    char target[32];
    snprintf(target, sizeof target, "doubling %d", round);
    cyxla_client *client;
    pthread_barrier_wait(&together);
    load_saved_and_check(round % SAVED_COUNT);
    CHECK_OK(cyxla_client_open(device_path, NULL, &client));
    CHECK_OK(cyxla_register_handler(target, "cpu", doubling, 0));
    cyxla_executable *executables[] = {
        load_sample(plan_with_custom_call(target), NULL),
        load_sample(program_for_mock("cpu", "results=1", target, false), NULL),
        load_sample(program_for_mock("cuda", "results=1", NULL, false), client)};
    cyxla_client_release(client);
    for (int index = 0; index < 3; index++) {
      check_doubling(executables[index]);
      cyxla_executable_release(executables[index]);
    }
  }
  return unused;
}

/* The mock aborts at a second initialisation or client, even once the first is released. */
static void *open_tpu(void *path) {
  for (int round = 0; round < ROUNDS; round++) {
    cyxla_client *client;
    pthread_barrier_wait(&together);
    CHECK_OK(cyxla_client_open(path, NULL, &client));
    cyxla_executable *executable = load_sample(program_for_mock("tpu", "", NULL, false), client);
    cyxla_client_release(client);
    check_doubling(executable);
    cyxla_executable_release(executable);
  }
  return NULL;
}

/* Each thread owns one reference, and contexts move between threads. The last one out frees. */
static void *share(void *executable) {
  pthread_barrier_wait(&together);
  for (int round = 0; round < ROUNDS; round++) {
    cyxla_context *context;
    float result[6] = {0};
    check_doubling(executable);
    CHECK_OK(cyxla_context_create(executable, &context));
    if (!(context = atomic_exchange(&passed_on, context))) continue;
    CHECK(cyxla_execute(context, (const void *[]){NULL}, (void *[]){result}));
    CHECK_OK(cyxla_execute(context, (const void *[]){matrix}, (void *[]){result}));
    CHECK(is_doubled(result) && strstr(cyxla_last_error(), "Input 0"));
    cyxla_context_destroy(context);
  }
  cyxla_context_destroy(atomic_exchange(&passed_on, NULL));
  cyxla_executable_release(executable);
  return NULL;
}

static void share_among_threads(cyxla_executable *executable) {
  for (int index = 1; index < THREADS; index++) cyxla_executable_retain(executable);
  on_threads(THREADS, share, executable);
}

static void *share_kernels(void *executable) {
  for (int round = 0; round < ROUNDS; round++) check_saved(KERNELS, executable);
  return NULL;
}

/* More threads are inside one executable at once than its pool has places. */
static void *wait_then_double(void *frame) {
  pthread_barrier_wait(&together);
  return ((void *(*)(void *))doubling)(frame);
}

static void *crowd(void *executable) {
  check_doubling(executable);
  check_doubling(executable);
  return NULL;
}

/* Likewise for a function pointer's slots; and all threads race to record the first failure. */
static void *crowd_pointer(void *pointer) {
  array_function *function = (array_function *)cyxla_pointer_address(pointer);
  float result[6] = {0};
  CHECK(function((float[6]){NAN}, result) == CYXLA_EXECUTION_FAILED);
  const char *error = cyxla_pointer_error(pointer);
  CHECK(!error || strstr(error, "NaN"));
  CHECK_OK(function(matrix, result));
  CHECK(is_doubled(result) && strstr(cyxla_pointer_error(pointer), "NaN"));
  return NULL;
}

/* A child must find no lock held, whatever the parent's other threads were doing. */
static void fork_and_work(void) {
  int status;
  pid_t child = fork();
  if (child == 0) {
    alarm(20);
    cyxla_client *client;
    CHECK(cyxla_client_open(device_path, NULL, &client) == CYXLA_FORKED);
    CHECK_OK(cyxla_register_handler("in a child", NULL, doubling, 0));
    load_saved_and_check(UNROLLED);
    _exit(0);
  }
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* The plugin stops inside its start-up, where libcyxla holds the plugins' lock. Meanwhile a
 * library's constructor could register a handler, and any thread or the plugin itself could fork.
 */
static void *register_and_fork(void *unused) {
  CHECK_OK(cyxla_register_handler("meanwhile", NULL, doubling, 0));
  fork_and_work();
  return unused;
}

static bool during_start_up(const char *function) {
  if (strcmp(function, "Plugin_Initialize")) return false;
  on_threads(1, register_and_fork, NULL);
  register_and_fork(NULL);
  return false;
}

int main(int argc, char **argv) {
  CHECK(argc == 4);
  check_pool();
  setenv("CYXLA_PJRT_PLUGIN", argv[1], 1);
  device_path = argv[2];
  void *mock = dlopen(device_path, RTLD_NOW);
  bool (**hook)(const char *) = dlsym(mock, "mock_hook");
  cyxla_client *client;
  *hook = during_start_up;
  CHECK_OK(cyxla_client_open(device_path, NULL, &client));
  *hook = NULL;

  on_threads(THREADS, load_and_release, NULL);
  on_threads(THREADS, open_tpu, argv[3]);

  cyxla_executable *on_device = load_sample(program_for_mock("cuda", "", NULL, false), client);
  cyxla_client_release(client);
  share_among_threads(on_device);
  share_among_threads(load_sample(program_for_mock("cpu", "", NULL, false), NULL));
  share_among_threads(load_sample(plan_with_custom_call("meanwhile"), NULL));

  cyxla_executable *executable;
  CHECK_OK(cyxla_load(saved_paths[KERNELS], &direct_only, &executable));
  on_threads(THREADS, share_kernels, executable);
  cyxla_executable_release(executable);

  CHECK_OK(cyxla_register_handler("crowded", NULL, (void (*)(void))wait_then_double, 0));
  executable = load_sample(plan_with_custom_call("crowded"), NULL);
  on_threads(CROWD, crowd, executable);
  cyxla_pointer *pointer;
  CHECK_OK(cyxla_pointer_create(executable, CYXLA_ARRAYS, &pointer));
  cyxla_executable_release(executable);
  on_threads(CROWD, crowd_pointer, pointer);
  cyxla_pointer_destroy(pointer);
  return 0;
}
