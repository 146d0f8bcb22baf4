#include "ffi/registry.h"

#include <stdio.h>

#include "ffi/plain.h"
#include "lapack/targets.h"

static const cx_handler *_Atomic handlers;
static cx_arena memory;

const cx_handler *cx_registered_handlers(void) { return handlers; }

static const cx_handler *find_registered(cx_reader target, const char *platform, unsigned role) {
  for (const cx_handler *handler = handlers; handler; handler = handler->next)
    if ((handler->flags & CX_ROLES) == role && cx_equals(target, handler->target) &&
        !strcmp(handler->platform, platform))
      return handler;
  return NULL;
}

cx_function cx_handler_stage(const cx_handler *handler, unsigned stage) {
  cx_reader target = {(const uint8_t *)handler->target, strlen(handler->target), false};
  const cx_handler *found = find_registered(target, handler->platform, stage);
  return found ? found->function : NULL;
}

enum { TARGET_SIZE = 512 };

static cyxla_status add_plain(const char *target, cx_function function, const cx_handler **out);

cyxla_status cx_handler_find(cx_reader target, const char *platform, const cx_handler **out) {
  if ((*out = find_registered(target, platform, 0))) return CYXLA_OK;
  if (!strcmp(platform, "cpu") && (*out = cx_lapack_target(target))) return cx_lapack_prepare(*out);
  char text[TARGET_SIZE];
  snprintf(text, sizeof text, "%.*s", (int)(target.size < TARGET_SIZE ? target.size : 0),
           (const char *)target.data);
  if (!strcmp(platform, "cpu") && !strncmp(text, CX_PLAIN_PREFIX, strlen(CX_PLAIN_PREFIX)))
    return add_plain(text, NULL, out);
  return cx_fail(
      CYXLA_NOT_FOUND,
      "The program needs the custom call '%.*s', which has no handler for %s. Register "
      "one before loading: cyxla_register_handler in C, cx.register_ffi_target in Python.",
      CX_TEXT(target), platform);
}

static cyxla_status add(cx_handler wanted) {
  cx_reader target = {(const uint8_t *)wanted.target, strlen(wanted.target), false};
  unsigned role = wanted.flags & CX_ROLES;
  const cx_handler *taken = find_registered(target, wanted.platform, role);
  if (taken && taken->function == wanted.function && taken->type_id == wanted.type_id)
    return CYXLA_OK;
  if (taken && role == CX_STATE_TYPE)
    return cx_fail(CYXLA_INVALID_ARGUMENT,
                   "'%s' is already another type on %s. Choose another name.", wanted.target,
                   wanted.platform);
  if (taken)
    return cx_fail(CYXLA_INVALID_ARGUMENT,
                   "The custom call '%s' already has another handler for %s. Choose another name.",
                   wanted.target, wanted.platform);
  if (role & CX_OTHER_STAGES && find_registered(target, wanted.platform, 0))
    return cx_fail(CYXLA_INVALID_ARGUMENT,
                   "The custom call '%s' already has its execute stage for %s. Register that last.",
                   wanted.target, wanted.platform);
  /* One block, since nothing here is ever freed, not even after a failure. */
  cx_handler *handler =
      cx_allocate(&memory, 1, sizeof *handler + target.size + strlen(wanted.platform) + 2);
  if (!handler) return CYXLA_OUT_OF_MEMORY;
  char *names = (char *)(handler + 1);
  *handler = wanted;
  handler->target = strcpy(names, wanted.target);
  handler->platform = strcpy(names + target.size + 1, wanted.platform);
  handler->next = handlers;
  handlers = handler;
  return CYXLA_OK;
}

