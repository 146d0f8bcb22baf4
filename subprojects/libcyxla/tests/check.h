#ifndef CHECK_H
#define CHECK_H

#include <cyxla.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
  do { \
    if (!(condition)) { \
      fprintf(stderr, "%s:%d: not (%s). The last error: %s\n", __FILE__, __LINE__, #condition, \
              cyxla_last_error()); \
      abort(); \
    } \
  } while (0)

#define CHECK_OK(call) CHECK((call) == CYXLA_OK)

#endif
