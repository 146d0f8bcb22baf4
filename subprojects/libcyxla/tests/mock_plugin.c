/* A PJRT plugin that behaves as an accelerator's does, for machines that have none. Its "device"
 * memory is separate and column-major, and work happens only when its event is awaited. It aborts
 * when a caller breaks a rule of PJRT's header, or asks a "tpu" for a second client.
 *
 * It runs one program, whatever it is given: each result is twice the float32 argument of the
 * same position. An argument that starts with NaN makes the run fail. Only the text "results=N",
 * which means N matrices of 2 by 3, can be inspected and serialized.
 *
 * Build it with -DMOCK_PLATFORM='"cuda"'. -DMOCK_MINOR sets its version, -DMOCK_GPU gives it a
 * GPU's extension, -DMOCK_HOST shares the host's memory as the CPU's plugin does, and
 * -DMOCK_LACKS=Name leaves a function out. */
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xla_abi/pjrt.h>

#ifndef MOCK_MINOR
#define MOCK_MINOR 90
#endif
#ifndef MOCK_HOST
#define MOCK_HOST 0
#endif
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif
#define RULE(holds) ((holds) ? (void)0 : (fprintf(stderr, "mock: not (%s)\n", #holds), abort()))

struct pjrt_error {
  char message[128];
};
struct pjrt_device {
  int id;
};
struct pjrt_client {
  pjrt_device devices[2], *list[2];
  atomic_int programs;
};
struct pjrt_loaded {
  pjrt_client *client;
  int device_id;
  char results; /* a digit, or 0 if unknown */
};
struct pjrt_executable {
  char text[10];
};
struct pjrt_buffer {
  size_t rows, columns;
  int device_id, pins;
  float *values;
  pjrt_event *released; /* if the values are the caller's */
};
struct pjrt_event {
  const char *failure;
  const pjrt_buffer *source; /* of a transfer that is still to happen */
  float *destination;
  bool row_major, buffer_lives, must_be_awaited;
};

static atomic_int live_objects, calls_until_failure, last_device = -1, initializations, clients;
static char events[4096];

/* For the tests: objects not yet destroyed, a log, a failure of the nth call from now, and a hook
 * that sees each call by name and may fail it. */
EXPORT int mock_live_objects(void) { return live_objects; }
EXPORT int mock_last_device(void) { return last_device; }
EXPORT int mock_initializations(void) { return initializations; }
EXPORT int mock_clients(void) { return clients; }
EXPORT const char *mock_log(void) { return events; }
EXPORT int mock_fail_at(int nth) { return atomic_exchange(&calls_until_failure, nth); }
EXPORT bool (*mock_hook)(const char *function);

static void note(const char *what, const char *name, size_t size, long long value) {
  static atomic_bool locked;
  while (atomic_exchange(&locked, true)) continue;
  size_t used = strlen(events);
  snprintf(events + used, sizeof events - used, "%s %.*s %lld\n", what, (int)size, name, value);
  locked = false;
}

static void *create(size_t size) {
  live_objects++;
  return calloc(1, size);
}

static void destroy(void *object) {
  live_objects--;
  free(object);
}

static pjrt_error *fail(const char *message) {
  pjrt_error *error = create(sizeof *error);
  snprintf(error->message, sizeof error->message, "%s", message);
  return error;
}

static pjrt_error *hooked(const char *name) {
  return mock_hook && mock_hook(name) ? fail("injected") : NULL;
}

static pjrt_error *injected(const char *name) {
  return calls_until_failure && --calls_until_failure == 0 ? fail("injected") : hooked(name);
}

#define FUNCTION(name, call) \
  static pjrt_error *do_##name(pjrt_##name##_Args *a); \
  static pjrt_error *name(void *argument) { \
    pjrt_##name##_Args *a = argument; \
    pjrt_error *error = NULL; \
    RULE(a->struct_size == sizeof *a && !a->extension_start); \
    return (call) ? error : NULL; \
  } \
  static pjrt_error *do_##name(pjrt_##name##_Args *a)
