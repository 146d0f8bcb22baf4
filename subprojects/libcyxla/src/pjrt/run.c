/* The pjrt engine's calls. On the CPU, the plugin's input buffers are made once, over the
 * context's memory, and results are read where they lie. On a device, each call transfers.
 *
 * PJRT asks that the memory under a buffer never change. Ours changes between calls, which is
 * sound for a buffer that is pinned at exactly our address and that no program is reading. */
#include "pjrt/run.h"

#include "machine.h"
#include "pjrt/program.h"

typedef struct {
  pjrt_buffer *buffer;
  pjrt_event *released; /* fires once the plugin has let go of our memory */
  bool pinned;
} kept_buffer;

typedef struct {
  cyxla_context base;
  const cx_pjrt_program *program;
  const cx_plugin *plugin;
  size_t input_count, output_count;
  const cyxla_spec *specs;
  /* With shared memory: buffers over the offered arrays, then over `staging`. Offered arrays are
   * never staged into, since a caller may pass them in any position. */
  kept_buffer *kept;
  void **staging;
  enum { UNASKED, ROW_MAJOR, OTHER } * layouts; /* of each result */
  pjrt_buffer **arguments, **results;
  pjrt_event **transfers;
  int64_t *indices; /* 0, 1, 2, ...: no input is donated */
  const void *const *inputs;
  void *const *outputs;
} pjrt_context;

/* 63, 62, ... 0. Its last `rank` entries are the row-major order, minor to major. */
#define DOWN_8(n) n + 7, n + 6, n + 5, n + 4, n + 3, n + 2, n + 1, n
static const int64_t descending[CX_MAX_RANK] = {DOWN_8(56), DOWN_8(48), DOWN_8(40), DOWN_8(32),
                                                DOWN_8(24), DOWN_8(16), DOWN_8(8),  DOWN_8(0)};

static const int64_t *row_major(size_t rank) { return descending + CX_MAX_RANK - rank; }

/* Copies the array; or, given a place for the event of its release, asks to use it in place. */
static cyxla_status make_buffer(const pjrt_context *context, size_t index, const void *data,
                                pjrt_buffer **out, pjrt_event **released) {
  const cyxla_client *client = context->program->client;
  const cyxla_spec *spec = &context->specs[index];
  CX_ARGUMENTS(Client_BufferFromHostBuffer, make, .client = client->handle, .data = data,
               .type = cx_dtype_to_pjrt(spec->dtype), .dims = spec->shape, .num_dims = spec->rank,
               .host_buffer_semantics = released ? PJRT_IMMUTABLE_ZERO_COPY : PJRT_COPY_DURING_CALL,
               .device = client->devices[context->program->device]);
  CX_TRY(CX_PJRT(context->plugin, Client_BufferFromHostBuffer, make));
  *out = make.buffer;
  if (released)
    *released = make.done_with_host_buffer;
  else
    CX_DESTROY(context->plugin, Event, make.done_with_host_buffer);
  return CYXLA_OK;
}

static void destroy_buffers(const pjrt_context *context, pjrt_buffer **buffers, size_t count) {
  for (size_t index = 0; index < count; index++) {
    CX_DESTROY(context->plugin, Buffer, buffers[index]);
    buffers[index] = NULL;
  }
}

static void unpin(const pjrt_context *context, pjrt_buffer *buffer) {
  CX_ARGUMENTS(Buffer_DecreaseExternalReferenceCount, release, .buffer = buffer);
  (void)CX_ATTEMPT(context->plugin, Buffer_DecreaseExternalReferenceCount, release);
}

/* NULL if the plugin does not tell. */
static void *address_of(const pjrt_context *context, pjrt_buffer *buffer) {
  CX_ARGUMENTS(Buffer_OpaqueDeviceMemoryDataPointer, ask, .buffer = buffer);
  return CX_ATTEMPT(context->plugin, Buffer_OpaqueDeviceMemoryDataPointer, ask)
             ? ask.device_memory_ptr
             : NULL;
}

/* A buffer's address, which holds until it is unpinned; or NULL, and then it is not pinned. */
static void *pin(const pjrt_context *context, pjrt_buffer *buffer) {
  CX_ARGUMENTS(Buffer_IncreaseExternalReferenceCount, hold, .buffer = buffer);
  if (!CX_ATTEMPT(context->plugin, Buffer_IncreaseExternalReferenceCount, hold)) return NULL;
  void *address = address_of(context, buffer);
  if (!address) unpin(context, buffer);
  return address;
}

