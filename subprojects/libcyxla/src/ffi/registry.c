#include "ffi/registry.h"

#include "lapack/targets.h"

static const cx_handler *_Atomic handlers;
static cx_arena memory;

const cx_handler *cx_registered_handlers(void) { return handlers; }

static const cx_handler *find_registered(cx_reader target, const char *platform) {
  for (const cx_handler *handler = handlers; handler; handler = handler->next)
    if (cx_equals(target, handler->target) && !strcmp(handler->platform, platform)) return handler;
  return NULL;
}

cyxla_status cx_handler_find(cx_reader target, const char *platform, const cx_handler **out) {
  if ((*out = find_registered(target, platform))) return CYXLA_OK;
  if (!strcmp(platform, "cpu") && (*out = cx_lapack_target(target))) return cx_lapack_prepare(*out);
  return cx_fail(
      CYXLA_NOT_FOUND,
      "The program needs the custom call '%.*s', which has no handler for %s. Register "
      "one before loading: cyxla_register_handler in C, cx.register_ffi_target in Python.",
      CX_TEXT(target), platform);
}

static cyxla_status add(cx_handler wanted) {
  cx_reader target = {(const uint8_t *)wanted.target, strlen(wanted.target), false};
  const cx_handler *taken = find_registered(target, wanted.platform);
  if (taken && taken->function == wanted.function) return CYXLA_OK;
  if (taken)
    return cx_fail(CYXLA_INVALID_ARGUMENT,
                   "The custom call '%s' already has another handler for %s. Choose another name.",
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

cyxla_status cyxla_register_handler(const char *target, const char *platform, void (*handler)(void),
                                    unsigned flags) {
  CX_REQUIRE(target);
  CX_REQUIRE(handler);
  if (!platform) platform = "cpu";
  if (flags & ~(unsigned)(CYXLA_HANDLER_UNTYPED | CYXLA_HANDLER_CALLERS_STACK))
    return cx_fail(CYXLA_INVALID_ARGUMENT, "The flags %#x for '%s' are unknown.", flags, target);
  if (flags & CYXLA_HANDLER_UNTYPED && !strcmp(platform, "cpu"))
    return cx_fail(CYXLA_UNSUPPORTED,
                   "The custom call '%s' is untyped (api_version 0), which only GPU plugins run. "
                   "Port it to XLA's typed FFI.",
                   target);
  bool uses_blas = !strncmp(target, "lapack_", strlen("lapack_"));
  const cx_handler *before = handlers;
  cx_lock();
  cyxla_status status = add((cx_handler){target, platform, handler, flags, uses_blas, NULL});
  cx_unlock();
  if (uses_blas && handlers != before) cx_blas_guard_forks();
  return status;
}
