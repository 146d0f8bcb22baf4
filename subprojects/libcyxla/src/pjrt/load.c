#include "pjrt/load.h"

#include "lapack/targets.h"
#include "machine.h"
#include "pjrt/inspect.h"
#include "pjrt/run.h"

typedef struct {
  cx_pjrt_program *program;
  cx_reader stablehlo, options, serialized;
} compilation;

static uint8_t *put_varint(uint8_t *at, uint64_t value) {
  for (; value > 127; value >>= 7) *at++ = (uint8_t)(value | 128);
  *at++ = (uint8_t)value;
  return at;
}

/* XLA's own defaults let a minimum or maximum drop a NaN. JAX turns both off, and so do we. */
static const char keep_nans[] =
    "\x3a\x21\x0a\x1b"
    "xla_cpu_enable_fast_min_max"
    "\x12\x02\x10\x00"
    "\x3a\x21\x0a\x1b"
    "xla_gpu_enable_fast_min_max"
    "\x12\x02\x10\x00";

/* The CPU plugin of PJRT 0.81 folds arithmetic on a transposed constant as if it were row-major,
 * which gives wrong numbers for an index into a constant's columns. That of 0.115 is right. */
enum { FIRST_MINOR_THAT_FOLDS = 115 };
static const char no_folding[] =
    "\x3a\x2c\x0a\x16"
    "xla_disable_hlo_passes"
    "\x12\x12\x0a\x10"
    "constant_folding";

/* Completes a CompileOptionsProto. Protocol buffers merge when they are joined, so the stored
 * options go after our defaults, and before "one replica and one partition, on this device". */
static cyxla_status complete_options(cx_reader *options, const cx_pjrt_program *program,
                                     cx_arena *arena) {
  const cyxla_client *client = program->client;
  bool folds_wrongly =
      !strcmp(client->own_platform, "cpu") && client->info.api_version[1] < FIRST_MINOR_THAT_FOLDS;
  uint8_t id[10], *merged;
  uint8_t id_size = (uint8_t)(put_varint(id, (uint64_t)client->device_ids[program->device]) - id);
  /* clang-format off */
  const uint8_t placement[] = {
      0x1a, 24 + id_size,                                   /* executable_build_options */
      0x08, 255, 255, 255, 255, 255, 255, 255, 255, 255, 1, /*   device_ordinal: -1, none */
      0x20, 1, 0x28, 1,                                     /*   num_replicas, num_partitions */
      0x4a, 7 + id_size,                                    /*   device_assignment */
      0x08, 1, 0x10, 1,                                     /*     one replica, one computation */
      0x1a, 1 + id_size, 0x08};                             /*     its device's id follows */
  /* clang-format on */
  const cx_reader parts[] = {
      {(const uint8_t *)keep_nans, sizeof keep_nans - 1, false},
      {(const uint8_t *)no_folding, folds_wrongly ? sizeof no_folding - 1 : 0, false},
      *options,
      {placement, sizeof placement, false},
      {id, id_size, false}};
  CX_NEW(merged, arena,
         sizeof keep_nans + sizeof no_folding + options->size + sizeof placement + id_size);
  *options = (cx_reader){merged, 0, false};
  for (const cx_reader *part = parts; part < parts + CX_COUNT(parts); part++) {
    if (part->size) memcpy(merged + options->size, part->data, part->size);
    options->size += part->size;
  }
  return CYXLA_OK;
}

static XLA_SYSV cyxla_status compile_here(void *argument) {
  const compilation *job = argument;
  const cyxla_client *client = job->program->client;
  if (job->serialized.data) {
    CX_ARGUMENTS(Executable_DeserializeAndLoad, load, .client = client->handle,
                 .serialized_executable = (const char *)job->serialized.data,
                 .serialized_executable_size = job->serialized.size);
    CX_TRY(CX_PJRT(client->plugin, Executable_DeserializeAndLoad, load));
    job->program->loaded = load.loaded_executable;
    return CYXLA_OK;
  }
  pjrt_Program source = {sizeof source,       NULL,   (const char *)job->stablehlo.data,
                         job->stablehlo.size, "mlir", strlen("mlir")};
  CX_ARGUMENTS(Client_Compile, compile, .client = client->handle, .program = &source,
               .compile_options = (const char *)job->options.data,
               .compile_options_size = job->options.size);
  CX_TRY(CX_PJRT(client->plugin, Client_Compile, compile));
  job->program->loaded = compile.executable;
  return CYXLA_OK;
}

