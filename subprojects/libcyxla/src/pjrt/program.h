/* A program that a plugin has compiled and loaded on one device. */
#ifndef CX_PJRT_PROGRAM_H
#define CX_PJRT_PROGRAM_H

#include "executable.h"
#include "file.h"
#include "pjrt/client.h"

typedef struct {
  cyxla_client *client;
  size_t device;
  pjrt_loaded *loaded;
  /* A plugin may run handlers on the calling thread, whose stack may be too small for them. */
  bool has_handlers, needs_callers_stack;
  bool may_ask_for_donation; /* a caller's own StableHLO may; a file's never does */
} cx_pjrt_program;

extern const cx_engine cx_pjrt_engine;

/* Gives an executable, which has its signature, a file's function for a program. */
cyxla_status cx_pjrt_load(const cx_function_file *function, const cyxla_options *options,
                          cyxla_executable *executable);
void cx_pjrt_program_close(void *program);

/* inspect.c: appends to a signature the outputs as the plugin tells them. */
cyxla_status cx_pjrt_outputs(const cx_pjrt_program *program, cx_arena *arena, cx_signature *out);

/* inspect.c: a plugin writes as many results as the program has, so a signature must agree. */
cyxla_status cx_pjrt_check_outputs(const cx_pjrt_program *program, const cx_signature *signature);

#endif
