#include "error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local cx_message last;

void cx_say(const char *format, ...) {
  char text[CX_MESSAGE_SIZE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  strcpy(last.text, text);
}

void cx_message_save(cx_message *message) { strcpy(message->text, last.text); }

void cx_message_restore(const cx_message *message) { strcpy(last.text, message->text); }

cyxla_status cx_read_struct(const char *type, const void *theirs, void *ours, size_t size) {
  memset(ours, 0, size);
  if (!theirs) return CYXLA_OK;
  size_t given = *(const size_t *)theirs;
  if (given < sizeof given || given > 4096)
    return cx_fail(CYXLA_INVALID_ARGUMENT, "struct_size is %zu. Set it to sizeof(%s).", given,
                   type);
  for (size_t at = size; at < given; at++)
    if (((const char *)theirs)[at])
      return cx_fail(CYXLA_UNSUPPORTED,
                     "This %s sets a field that libcyxla %s lacks. Upgrade libcyxla.", type,
                     CYXLA_VERSION);
  memcpy(ours, theirs, given < size ? given : size);
  return CYXLA_OK;
}

const char *cyxla_last_error(void) { return last.text; }

int cyxla_abi_version(void) { return CYXLA_ABI_VERSION; }

const char *cyxla_version(void) { return CYXLA_VERSION; }
