/* A PJRT plugin that behaves as an accelerator's does, for machines that have none. Its "device"
 * memory is separate and column-major, and work happens only when its event is awaited.
 *
 * It runs one program, whatever it is given: each result is twice the float32 argument of the
 * same position. An argument that starts with NaN makes the run fail. Build it with
 * -DMOCK_PLATFORM='"cuda"'; -DMOCK_MINOR and -DMOCK_GPU change its version and extension. */
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xla_abi/pjrt.h>

#ifndef MOCK_MINOR
#define MOCK_MINOR 90
#endif
#define EXPORT __attribute__((visibility("default")))

struct pjrt_error {
  char message[128];
};
struct pjrt_device {
  int id;
};
struct pjrt_client {
  pjrt_device devices[2], *list[2];
};
struct pjrt_loaded {
  int device_id;
};
struct pjrt_buffer {
  size_t rows, columns;
  int device_id;
  float *values;
};
struct pjrt_event {
  const char *failure;
  const pjrt_buffer *source; /* of a transfer that is still to happen */
  float *destination;
  bool row_major;
};

static atomic_int live_objects, calls_until_failure, last_device = -1;
static char events[4096];

/* For the tests: objects not yet destroyed, a log, and a failure of the nth call from now. */
EXPORT int mock_live_objects(void) { return live_objects; }
EXPORT int mock_last_device(void) { return last_device; }
EXPORT const char *mock_log(void) { return events; }
EXPORT int mock_fail_at(int nth) { return atomic_exchange(&calls_until_failure, nth); }

static void note(const char *what, const char *name, size_t size, long value) {
  size_t used = strlen(events);
  snprintf(events + used, sizeof events - used, "%s %.*s %ld\n", what, (int)size, name, value);
}

static void *create(size_t size) {
  live_objects++;
  return calloc(1, size);
}

static pjrt_error *destroy(void *object) {
  live_objects--;
  free(object);
  return NULL;
}

static pjrt_error *fail(const char *message) {
  pjrt_error *error = create(sizeof *error);
  snprintf(error->message, sizeof error->message, "%s", message);
  return error;
}

static bool is_due(void) { return calls_until_failure && --calls_until_failure == 0; }

