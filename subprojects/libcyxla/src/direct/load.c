#include "direct/load.h"

#include "direct/image.h"
#include "direct/run.h"
#include "direct/steps.h"
#include "direct/x18.h"
#include "machine.h"

enum { PLAN_VERSION = 2, FLUSH_SUBNORMALS = 1 };

/* A feature that we cannot test is accepted only on the model of CPU that compiled the code. */
static cyxla_status check_machine(cx_reader *reader, cx_arena *arena) {
  cx_reader architecture = cx_blob(reader);
  uint64_t model = cx_word(reader);
  size_t count = cx_count(reader, 1);
  CX_VALID(!reader->bad, "a plan is cut short");
  if (!cx_equals(architecture, CX_ARCHITECTURE))
    return cx_fail(CYXLA_UNSUPPORTED,
                   "The code is for %.*s, and this machine is " CX_ARCHITECTURE
                   ". Compile the model on this architecture.",
                   CX_TEXT(architecture));
  while (count--) {
    cx_reader name = cx_blob(reader);
    char *feature;
    CX_VALID(!reader->bad, "a plan's list of CPU features is cut short");
    CX_COPY(feature, arena, name.data, name.size);
    int present = cyxla_cpu_has(feature);
    if (present == 0 || (present < 0 && (!model || model != cyxla_cpu_model())))
      return cx_fail(CYXLA_UNSUPPORTED,
                     "The code needs the CPU feature %s, which this machine %s. Compile the model "
                     "here, or for a baseline with `cyxla compile --target`.",
                     feature, present ? "may lack" : "lacks");
  }
  return CYXLA_OK;
}

static cyxla_status read_plan(cx_reader *reader, const cx_signature *signature, cx_plan *plan) {
  uint64_t version = cx_word(reader);
  CX_VALID(version, "a plan has no version");
  if (version > PLAN_VERSION)
    return cx_fail(CYXLA_UNSUPPORTED,
                   "The plan has version %llu, and cyxla %s runs up to %d. Upgrade cyxla.",
                   (unsigned long long)version, CYXLA_VERSION, PLAN_VERSION);
  CX_TRY(check_machine(reader, &plan->arena));

  uint64_t flags = cx_word(reader);
  plan->flush_subnormals = flags & FLUSH_SUBNORMALS;
  plan->alignment = cx_word(reader);
  plan->scratch_size = cx_word(reader);
  cx_reader constants = cx_blob(reader);
  CX_VALID(!reader->bad && flags <= FLUSH_SUBNORMALS, "a plan's header is wrong");
  CX_VALID(plan->alignment && CX_ALIGNMENT % plan->alignment == 0, "a plan's alignment is wrong");
  if (plan->scratch_size > CX_MAX_BYTES)
    return cx_fail(CYXLA_UNSUPPORTED, "The plan's scratch memory exceeds the limit of 1 TiB.");
  CX_TRY(cx_map(constants.size, &plan->constants));
  if (constants.size) memcpy(plan->constants.start, constants.data, constants.size);
  CX_TRY(cx_seal(plan->constants));

  CX_TRY(cx_image_load(reader, plan));
  CX_TRY(cx_steps_load(reader, signature, plan));
  CX_VALID(!reader->bad && !reader->size, "a plan has the wrong length");
#ifdef CX_SYSTEM_OWNS_X18
  CX_TRY(cx_check_x18(plan));
#endif
  return CYXLA_OK;
}

bool cx_plan_is_foreign(cx_reader bytes) {
  return cx_word(&bytes) <= PLAN_VERSION && !cx_equals(cx_blob(&bytes), CX_ARCHITECTURE);
}

cyxla_status cx_plan_load(cx_reader bytes, cyxla_executable *executable) {
  cx_arena arena = {0};
  cx_plan *plan;
  CX_NEW(plan, &arena, 1);
  plan->arena = arena;
  cyxla_status status = read_plan(&bytes, &executable->signature, plan);
  if (status != CYXLA_OK) {
    cx_direct_engine.close_program(plan);
    return status;
  }
  executable->engine = &cx_direct_engine;
  executable->program = plan;
  return CYXLA_OK;
}