/* PJRT lets a buffer move unless it is pinned. XLA's own never move in the host's memory, and
 * pinning each result would add 6% to a small call. */
static bool read_in_place(const pjrt_context *context, pjrt_buffer *buffer, void *to, size_t size) {
  bool may_move = !context->plugin->is_xla;
  const void *data = may_move ? pin(context, buffer) : address_of(context, buffer);
  if (!data) return false;
  memcpy(to, data, size);
  if (may_move) unpin(context, buffer);
  return true;
}

static bool is_row_major(const pjrt_context *context, pjrt_buffer *buffer, size_t rank) {
  if (rank < 2) return true;
  CX_ARGUMENTS(Buffer_GetMemoryLayout, ask, .buffer = buffer);
  const pjrt_Buffer_MemoryLayout_Tiled *tiled = &ask.layout.tiled;
  return CX_ATTEMPT(context->plugin, Buffer_GetMemoryLayout, ask) &&
         ask.layout.type == PJRT_TILED_LAYOUT && !tiled->num_tiles &&
         tiled->minor_to_major_size == rank &&
         !memcmp(tiled->minor_to_major, row_major(rank), rank * sizeof(int64_t));
}

static cyxla_status send_inputs(pjrt_context *context) {
  for (size_t index = 0; index < context->input_count; index++) {
    size_t bytes = context->specs[index].bytes;
    const void *offered = context->base.arrays[index];
    const void *array = bytes ? context->inputs[index] : offered;
    if (!array) return cx_fail_null_input(&context->base.executable->signature, index);
    if (!context->kept) {
      CX_TRY(make_buffer(context, index, array, &context->arguments[index], NULL));
    } else if (array == offered) {
      context->arguments[index] = context->kept[index].buffer;
    } else {
      memcpy(context->staging[index], array, bytes);
      context->arguments[index] = context->kept[context->input_count + index].buffer;
    }
  }
  return CYXLA_OK;
}

static cyxla_status launch(pjrt_context *context) {
  const cx_pjrt_program *program = context->program;
  /* Forbidding donation costs the plugin an allocation for each call. */
  size_t guarded = program->may_ask_for_donation ? context->input_count : 0;
  pjrt_ExecuteOptions options = {.struct_size = sizeof options,
                                 .non_donatable_input_indices = guarded ? context->indices : NULL,
                                 .num_non_donatable_input_indices = guarded};
  pjrt_buffer *const *arguments = context->arguments;
  pjrt_event *done = NULL;
  CX_ARGUMENTS(LoadedExecutable_Execute, execute, .executable = program->loaded,
               .options = &options, .argument_lists = &arguments, .num_devices = 1,
               .num_args = context->input_count, .output_lists = &context->results,
               .device_complete_events = &done);
  cyxla_status status = CX_PJRT(context->plugin, LoadedExecutable_Execute, execute);
  if (status == CYXLA_OK) status = cx_plugin_finish(context->plugin, done, status);
  return status == CYXLA_PLUGIN_ERROR ? CYXLA_EXECUTION_FAILED : status;
}

static cyxla_status fetch(pjrt_context *context, size_t index) {
  const cyxla_spec *spec = &context->specs[context->input_count + index];
  pjrt_buffer *result = context->results[index];
  void *array = context->outputs[index];
  if (!array || !spec->bytes) return CYXLA_OK;
  if (context->kept && context->layouts[index] == UNASKED)
    context->layouts[index] = is_row_major(context, result, spec->rank) ? ROW_MAJOR : OTHER;
  if (context->layouts[index] == ROW_MAJOR && read_in_place(context, result, array, spec->bytes))
    return CYXLA_OK;
  /* Without a layout, the host would get the device's own. */
  pjrt_Buffer_MemoryLayout layout = {.struct_size = sizeof layout,
                                     .tiled = {.struct_size = sizeof layout.tiled,
                                               .minor_to_major = row_major(spec->rank),
                                               .minor_to_major_size = spec->rank},
                                     .type = PJRT_TILED_LAYOUT};
  CX_ARGUMENTS(Buffer_ToHostBuffer, copy, .src = result, .host_layout = &layout, .dst = array,
               .dst_size = spec->bytes);
  CX_TRY(CX_PJRT(context->plugin, Buffer_ToHostBuffer, copy));
  context->transfers[index] = copy.event;
  return CYXLA_OK;
}

