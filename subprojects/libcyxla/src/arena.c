#include "arena.h"

#include <stdlib.h>
#include <string.h>

/* Without this, AddressSanitizer would miss an overrun into the slack that aligns a block. */
#ifdef CX_POISON
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#endif

struct cx_block {
  struct cx_block *next;
};

void *cx_allocate(cx_arena *arena, size_t count, size_t size) {
  size_t bytes;
  struct cx_block *block = NULL;
  /* calloc leaves large blocks untouched, so arrays that a caller never uses cost no memory. */
  if (!__builtin_mul_overflow(count, size, &bytes) && bytes < SIZE_MAX / 4)
    block = calloc(1, sizeof *block + CX_ALIGNMENT + bytes);
  if (!block) {
    cx_say("Out of memory: %zu items of %zu bytes could not be allocated.", count, size);
    return NULL;
  }
  block->next = arena->blocks;
  arena->blocks = block;
  char *start = (char *)(block + 1);
  size_t before = -(uintptr_t)start % CX_ALIGNMENT;
  ASAN_POISON_MEMORY_REGION(start, before);
  ASAN_POISON_MEMORY_REGION(start + before + bytes, CX_ALIGNMENT - before);
  return start + before;
}

char *cx_duplicate(cx_arena *arena, const void *data, size_t size) {
  char *copy = cx_allocate(arena, size + 1, 1);
  if (copy && size) memcpy(copy, data, size);
  return copy;
}

void cx_arena_free(cx_arena arena) {
  while (arena.blocks) {
    struct cx_block *next = arena.blocks->next;
    free(arena.blocks);
    arena.blocks = next;
  }
}
