#include "executable.h"

cyxla_status cx_executable_create(cyxla_executable **out) {
  cx_arena arena = {0};
  CX_NEW(*out, &arena, 1);
  (*out)->arena = arena;
  atomic_init(&(*out)->references, 1);
  return CYXLA_OK;
}

void cyxla_executable_retain(cyxla_executable *executable) {
  if (executable) atomic_fetch_add_explicit(&executable->references, 1, memory_order_relaxed);
}

void cyxla_executable_release(cyxla_executable *executable) {
  if (!executable || atomic_fetch_sub(&executable->references, 1) != 1) return;
  for (size_t slot = 0; slot < CX_POOL_SIZE; slot++)
    if (executable->pool[slot]) cx_context_free(executable->pool[slot]);
  if (executable->engine) executable->engine->close_program(executable->program);
  cx_arena_free(executable->arena);
}

cyxla_engine cyxla_executable_engine(const cyxla_executable *executable) {
  return executable ? executable->engine->kind : CYXLA_ENGINE_AUTO;
}

size_t cyxla_input_count(const cyxla_executable *executable) {
  return executable ? executable->signature.input_count : 0;
}

size_t cyxla_output_count(const cyxla_executable *executable) {
  return executable ? executable->signature.output_count : 0;
}

const cyxla_spec *cyxla_input(const cyxla_executable *executable, size_t index) {
  return index < cyxla_input_count(executable) ? &executable->signature.specs[index] : NULL;
}

const cyxla_spec *cyxla_output(const cyxla_executable *executable, size_t index) {
  if (index >= cyxla_output_count(executable)) return NULL;
  return &executable->signature.specs[executable->signature.input_count + index];
}
