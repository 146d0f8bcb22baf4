/* Failures: a status for the caller, and a message kept for each thread. */
#ifndef CX_ERROR_H
#define CX_ERROR_H

#include <cyxla.h>

#if defined(__MINGW32__) && !defined(__clang__) /* there `printf` means Microsoft's oldest */
#define CX_PRINTF(at) __attribute__((cold, format(gnu_printf, at, at + 1)))
#else
#define CX_PRINTF(at) __attribute__((cold, format(printf, at, at + 1)))
#endif
#define CX_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define CX_COUNT(array) (sizeof(array) / sizeof *(array))

enum { CX_MESSAGE_SIZE = 4096 };

/* Sets this thread's message. The arguments may include cyxla_last_error(). */
CX_PRINTF(1) void cx_say(const char *format, ...);

/* Sets the message, and is `status`. A macro, so that compilers see which status it is. */
#define cx_fail(status, ...) (cx_say(__VA_ARGS__), (status))

#define CX_TRY(call) \
  do { \
    cyxla_status tried = (call); \
    if (CX_UNLIKELY(tried != CYXLA_OK)) return tried; \
  } while (0)

#define CX_REQUIRE(pointer) \
  do { \
    if (CX_UNLIKELY(!(pointer))) \
      return cx_fail(CYXLA_INVALID_ARGUMENT, "%s: `%s` must not be NULL.", __func__, #pointer); \
  } while (0)

/* A call that recovers from a failure, and then succeeds, puts the earlier message back. */
typedef struct {
  char text[CX_MESSAGE_SIZE];
} cx_message;

void cx_message_save(cx_message *message);
void cx_message_restore(const cx_message *message);

/* Copies a caller's struct, which may be NULL, older or newer, into our own. */
cyxla_status cx_read_struct(const char *type, const void *theirs, void *ours, size_t size);

#endif