/* Compilers recurse deeply, so they get a stack of their own. */
static cyxla_status compile(compilation job, cx_arena *arena) {
  CX_TRY(complete_options(&job.options, job.program, arena));
  cx_mapping stack;
  CX_TRY(cx_map_stack(CX_COMPILE_STACK_SIZE, &stack));
  cyxla_status status = cx_on_stack(stack, compile_here, &job);
  cx_unmap(stack);
  return status;
}

/* Gives the executable a client and a device, and as yet nothing to run. */
static cyxla_status open_program(const char *platform, const cyxla_options *options,
                                 cyxla_executable *executable, cx_pjrt_program **out) {
  cyxla_client *client = options->client;
  if (!client) CX_TRY(cx_default_client(platform, &client));
  CX_TRY(cx_plugin_check_process(client->plugin));
  if (platform && strcmp(platform, client->info.platform))
    return cx_fail(CYXLA_INVALID_ARGUMENT,
                   "The program was lowered for %s, and the plugin %s is for %s. Use another "
                   "plugin, or lower for this platform.",
                   platform, client->info.path, client->info.platform);
  if (options->device >= client->info.device_count)
    return cx_fail(CYXLA_INVALID_ARGUMENT, "There is no device %zu: the %s client has %zu.",
                   options->device, client->info.platform, client->info.device_count);
  CX_NEW(*out, &executable->arena, 1);
  **out = (cx_pjrt_program){.client = client, .device = options->device};
  atomic_fetch_add(&client->references, 1);
  executable->engine = &cx_pjrt_engine;
  executable->program = *out;
  return CYXLA_OK;
}

/* With no program, this only checks that there is a handler. */
static cyxla_status use_target(cx_reader target, const char *platform, cx_pjrt_program *program) {
  const cx_handler *handler;
  CX_TRY(cx_handler_find(target, platform, &handler));
  if (!program) return CYXLA_OK;
  program->has_handlers = true;
  program->needs_callers_stack |= !!(handler->flags & CYXLA_HANDLER_CALLERS_STACK);
  return cx_client_register(program->client, handler);
}

static cyxla_status use_targets(cx_reader targets, const char *platform, cx_pjrt_program *program) {
  while (targets.size) {
    cx_reader target = cx_blob(&targets);
    CX_VALID(!targets.bad, "its list of custom calls is cut short");
    CX_TRY(use_target(target, platform, program));
  }
  return CYXLA_OK;
}

/* Reads the version that a function's StableHLO starts with. */
static cyxla_status check_version(cx_reader *stablehlo, const cyxla_client_info *plugin) {
  const int *newest = plugin->stablehlo_version;
  int needed[3], order = 0;
  for (int part = 0; part < 3; part++) {
    needed[part] = (int)(cx_word(stablehlo) & 0xffffff);
    if (!order) order = (needed[part] > newest[part]) - (needed[part] < newest[part]);
  }
  CX_VALID(!stablehlo->bad, "its StableHLO is cut short");
  if (order <= 0 || !(newest[0] | newest[1] | newest[2])) return CYXLA_OK;
  return cx_fail(CYXLA_UNSUPPORTED,
                 "The program needs StableHLO %d.%d.%d, and the plugin %s reads up to %d.%d.%d. "
                 "Use a newer plugin.",
                 needed[0], needed[1], needed[2], plugin->path, newest[0], newest[1], newest[2]);
}

