/* The least that a caller of the CPU plugin can do for each call, as a yardstick for the pjrt
 * engine. The program takes one vector of doubles, and its results are row-major. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <xla_abi/pjrt.h>

static const pjrt_Api *api;
static pjrt_client *client;
static pjrt_device *device;

#define CALL(name, ...) \
  ({ \
    pjrt_##name##_Args arguments = {.struct_size = sizeof arguments, __VA_ARGS__}; \
    if (api->functions[pjrt_##name##_slot](&arguments)) abort(); \
    arguments; \
  })

typedef struct {
  pjrt_loaded *loaded;
  pjrt_buffer *input;
  double *memory;
  int64_t length;
} program;

/* cyxla has opened the plugin, and given it the handlers. */
program *prepare(const char *plugin, const char *code, size_t size, const char *options,
                 size_t options_size, int64_t length) {
  if (!api) {
    api = ((const pjrt_Api *(*)(void))dlsym(dlopen(plugin, RTLD_NOW), "GetPjrtApi"))();
    client = CALL(Client_Create).client;
    device = CALL(Client_AddressableDevices, .client = client).addressable_devices[0];
  }
  program *p = malloc(sizeof *p);
  pjrt_Program source = {sizeof source, NULL, code, size, "mlir", 4};
  p->length = length;
  p->memory = aligned_alloc(64, (length + 7) / 8 * 64);
  p->loaded = CALL(Client_Compile, .client = client, .program = &source, .compile_options = options,
                   .compile_options_size = options_size)
                  .executable;
  p->input = CALL(Client_BufferFromHostBuffer, .client = client, .data = p->memory, .type = 12,
                  .dims = &p->length, .num_dims = 1, .device = device,
                  .host_buffer_semantics = PJRT_IMMUTABLE_ZERO_COPY)
                 .buffer;
  return p;
}

double loop(program *p, const double *x, void **outputs, const size_t *sizes, size_t output_count,
            size_t count) {
  struct timespec start, end;
  pjrt_ExecuteOptions options = {.struct_size = sizeof options};
  pjrt_buffer *results[8], **list = results, *const *inputs = &p->input;
  pjrt_event *done;
  clock_gettime(CLOCK_MONOTONIC, &start);
  while (count--) {
    memcpy(p->memory, x, p->length * sizeof *x);
    CALL(LoadedExecutable_Execute, .executable = p->loaded, .options = &options, .num_devices = 1,
         .argument_lists = &inputs, .num_args = 1, .output_lists = &list,
         .device_complete_events = &done);
    CALL(Event_Await, .event = done);
    CALL(Event_Destroy, .event = done);
    for (size_t at = 0; at < output_count; at++) {
      memcpy(outputs[at],
             CALL(Buffer_OpaqueDeviceMemoryDataPointer, .buffer = results[at]).device_memory_ptr,
             sizes[at]);
      CALL(Buffer_Destroy, .buffer = results[at]);
    }
  }
  clock_gettime(CLOCK_MONOTONIC, &end);
  return end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) * 1e-9;
}
