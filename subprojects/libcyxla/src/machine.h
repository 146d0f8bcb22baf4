/* What differs between processors: floating-point modes, thread identities and switching stacks. */
#ifndef CX_MACHINE_H
#define CX_MACHINE_H

#include <xla_abi/kernel.h>

#include "os.h"

/* XLA's code relies on its mode: round to nearest, no traps, and subnormals taken as zero. */
#if defined(__x86_64__)
#define CX_ARCHITECTURE "x86_64"
typedef uint32_t cx_float_mode;

static inline cx_float_mode cx_float_mode_get(void) {
  cx_float_mode mode;
  __asm__ volatile("stmxcsr %0" : "=m"(mode) : : "memory");
  return mode;
}

static inline void cx_float_mode_set(cx_float_mode mode) {
  __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
}

/* The sticky flags are kept, since changing them is what makes ldmxcsr slow. */
static inline cx_float_mode cx_float_mode_of_xla(cx_float_mode mode) {
  return (mode & 0x3f) | 0x9fc0;
}

/* A turn of a loop that waits for another core. */
static inline void cx_relax(void) { __asm__ volatile("pause"); }

/* Not zero, and shared with no other living thread. pthread_self, without the call. */
static inline uintptr_t cx_this_thread(void) {
  uintptr_t thread;
#ifdef _WIN64
  __asm__("mov %%gs:0x30, %0" : "=r"(thread));
#else
  __asm__("mov %%fs:0, %0" : "=r"(thread));
#endif
  return thread;
}

#elif defined(__aarch64__)
#define CX_ARCHITECTURE "aarch64"
typedef uint64_t cx_float_mode;

static inline cx_float_mode cx_float_mode_get(void) {
  cx_float_mode mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
  return mode;
}

static inline void cx_float_mode_set(cx_float_mode mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

static inline cx_float_mode cx_float_mode_of_xla(cx_float_mode mode) {
  return (mode & ~(cx_float_mode)0xc09f00) | 1 << 24;
}

static inline void cx_relax(void) { __asm__ volatile("yield"); }

static inline uintptr_t cx_this_thread(void) {
  uintptr_t thread;
#ifdef __APPLE__
  __asm__("mrs %0, tpidrro_el0\n and %0, %0, #-8" : "=r"(thread)); /* less the core's number */
#else
  __asm__("mrs %0, tpidr_el0" : "=r"(thread));
#endif
  return thread;
}

#else
#error "libcyxla supports x86-64 and aarch64"
#endif

/* OpenBLAS's threaded LU takes over 3 MB of stack, and callers' threads may have far less. */
enum { CX_RUN_STACK_SIZE = 16 << 20, CX_COMPILE_STACK_SIZE = 64 << 20 };

typedef XLA_SYSV cyxla_status cx_stack_task(void *argument);

/* Calls task(argument) on `stack`, or on the caller's if that is no mapping. */
cyxla_status cx_on_stack(cx_mapping stack, cx_stack_task *task, void *argument);

/* The free part of a stack. Windows must be told the bounds of the one in use. */
typedef struct {
  char *top;
#ifdef _WIN64
  char *base, *committed, *reserved; /* its end, and the starts of these two parts */
#endif
} cx_stack;

static inline cx_stack cx_stack_in(cx_mapping mapping) {
  cx_stack stack = {.top = mapping.start + mapping.size};
#ifdef _WIN64
  stack.base = stack.top;
  stack.committed = stack.reserved = mapping.start;
#endif
  return stack;
}

/* Calls task(argument) on `stack`. Meanwhile `*left` is the caller's. */
XLA_SYSV cyxla_status cx_switch_stack(void *argument, cx_stack_task *task, cx_stack *stack,
                                      cx_stack *left);

/* Windows grows a stack a page at a time, and Linux's code takes a whole frame at once. So this
 * much is committed before a plan runs. Code with a larger frame asks for the private stack. */
#ifdef _WIN64
enum { CX_PREPARED_STACK_SIZE = 128 << 10 };

static inline bool cx_stack_is_prepared(void) {
  uintptr_t room;
  __asm__ volatile("mov %%rsp, %0\n sub %%gs:0x10, %0" : "=r"(room));
  return room >= CX_PREPARED_STACK_SIZE;
}

void cx_prepare_stack(void);
#else
static inline bool cx_stack_is_prepared(void) { return true; }

static inline void cx_prepare_stack(void) {}
#endif

#endif