#define INFALLIBLE(name) FUNCTION(name, error = do_##name(a))
#define FALLIBLE(name) FUNCTION(name, (error = injected(#name)) || (error = do_##name(a)))
/* A caller can do without these. They do their work first, and only the hook fails them. */
#define MINOR(name) FUNCTION(name, (error = do_##name(a)) || (error = hooked(#name)))
#define TELL(field, text) (a->field = text, a->field##_size = strlen(text), NULL)

INFALLIBLE(Error_Destroy) { return destroy(a->error), NULL; }
INFALLIBLE(Error_Message) { return TELL(message, a->error->message); }
MINOR(Error_GetCode) { return a->code = 13, NULL; }
MINOR(Event_Destroy) { return RULE(!a->event->must_be_awaited), destroy(a->event), NULL; }
MINOR(Client_Destroy) { return RULE(!a->client->programs), destroy(a->client), NULL; }
MINOR(Executable_Destroy) { return destroy(a->executable), NULL; }
FALLIBLE(Plugin_Initialize) { return (void)a, RULE(!initializations++), NULL; }
FALLIBLE(Client_PlatformName) { return TELL(platform_name, MOCK_PLATFORM); }
FALLIBLE(Client_PlatformVersion) { return TELL(platform_version, "mock 1.0"); }
FALLIBLE(Device_GetDescription) { return a->device_description = a->device, NULL; }
FALLIBLE(DeviceDescription_Id) { return a->id = ((pjrt_device *)a->device_description)->id, NULL; }
FALLIBLE(DeviceDescription_Kind) { return TELL(device_kind, "mock device"); }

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
  RULE(initializations);
  for (size_t index = 0; index < a->num_options; index++) {
    const pjrt_NamedValue *option = &a->create_options[index];
    if (option->name_size == 7 && !memcmp(option->name, "unknown", 7))
      return fail("Unexpected option name: unknown");
    note("option", option->name, option->name_size,
         option->type == PJRT_BOOL    ? option->bool_value
         : option->type == PJRT_INT64 ? option->int64_value
         : option->type == PJRT_FLOAT ? (intptr_t)(100 * option->float_value)
                                      : (intptr_t)option->value_size);
  }
  RULE(!clients++ || strcmp(MOCK_PLATFORM, "tpu"));
  pjrt_client *client = a->client = create(sizeof *client);
  for (int index = 0; index < 2; index++)
    (client->list[index] = &client->devices[index])->id = 10 + index;
  return NULL;
}

FALLIBLE(Client_AddressableDevices) {
  return a->addressable_devices = a->client->list, a->num_addressable_devices = 2, NULL;
}

/* ---- Programs ---- */

static pjrt_loaded *load(pjrt_client *client, const char *code, size_t size, int device_id) {
  pjrt_loaded *loaded = create(sizeof *loaded);
  client->programs++;
  *loaded =
      (pjrt_loaded){client, device_id, size > 8 && !memcmp(code, "results=", 8) ? code[8] : 0};
  return loaded;
}

FALLIBLE(Client_Compile) {
  int device_id = a->compile_options[a->compile_options_size - 1];
  return a->executable = load(a->client, a->program->code, a->program->code_size, device_id), NULL;
}

FALLIBLE(Executable_DeserializeAndLoad) {
  a->loaded_executable =
      load(a->client, a->serialized_executable, a->serialized_executable_size, 10);
  return NULL;
}

MINOR(LoadedExecutable_Destroy) {
  a->executable->client->programs--;
  return destroy(a->executable), NULL;
}

FUNCTION(LoadedExecutable_GetExecutable, (error = hooked("LoadedExecutable_GetExecutable")) ||
                                             (error = do_LoadedExecutable_GetExecutable(a))) {
  if (!a->loaded_executable->results) return fail("this program cannot be inspected");
  a->executable = create(sizeof *a->executable);
  sprintf(a->executable->text, "results=%c", a->loaded_executable->results);
  return NULL;
}

FALLIBLE(Executable_OutputElementTypes) {
  static int float32[] = {11, 11, 11};
  return a->output_types = float32, a->num_output_types = a->executable->text[8] & 3, NULL;
}

