/* How the machine code that XLA's CPU compiler emits is called. */
#ifndef XLA_ABI_KERNEL_H
#define XLA_ABI_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The code is always compiled for Linux, so on Windows its convention is not the system's. */
#ifdef _WIN64
#define XLA_SYSV __attribute__((sysv_abi))
#else
#define XLA_SYSV
#endif

typedef struct {
  void *data;
  size_t size;
} xla_kernel_argument;

typedef struct {
  const uint64_t *workgroup_counts; /* x, y, z */
  const uint64_t *workgroup;        /* x, y, z */
  size_t argument_count;
  const xla_kernel_argument *arguments; /* operands, then results */
} xla_kernel_frame;

/* Returns NULL for success. */
typedef XLA_SYSV void *xla_kernel(const xla_kernel_frame *frame);

/* A sort's "less than". Its values are lhs0, rhs0, lhs1, rhs1, ... Nothing in an executable
 * tells which of the two forms it holds: that depends on the version of jaxlib. */
typedef XLA_SYSV bool xla_returning_comparator(const void **values);
typedef XLA_SYSV void xla_storing_comparator(bool *result, void *, const void **values, void *,
                                             void *, void *);

#endif