cyxla_status cx_pjrt_load(const cx_function_file *function, const cyxla_options *options,
                          cyxla_executable *executable) {
  char *platform;
  CX_COPY(platform, &executable->arena, function->platform.data, function->platform.size);
  CX_TRY(use_targets(function->targets, platform, NULL)); /* before the cost of opening a plugin */
  compilation job = {NULL, function->stablehlo, function->compile_options,
                     function->plugin_executable};
  CX_TRY(open_program(platform, options, executable, &job.program));
  CX_TRY(check_version(&job.stablehlo, &job.program->client->info));
  job.stablehlo = cx_blob(&job.stablehlo);
  CX_VALID(!job.stablehlo.bad, "its StableHLO is cut short");
  CX_TRY(use_targets(function->targets, platform, job.program));
  CX_TRY(compile(job, &executable->arena));
  return cx_pjrt_check_outputs(job.program, &executable->signature);
}

static bool contains(cx_reader whole, cx_reader part) {
  for (size_t at = 0; at + part.size <= whole.size; at++)
    if (whole.data[at] == *part.data && !memcmp(whole.data + at, part.data, part.size)) return true;
  return false;
}

/* Text and bytecode both spell their targets out, so a search finds the handlers that they need. */
static cyxla_status use_named_targets(cx_reader code, const cx_handler *handler,
                                      cx_pjrt_program *program) {
  const char *platform = program->client->info.platform;
  for (; handler; handler = handler->next) {
    cx_reader target = {(const uint8_t *)handler->target, strlen(handler->target), false};
    if (!(handler->flags & CX_ROLES) && !strcmp(handler->platform, platform) &&
        contains(code, target))
      CX_TRY(use_target(target, platform, program));
  }
  return CYXLA_OK;
}

static cyxla_status compile_source(cx_reader code, const cyxla_spec *inputs, size_t input_count,
                                   const cyxla_options *options, cyxla_executable *executable) {
  cx_signature *signature = &executable->signature;
  CX_NEW(signature->specs, &executable->arena, input_count);
  for (; signature->input_count < input_count; signature->input_count++) {
    cyxla_spec spec;
    const char *given = (const char *)inputs + signature->input_count * inputs->struct_size;
    CX_TRY(cx_read_struct("cyxla_spec", given, &spec, sizeof spec));
    CX_REQUIRE(spec.shape || !spec.rank);
    if (!spec.name) spec.name = "input";
    CX_TRY(cx_spec_make(spec.dtype, spec.rank, spec.shape,
                        (cx_reader){(const uint8_t *)spec.name, strlen(spec.name), false},
                        &executable->arena, &signature->specs[signature->input_count]));
  }
  compilation job = {.stablehlo = code};
  CX_TRY(open_program(NULL, options, executable, &job.program));
  job.program->may_ask_for_donation = true;
  CX_TRY(use_named_targets(code, cx_registered_handlers(), job.program));
  CX_TRY(use_named_targets(code, cx_lapack_targets(), job.program));
  CX_TRY(compile(job, &executable->arena));
  return cx_pjrt_outputs(job.program, &executable->arena, signature);
}

cyxla_status cyxla_compile(const void *stablehlo, size_t size, const cyxla_spec *inputs,
                           size_t input_count, const cyxla_options *options,
                           cyxla_executable **out) {
  CX_REQUIRE(out);
  *out = NULL;
  CX_REQUIRE(stablehlo);
  CX_REQUIRE(inputs || !input_count);
  cyxla_options settings;
  CX_TRY(cx_read_struct("cyxla_options", options, &settings, sizeof settings));
  if (settings.engine != CYXLA_ENGINE_AUTO && settings.engine != CYXLA_ENGINE_PJRT)
    return cx_fail(CYXLA_INVALID_ARGUMENT,
                   "cyxla_compile has only the pjrt engine. Make plans with `cyxla compile`.");
  cyxla_executable *executable;
  CX_TRY(cx_executable_create(&executable));
  cyxla_status status = compile_source((cx_reader){stablehlo, size, false}, inputs, input_count,
                                       &settings, executable);
  if (status == CYXLA_OK)
    *out = executable;
  else
    cyxla_executable_release(executable);
  return status;
}