FALLIBLE(Executable_OutputDimensions) {
  static const int64_t lengths[] = {2, 3, 2, 3, 2, 3};
  static const size_t ranks[] = {2, 2, 2};
  return a->dims = lengths, a->dim_sizes = ranks, a->num_outputs = a->executable->text[8] & 3, NULL;
}

FALLIBLE(Executable_Serialize) {
  a->serialized_executable = strcpy(create(sizeof a->executable->text), a->executable->text);
  a->serialized_executable_deleter = destroy;
  return TELL(serialized_bytes, (char *)a->serialized_executable);
}

/* ---- Buffers and running ---- */

static pjrt_buffer *create_buffer(size_t rows, size_t columns, int device_id) {
  pjrt_buffer *buffer = create(sizeof *buffer);
  *buffer =
      (pjrt_buffer){rows, columns, device_id, .values = calloc(rows * columns + 1, sizeof(float))};
  return buffer;
}

/* Where a buffer keeps the element that comes at this place in row-major order. */
static size_t place(const pjrt_buffer *buffer, size_t at) {
  return MOCK_HOST ? at : at % buffer->columns * buffer->rows + at / buffer->columns;
}

FALLIBLE(Client_BufferFromHostBuffer) {
  if (a->type != 11 || a->num_dims > 2) return fail("the mock takes only float32 matrices");
  pjrt_buffer *buffer = a->buffer =
      create_buffer(a->num_dims ? (size_t)a->dims[0] : 1, a->num_dims > 1 ? (size_t)a->dims[1] : 1,
                    a->device->id);
  for (size_t at = 0; at < buffer->rows * buffer->columns; at++)
    buffer->values[place(buffer, at)] = ((const float *)a->data)[at];
  pjrt_event *done = a->done_with_host_buffer = create(sizeof *done);
  done->must_be_awaited = a->host_buffer_semantics != PJRT_COPY_DURING_CALL;
  if (MOCK_HOST && a->host_buffer_semantics == PJRT_IMMUTABLE_ZERO_COPY) {
    free(buffer->values);
    buffer->values = (float *)a->data;
    (buffer->released = done)->buffer_lives = true;
  }
  return NULL;
}

MINOR(Buffer_Destroy) {
  RULE(!a->buffer->pins);
  if (a->buffer->released)
    a->buffer->released->buffer_lives = false;
  else
    free(a->buffer->values);
  return destroy(a->buffer), NULL;
}

FUNCTION(Buffer_IncreaseExternalReferenceCount,
         (error = hooked("Buffer_IncreaseExternalReferenceCount")) ||
             (error = do_Buffer_IncreaseExternalReferenceCount(a))) {
  return a->buffer->pins++, NULL;
}

MINOR(Buffer_DecreaseExternalReferenceCount) { return RULE(a->buffer->pins-- > 0), NULL; }

/* From a device, the address is one that the host must not touch. */
MINOR(Buffer_OpaqueDeviceMemoryDataPointer) {
  RULE(a->buffer->pins);
  return a->device_memory_ptr = MOCK_HOST ? a->buffer->values : (void *)64, NULL;
}

MINOR(Buffer_GetMemoryLayout) {
  static const int64_t orders[2][2] = {{0, 1}, {1, 0}};
  a->layout.tiled.minor_to_major = orders[MOCK_HOST];
  return a->layout.tiled.minor_to_major_size = 2, NULL;
}

FALLIBLE(LoadedExecutable_Execute) {
  for (size_t index = 0; index < a->num_args; index++)
    if (a->argument_lists[0][index]->device_id != a->executable->device_id)
      return fail("an argument is on another device");
  last_device = a->executable->device_id;
  pjrt_event *done = *a->device_complete_events = create(sizeof *done);
  done->must_be_awaited = true;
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
                           asked && asked->minor_to_major_size == 2 && asked->minor_to_major[0],
                           .must_be_awaited = true};
  return NULL;
}