static XLA_SYSV cyxla_status run_here(void *argument) {
  pjrt_context *context = argument;
  cyxla_status status = send_inputs(context);
  if (status == CYXLA_OK) status = launch(context);
  for (size_t index = 0; status == CYXLA_OK && index < context->output_count; index++)
    status = fetch(context, index);
  /* Even after a failure, no transfer may be left to write into the caller's memory. */
  for (size_t index = 0; index < context->output_count; index++) {
    status = cx_plugin_finish(context->plugin, context->transfers[index], status);
    context->transfers[index] = NULL;
  }
  destroy_buffers(context, context->results, context->output_count);
  if (!context->kept) destroy_buffers(context, context->arguments, context->input_count);
  return status;
}

static cyxla_status run(cyxla_context *base, const void *const *inputs, void *const *outputs) {
  pjrt_context *context = (pjrt_context *)base;
  CX_TRY(cx_plugin_check_process(context->plugin));
  context->inputs = inputs;
  context->outputs = outputs;
  return cx_on_stack(base->stack, run_here, context);
}

static void drop_kept(pjrt_context *context) {
  for (size_t at = 0; context->kept && at < 2 * context->input_count; at++) {
    kept_buffer *kept = &context->kept[at];
    if (kept->pinned) unpin(context, kept->buffer);
    CX_DESTROY(context->plugin, Buffer, kept->buffer);
    cx_plugin_finish(context->plugin, kept->released, CYXLA_PLUGIN_ERROR); /* sets no message */
  }
  context->kept = NULL;
}

/* A plugin may answer a request for zero copy with a copy, and would then never see our writes. */
static cyxla_status share_inputs(pjrt_context *context) {
  cyxla_context *base = &context->base;
  size_t count = context->input_count;
  CX_TRY(cx_allocate_arrays(&base->executable->signature, count, &base->arena, &context->staging));
  CX_NEW(context->kept, &base->arena, 2 * count);
  for (size_t at = 0; at < 2 * count; at++) {
    size_t index = at % count;
    void *array = at < count ? base->arrays[index] : context->staging[index];
    kept_buffer *kept = &context->kept[at];
    CX_TRY(make_buffer(context, index, array, &kept->buffer, &kept->released));
    if (!context->specs[index].bytes) continue;
    void *address = pin(context, kept->buffer);
    kept->pinned = address;
    if (address != array) {
      drop_kept(context);
      break;
    }
  }
  return CYXLA_OK;
}

static cyxla_status open_context(cyxla_context *base) {
  pjrt_context *context = (pjrt_context *)base;
  const cx_signature *signature = &base->executable->signature;
  const cx_pjrt_program *program = context->program = base->executable->program;
  context->plugin = program->client->plugin;
  context->input_count = signature->input_count;
  context->output_count = signature->output_count;
  context->specs = signature->specs;
  base->run = run;
  CX_TRY(cx_plugin_check_process(context->plugin));
  CX_NEW(context->arguments, &base->arena, context->input_count);
  CX_NEW(context->indices, &base->arena, context->input_count);
  CX_NEW(context->results, &base->arena, context->output_count);
  CX_NEW(context->transfers, &base->arena, context->output_count);
  CX_NEW(context->layouts, &base->arena, context->output_count);
  for (size_t index = 0; index < context->input_count; index++)
    context->indices[index] = (int64_t)index;
  if (program->has_handlers && !program->needs_callers_stack)
    CX_TRY(cx_map_stack(CX_RUN_STACK_SIZE, &base->stack));
  return program->client->shares_memory ? share_inputs(context) : CYXLA_OK;
}

static void close_context(cyxla_context *base) {
  pjrt_context *context = (pjrt_context *)base;
  if (context->plugin && !cx_plugin_is_inherited(context->plugin)) drop_kept(context);
}

static void close_program(void *argument) {
  cx_pjrt_program *program = argument;
  const cx_plugin *plugin = program->client->plugin;
  if (!cx_plugin_is_inherited(plugin)) CX_DESTROY(plugin, LoadedExecutable, program->loaded);
  cyxla_client_release(program->client);
}

const cx_engine cx_pjrt_engine = {CYXLA_ENGINE_PJRT, sizeof(pjrt_context), open_context,
                                  close_context, close_program};
