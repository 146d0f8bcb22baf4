#include "load.h"

#include "direct/load.h"
#include "pjrt/load.h"
#include "threads.h"

static cyxla_status choose(cyxla_executable *executable, const cx_function_file *function,
                           const cyxla_options *options) {
  cx_message refusal = {"The file holds no plan for the direct engine."};
  cyxla_status refused = CYXLA_OK;
  cx_reader sections = function->sections, plan;
  while (options->engine != CYXLA_ENGINE_PJRT && cx_next_plan(&sections, &plan)) {
    cyxla_status status = cx_plan_load(plan, executable);
    if (status != CYXLA_UNSUPPORTED && status != CYXLA_NOT_FOUND) return status;
    if (refused && cx_plan_is_foreign(plan)) continue; /* the earlier reason tells more */
    refused = status;
    cx_message_save(&refusal);
  }
  if (options->engine == CYXLA_ENGINE_DIRECT)
    return cx_fail(refused ? refused : CYXLA_UNSUPPORTED, "%s", refusal.text);
  cyxla_status status = cx_pjrt_load(function, options, executable);
  if (status == CYXLA_OK || !refused || !strcmp(refusal.text, cyxla_last_error())) return status;
  return cx_fail(status == CYXLA_NOT_FOUND ? refused : status,
                 "%s It cannot be compiled again either: %s", refusal.text, cyxla_last_error());
}

cyxla_status cx_load_function(const cx_function_file *function, const cyxla_options *options,
                              cyxla_executable **out) {
  cyxla_options settings;
  CX_TRY(cx_read_struct("cyxla_options", options, &settings, sizeof settings));
  if (settings.engine < CYXLA_ENGINE_AUTO || settings.engine > CYXLA_ENGINE_PJRT)
    return cx_fail(CYXLA_INVALID_ARGUMENT, "options.engine is %d. Use a CYXLA_ENGINE_ constant.",
                   settings.engine);
  cyxla_executable *executable;
  CX_TRY(cx_executable_create(&executable));
  size_t threads = settings.threads == CYXLA_ALL_CORES ? cx_core_count() : settings.threads;
  executable->threads = threads < CX_MOST_THREADS ? threads : CX_MOST_THREADS;
  cx_message earlier;
  cx_message_save(&earlier);
  cyxla_status status =
      cx_signature_read(function->signature, &executable->arena, &executable->signature);
  if (status == CYXLA_OK && function->pattern.size)
    status = cx_pattern_read(function->pattern, &executable->arena, &executable->signature);
  if (status == CYXLA_OK) status = choose(executable, function, &settings);
  if (status != CYXLA_OK) {
    cyxla_executable_release(executable);
    return status;
  }
  cx_message_restore(&earlier);
  *out = executable;
  return CYXLA_OK;
}

cyxla_status cx_load_first(cx_reader sections, const cyxla_options *options,
                           cyxla_executable **out) {
  cx_reader entry;
  for (bool is_function; cx_next_entry(&sections, &entry, &is_function);) {
    if (!is_function) continue;
    cx_function_file function;
    CX_TRY(cx_function_read(entry, &function));
    return cx_load_function(&function, options, out);
  }
  return cx_fail(CYXLA_CORRUPT, "The file holds no function. cyxla_file_open lists what it has.");
}

cyxla_status cyxla_load_memory(const void *data, size_t size, const cyxla_options *options,
                               cyxla_executable **out) {
  CX_REQUIRE(out);
  *out = NULL;
  CX_REQUIRE(data);
  cx_reader sections;
  CX_TRY(cx_file_open(data, size, &sections));
  return cx_load_first(sections, options, out);
}

cyxla_status cyxla_load(const char *path, const cyxla_options *options, cyxla_executable **out) {
  CX_REQUIRE(out);
  *out = NULL;
  CX_REQUIRE(path);
  cx_arena arena = {0};
  const uint8_t *data = NULL;
  size_t size = 0;
  cyxla_status status = cx_file_read(path, &arena, &data, &size);
  if (status == CYXLA_OK) status = cyxla_load_memory(data, size, options, out);
  cx_arena_free(arena);
  return status == CYXLA_OK ? status : cx_fail(status, "%s: %s", path, cyxla_last_error());
}