FUNCTION(Event_Await, (a->event->must_be_awaited = false, error = injected("Event_Await")) ||
                          (error = do_Event_Await(a))) {
  RULE(!a->event->buffer_lives); /* it would wait for ever */
  const pjrt_buffer *source = a->event->source;
  for (size_t at = 0; source && at < source->rows * source->columns; at++)
    a->event->destination[at] = source->values[a->event->row_major ? place(source, at) : at];
  return a->event->failure ? fail(a->event->failure) : NULL;
}

/* ---- Extensions, and the table ---- */

#if defined(MOCK_GPU)
static pjrt_error *register_custom_call(void *argument) {
  const pjrt_gpu_registration *a = argument;
  pjrt_error *error = hooked("Gpu_Register_Custom_Call");
  if (error) return error;
  note("handler", a->function_name, a->function_name_size, a->api_version);
  if (a->instantiate)
    note("instantiate", a->function_name, a->function_name_size, (intptr_t)a->instantiate);
  if (a->prepare) note("prepare", a->function_name, a->function_name_size, (intptr_t)a->prepare);
  if (a->initialize)
    note("initialize", a->function_name, a->function_name_size, (intptr_t)a->initialize);
  if (a->record) note("record", a->function_name, a->function_name_size, (intptr_t)a->record);
  if (a->traits) note("traits", a->function_name, a->function_name_size, a->traits);
  return NULL;
}
static pjrt_error *register_type(void *argument) {
  pjrt_ffi_type_registration *a = argument;
  pjrt_error *error = hooked("FFI_Type_Register");
  if (error) return error;
  note("type", a->type_name, a->type_name_size, (intptr_t)a->type_info->deleter);
  return a->type_id = 77, NULL;
}
static const pjrt_ffi_extension types = {{sizeof types, PJRT_FFI_EXTENSION, NULL},
                                         .register_type = register_type};
static const pjrt_gpu_extension extension = {
    {sizeof extension, PJRT_GPU_CUSTOM_CALL_EXTENSION, &types.base}, register_custom_call};
#define EXTENSIONS &extension.base
#elif MOCK_HOST
static pjrt_error *register_handler(void *a) { return (void)a, hooked("FFI_Register_Handler"); }
static const pjrt_ffi_extension extension = {{sizeof extension, PJRT_FFI_EXTENSION, NULL},
                                             .register_handler = register_handler};
#define EXTENSIONS &extension.base
#else
#define EXTENSIONS NULL
#endif

#define SLOT(name) pjrt_##name##_slot
#define SLOT_OF(macro) SLOT(macro)
#ifdef MOCK_LACKS
#define E(name) [SLOT(name)] = (int)SLOT(name) == SLOT_OF(MOCK_LACKS) ? NULL : name
#else
#define E(name) [SLOT(name)] = name
#endif

EXPORT const pjrt_Api *GetPjrtApi(void) {
  /* clang-format off */
  static const pjrt_Api api = {
      sizeof api, EXTENSIONS, {sizeof api.pjrt_api_version, NULL, 0, MOCK_MINOR},
      {E(Error_Destroy), E(Error_Message), E(Error_GetCode), E(Event_Destroy), E(Event_Await),
       E(Plugin_Initialize), E(Plugin_Attributes), E(Client_Create), E(Client_Destroy),
       E(Client_PlatformName), E(Client_PlatformVersion), E(Client_AddressableDevices),
       E(Client_Compile), E(Client_BufferFromHostBuffer), E(Device_GetDescription),
       E(DeviceDescription_Id), E(DeviceDescription_Kind), E(Executable_Destroy),
       E(Executable_Serialize), E(Executable_DeserializeAndLoad), E(Executable_OutputElementTypes),
       E(Executable_OutputDimensions), E(LoadedExecutable_Destroy),
       E(LoadedExecutable_GetExecutable), E(LoadedExecutable_Execute), E(Buffer_Destroy),
       E(Buffer_GetMemoryLayout), E(Buffer_ToHostBuffer), E(Buffer_IncreaseExternalReferenceCount),
       E(Buffer_DecreaseExternalReferenceCount), E(Buffer_OpaqueDeviceMemoryDataPointer)}};
  /* clang-format on */
  return &api;
}
