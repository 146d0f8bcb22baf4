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
  cx_handler *handler;
  CX_NEW(handler, &memory, 1);
  *handler = wanted;
  CX_COPY(handler->target, &memory, wanted.target, target.size);
  CX_COPY(handler->platform, &memory, wanted.platform, strlen(wanted.platform));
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
  cx_lock();
  cyxla_status status = add((cx_handler){target, platform, handler, flags, NULL});
  cx_unlock();
  return status;
}
