/* Memory that is freed all at once, with the object that owns it. */
#ifndef CX_ARENA_H
#define CX_ARENA_H

#include "error.h"

enum { CX_ALIGNMENT = 64 };

/* Zero is an empty arena. */
typedef struct {
  struct cx_block *blocks;
} cx_arena;

/* Zeroed, 64-byte-aligned room for `count` items, distinct even if `count` is 0. On failure it
 * sets the message and returns NULL. */
void *cx_allocate(cx_arena *arena, size_t count, size_t size);

/* A copy with a NUL after it. */
char *cx_duplicate(cx_arena *arena, const void *data, size_t size);

/* The arena is passed by value, so it may live in memory that it owns. */
void cx_arena_free(cx_arena arena);

/* Assigns an allocation, or returns from the calling function. */
#define CX_NEW(pointer, arena, count) \
  do { \
    if (!((pointer) = cx_allocate(arena, count, sizeof *(pointer)))) return CYXLA_OUT_OF_MEMORY; \
  } while (0)

#define CX_COPY(pointer, arena, data, size) \
  do { \
    if (!((pointer) = (void *)cx_duplicate(arena, data, size))) return CYXLA_OUT_OF_MEMORY; \
  } while (0)

#endif