#define INFALLIBLE(name) \
  static pjrt_error *do_##name(pjrt_##name##_Args *a); \
  static pjrt_error *name(void *a) { return do_##name(a); } \
  static pjrt_error *do_##name(pjrt_##name##_Args *a)
#define FALLIBLE(name) \
  static pjrt_error *do_##name(pjrt_##name##_Args *a); \
  static pjrt_error *name(void *a) { return is_due() ? fail("injected") : do_##name(a); } \
  static pjrt_error *do_##name(pjrt_##name##_Args *a)
#define TELL(field, text) (a->field = text, a->field##_size = strlen(text), NULL)

INFALLIBLE(Error_Destroy) { return destroy(a->error); }
INFALLIBLE(Error_Message) { return TELL(message, a->error->message); }
INFALLIBLE(Error_GetCode) { return a->code = 13, NULL; }
INFALLIBLE(Event_Destroy) { return destroy(a->event); }
INFALLIBLE(Client_Destroy) { return destroy(a->client); }
INFALLIBLE(LoadedExecutable_Destroy) { return destroy(a->executable); }
INFALLIBLE(Executable_Destroy) { return destroy(a->executable); }
INFALLIBLE(Buffer_Destroy) { return free(a->buffer->values), destroy(a->buffer); }
FALLIBLE(Plugin_Initialize) { return (void)a, NULL; }
FALLIBLE(Client_PlatformName) { return TELL(platform_name, MOCK_PLATFORM); }
FALLIBLE(Client_PlatformVersion) { return TELL(platform_version, "mock 1.0"); }
FALLIBLE(Device_GetDescription) { return a->device_description = a->device, NULL; }
FALLIBLE(DeviceDescription_Id) { return a->id = ((pjrt_device *)a->device_description)->id, NULL; }
FALLIBLE(DeviceDescription_Kind) { return TELL(device_kind, "mock device"); }
FALLIBLE(LoadedExecutable_GetExecutable) { return a->executable = create(1), NULL; }
FALLIBLE(Executable_Serialize) { return (void)a, fail("this plugin cannot serialize"); }

/* As from a real device, the address is one that the host must not touch. */
INFALLIBLE(Buffer_OpaqueDeviceMemoryDataPointer) { return a->device_memory_ptr = (void *)64, NULL; }

FALLIBLE(Plugin_Attributes) {
  static const int64_t version[] = {1, 13, 3};
  static const pjrt_NamedValue attribute = {.name = "stablehlo_current_version",
                                            .name_size = 25,
                                            .type = PJRT_INT64_LIST,
                                            .int64_array_value = version,
                                            .value_size = 3};
  return a->attributes = &attribute, a->num_attributes = 1, NULL;
}

FALLIBLE(Client_Create) {
  for (const pjrt_NamedValue *option = a->create_options;
       option < a->create_options + a->num_options; option++) {
    if (option->name_size == 7 && !memcmp(option->name, "unknown", 7))
      return fail("Unexpected option name: unknown");
    note("option", option->name, option->name_size,
         option->type == PJRT_BOOL    ? option->bool_value
         : option->type == PJRT_INT64 ? option->int64_value
         : option->type == PJRT_FLOAT ? (long)(100 * option->float_value)
                                      : (long)option->value_size);
  }
  pjrt_client *client = a->client = create(sizeof *client);
  for (int index = 0; index < 2; index++)
    (client->list[index] = &client->devices[index])->id = 10 + index;
  return NULL;
}

FALLIBLE(Client_AddressableDevices) {
  return a->addressable_devices = a->client->list, a->num_addressable_devices = 2, NULL;
}

FALLIBLE(Client_Compile) {
  a->executable = create(sizeof *a->executable);
  a->executable->device_id = a->compile_options[a->compile_options_size - 1];
  return NULL;
}

static pjrt_buffer *create_buffer(size_t rows, size_t columns, int device_id) {
  pjrt_buffer *buffer = create(sizeof *buffer);
  *buffer = (pjrt_buffer){rows, columns, device_id, calloc(rows * columns + 1, sizeof(float))};
  return buffer;
}

FALLIBLE(Client_BufferFromHostBuffer) {
  if (a->type != 11 || a->num_dims > 2) return fail("the mock takes only float32 matrices");
  size_t rows = a->num_dims ? (size_t)a->dims[0] : 1;
  size_t columns = a->num_dims > 1 ? (size_t)a->dims[1] : 1;
  a->buffer = create_buffer(rows, columns, a->device->id);
  for (size_t at = 0; at < rows * columns; at++)
    a->buffer->values[at % columns * rows + at / columns] = ((const float *)a->data)[at];
  a->done_with_host_buffer = create(sizeof(pjrt_event));
  return NULL;
}

FALLIBLE(LoadedExecutable_Execute) {
  for (size_t index = 0; index < a->num_args; index++)
    if (a->argument_lists[0][index]->device_id != a->executable->device_id)
      return fail("an argument is on another device");
  last_device = a->executable->device_id;
  pjrt_event *done = *a->device_complete_events = create(sizeof *done);
  for (size_t index = 0; index < a->num_args; index++) {
    const pjrt_buffer *argument = a->argument_lists[0][index];
    pjrt_buffer *result = a->output_lists[0][index] =
        create_buffer(argument->rows, argument->columns, argument->device_id);
    for (size_t at = 0; at < argument->rows * argument->columns; at++)
      result->values[at] = 2 * argument->values[at];
    if (isnan(argument->values[0])) done->failure = "the device met a NaN";
  }
  return NULL;
}

FALLIBLE(Buffer_ToHostBuffer) {
  const pjrt_Buffer_MemoryLayout_Tiled *asked = a->host_layout ? &a->host_layout->tiled : NULL;
  if (a->dst_size < a->src->rows * a->src->columns * sizeof(float)) return fail("dst is too small");
  a->event = create(sizeof *a->event);
  *a->event = (pjrt_event){NULL, a->src, a->dst,
                           asked && asked->minor_to_major_size == 2 && asked->minor_to_major[0]};
  return NULL;
}

FALLIBLE(Event_Await) {
  const pjrt_buffer *source = a->event->source;
  for (size_t at = 0; source && at < source->rows * source->columns; at++) {
    size_t transposed = at % source->columns * source->rows + at / source->columns;
    a->event->destination[at] = source->values[a->event->row_major ? transposed : at];
  }
  return a->event->failure ? fail(a->event->failure) : NULL;
}

#ifdef MOCK_GPU
static pjrt_error *register_custom_call(void *argument) {
  const pjrt_gpu_registration *a = argument;
  return note("handler", a->function_name, a->function_name_size, a->api_version), NULL;
}
static const pjrt_gpu_extension extension = {
    {sizeof extension, PJRT_GPU_CUSTOM_CALL_EXTENSION, NULL}, register_custom_call};
#define EXTENSIONS &extension.base
#else
#define EXTENSIONS NULL
#endif

#define ENTRY(name) [pjrt_##name##_slot] = name

EXPORT const pjrt_Api *GetPjrtApi(void) {
  static const pjrt_Api api = {sizeof api,
                               EXTENSIONS,
                               {sizeof api.pjrt_api_version, NULL, 0, MOCK_MINOR},
                               {ENTRY(Error_Destroy),
                                ENTRY(Error_Message),
                                ENTRY(Error_GetCode),
                                ENTRY(Event_Destroy),
                                ENTRY(Event_Await),
                                ENTRY(Plugin_Initialize),
                                ENTRY(Plugin_Attributes),
                                ENTRY(Client_Create),
                                ENTRY(Client_Destroy),
                                ENTRY(Client_PlatformName),
                                ENTRY(Client_PlatformVersion),
                                ENTRY(Client_AddressableDevices),
                                ENTRY(Client_Compile),
                                ENTRY(Client_BufferFromHostBuffer),
                                ENTRY(Device_GetDescription),
                                ENTRY(DeviceDescription_Id),
                                ENTRY(DeviceDescription_Kind),
                                ENTRY(Executable_Destroy),
                                ENTRY(Executable_Serialize),
                                ENTRY(LoadedExecutable_Destroy),
                                ENTRY(LoadedExecutable_GetExecutable),
                                ENTRY(LoadedExecutable_Execute),
                                ENTRY(Buffer_Destroy),
                                ENTRY(Buffer_ToHostBuffer),
                                ENTRY(Buffer_OpaqueDeviceMemoryDataPointer)}};
  return &api;
}
