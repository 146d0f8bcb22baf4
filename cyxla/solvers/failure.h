/* The first failure of a function that many threads call. Later ones are mostly its effects. */
#ifndef CX_FAILURE_H
#define CX_FAILURE_H

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

typedef struct {
  atomic_bool claimed, written;
  char text[1024];
} cx_failure;

/* Keeps the text unless there is one already. Any thread. */
__attribute__((cold, format(printf, 2, 3))) static inline void cx_failure_record(
    cx_failure *failure, const char *format, ...) {
  if (atomic_exchange(&failure->claimed, 1)) return;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(failure->text, sizeof failure->text, format, arguments);
  va_end(arguments);
  atomic_store(&failure->written, 1);
}

/* The text, or NULL. Any thread. */
static inline const char *cx_failure_text(cx_failure *failure) {
  return atomic_load(&failure->written) ? failure->text : NULL;
}

#endif
