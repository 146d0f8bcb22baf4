/* What the files of Linux and macOS share with posix.c. Include it before any other header. */
#ifndef CX_OS_POSIX_H
#define CX_OS_POSIX_H

#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include <string.h>

#include "os.h"

/* As cx_map, with more rights and flags. */
cyxla_status cx_map_with(size_t size, int rights, int flags, cx_mapping *out);
cyxla_status cx_protect(cx_mapping mapping, int rights, const char *action);

static inline cx_function cx_as_function(void *address) {
  cx_function function;
  memcpy(&function, &address, sizeof function);
  return function;
}

#endif