/* With NULL, it takes the function that is registered, or else looks it up. */
static cyxla_status add_plain(const char *target, cx_function function, const cx_handler **out) {
  const char *name = target + strlen(CX_PLAIN_PREFIX);
  cx_reader text = {(const uint8_t *)target, strlen(target), false};
  if (!function && (*out = find_registered(text, "cpu", 0))) return CYXLA_OK;
  if (!function && !(function = cx_plain_look_up(name)))
    return cx_fail(CYXLA_NOT_FOUND,
                   "The program needs the C function '%s'. Before loading, give it under that name "
                   "to cyxla_register_function in C, or to cx.c_function in Python.",
                   name);
  cx_mapping code = {0};
  cyxla_status status = cx_plain_handler(function, &code);
  cx_handler wanted = {target, "cpu", .flags = CYXLA_HANDLER_CALLERS_STACK, .plain = function};
  memcpy(&wanted.function, &code.start, sizeof wanted.function);
  cx_lock();
  bool is_new = !find_registered(text, "cpu", 0);
  if (status == CYXLA_OK && is_new) status = add(wanted);
  cx_unlock();
  if (status != CYXLA_OK || !is_new) cx_unmap(code);
  CX_TRY(status);
  if ((*out = find_registered(text, "cpu", 0))->plain == function) return CYXLA_OK;
  return cx_fail(CYXLA_INVALID_ARGUMENT, "'%s' is already another C function. Choose another name.",
                 name);
}

cyxla_status cyxla_register_function(const char *name, cyxla_address function,
                                     cyxla_address *handler) {
  CX_REQUIRE(name);
  char target[TARGET_SIZE];
  if (snprintf(target, sizeof target, CX_PLAIN_PREFIX "%s", name) >= TARGET_SIZE)
    return cx_fail(CYXLA_INVALID_ARGUMENT, "The name of a C function is too long.");
  const cx_handler *found;
  CX_TRY(add_plain(target, function, &found));
  if (handler) *handler = found->function;
  return CYXLA_OK;
}

cyxla_status cyxla_register_handler(const char *target, const char *platform, void (*handler)(void),
                                    unsigned flags) {
  CX_REQUIRE(target);
  CX_REQUIRE(handler);
  if (!platform) platform = "cpu";
  unsigned stage = flags & CX_OTHER_STAGES,
           traits = CYXLA_HANDLER_CALLERS_STACK | CYXLA_HANDLER_COMMAND_BUFFER;
  unsigned kind = flags & (CYXLA_HANDLER_UNTYPED | CX_OTHER_STAGES);
  if (flags & ~(kind | traits))
    return cx_fail(CYXLA_INVALID_ARGUMENT, "The flags %#x for '%s' are unknown.", flags, target);
  if (kind & (kind - 1))
    return cx_fail(CYXLA_INVALID_ARGUMENT,
                   "The flags %#x for '%s' conflict. Register one stage in "
                   "a call, and none for an untyped handler.",
                   flags, target);
  if (stage && !strcmp(platform, "cpu"))
    return cx_fail(CYXLA_UNSUPPORTED,
                   "The custom call '%s' is stateful, and on the CPU cyxla runs only the execute "
                   "stage. Use a stateless handler, or run it in JAX.",
                   target);
  if (flags & CYXLA_HANDLER_UNTYPED && !strcmp(platform, "cpu"))
    return cx_fail(CYXLA_UNSUPPORTED,
                   "The custom call '%s' is untyped (api_version 0), which only GPU plugins run. "
                   "Port it to XLA's typed FFI.",
                   target);
  bool uses_blas = !strncmp(target, "lapack_", strlen("lapack_"));
  const cx_handler *before = handlers;
  cx_lock();
  cyxla_status status =
      add((cx_handler){target, platform, handler, flags, uses_blas, NULL, NULL, NULL});
  cx_unlock();
  if (uses_blas && handlers != before) cx_blas_guard_forks();
  return status;
}

cyxla_status cyxla_register_type(const char *name, const char *platform, int64_t *id,
                                 void (*destroy)(void *state)) {
  CX_REQUIRE(name);
  CX_REQUIRE(platform);
  CX_REQUIRE(id);
  cx_lock();
  cyxla_status status =
      add((cx_handler){name, platform, (cx_function)destroy, CX_STATE_TYPE, .type_id = id});
  cx_unlock();
  return status;
}
