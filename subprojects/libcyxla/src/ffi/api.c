#include "ffi/api.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "os.h"

struct xla_ffi_error {
  int code;
  const char *message;
};

struct xla_ffi_future {
  xla_ffi_error *error;
  atomic_bool ready;
};

static xla_ffi_error out_of_memory = {XLA_FFI_UNKNOWN, "out of memory"};
static xla_ffi_error unavailable = {
    XLA_FFI_UNIMPLEMENTED,
    "it is stateful, or needs a stream, device memory or another service that only JAX's own "
    "runtime has"};

static xla_ffi_error *create_error(void *argument) {
  const xla_ffi_Error_Create_Args *arguments = argument;
  const char *message = arguments->message ? arguments->message : "";
  xla_ffi_error *error = malloc(sizeof *error + strlen(message) + 1);
  if (!error) return &out_of_memory;
  *error = (xla_ffi_error){arguments->errc, strcpy((char *)(error + 1), message)};
  return error;
}

static void release(xla_ffi_error *error) {
  if (error != &out_of_memory && error != &unavailable) free(error);
}

static xla_ffi_error *describe_error(void *argument) {
  xla_ffi_Error_GetDetails_Args *arguments = argument;
  arguments->message = arguments->error->message;
  if (arguments->struct_size > offsetof(xla_ffi_Error_GetDetails_Args, errc))
    arguments->errc = arguments->error->code;
  return NULL;
}

static xla_ffi_error *destroy_error(void *argument) {
  release(((xla_ffi_Error_Destroy_Args *)argument)->error);
  return NULL;
}

static xla_ffi_error *create_future(void *argument) {
  xla_ffi_Future_SetError_Args *arguments = argument;
  arguments->future = calloc(1, sizeof *arguments->future);
  return arguments->future ? NULL : &out_of_memory;
}

static xla_ffi_error *finish_future(void *argument) {
  ((xla_ffi_Future_SetError_Args *)argument)->future->ready = true;
  return NULL;
}

static xla_ffi_error *fail_future(void *argument) {
  xla_ffi_Future_SetError_Args *arguments = argument;
  arguments->future->error = arguments->error;
  return finish_future(argument);
}

/* Tasks run at once, so a future is late only if the handler has threads of its own. */
xla_ffi_error *cx_ffi_await(xla_ffi_future *future) {
  while (!future->ready) cx_pause();
  xla_ffi_error *error = future->error;
  free(future);
  return error;
}

static xla_ffi_error *run_task_now(void *argument) {
  const xla_ffi_ThreadPool_Schedule_Args *arguments = argument;
  arguments->task(arguments->data);
  return NULL;
}

static xla_ffi_error *count_threads(void *argument) {
  *((xla_ffi_ThreadPool_NumThreads_Args *)argument)->num_threads = 1;
  return NULL;
}

static xla_ffi_error *tell_device(void *argument) {
  ((xla_ffi_DeviceOrdinal_Get_Args *)argument)->device_ordinal = 0;
  return NULL;
}

xla_ffi_error *cx_ffi_no_options(void *argument) {
  static const xla_ffi_Attrs none = {.struct_size = sizeof none};
  ((xla_ffi_CustomOptions_Get_Args *)argument)->attrs = &none;
  return NULL;
}

static xla_ffi_error *refuse(void *argument) {
  (void)argument;
  return &unavailable;
}

static xla_ffi_function *internal_api[XLA_FFI_SLOTS];

static xla_ffi_Api api = {
    .struct_size = sizeof api,
    .api_version = {sizeof api.api_version, NULL, 0, 5},
    .internal_api = internal_api,
    .functions = {[xla_ffi_Error_Create_slot] = create_error,
                  [xla_ffi_Error_GetDetails_slot] = describe_error,
                  [xla_ffi_Error_Destroy_slot] = destroy_error,
                  [xla_ffi_ThreadPool_Schedule_slot] = run_task_now,
                  [xla_ffi_ThreadPool_NumThreads_slot] = count_threads,
                  [xla_ffi_Future_Create_slot] = create_future,
                  [xla_ffi_Future_SetAvailable_slot] = finish_future,
                  [xla_ffi_Future_SetError_slot] = fail_future,
                  [xla_ffi_DeviceOrdinal_Get_slot] = tell_device,
                  [xla_ffi_CustomOptions_Get_slot] = cx_ffi_no_options},
};

__attribute__((constructor)) static void refuse_the_rest(void) {
  for (size_t slot = 0; slot < XLA_FFI_SLOTS; slot++) {
    internal_api[slot] = refuse;
    if (!api.functions[slot]) api.functions[slot] = refuse;
  }
}

const xla_ffi_Api *cx_ffi_api(void) { return &api; }

cyxla_status cx_ffi_fail(const char *target, xla_ffi_error *error) {
  cx_say("The custom call '%s' failed: %s", target, error->message);
  release(error);
  return CYXLA_EXECUTION_FAILED;
}
