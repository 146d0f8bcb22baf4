/* One LAPACK call on one matrix of a batch, with the operands that JAX's targets have. */
#ifndef CX_LAPACK_ROUTINES_H
#define CX_LAPACK_ROUTINES_H

#include <xla_abi/ffi.h>

#include "os.h"

enum { CX_MOST_OPERANDS = 6 };

typedef struct {
  const xla_ffi_Attrs *attributes;
  cx_function routine;
  size_t width; /* of a real: 4 or 8 */
  /* Arguments, then results. Matrices are column-major. The first result starts as a copy of an
   * argument, and is m by n with leading dimension `ld`. */
  void *data[CX_MOST_OPERANDS];
  int64_t last_length[CX_MOST_OPERANDS]; /* of each operand's last axis */
  int64_t m, n, ld;
  void *work, *integers;
  int64_t work_size, integer_count; /* a work_size of -1 only asks for the size, in work[0] */
} cx_lapack_job;

typedef struct {
  const char *name; /* without the letter of its precision */
  void (*run)(cx_lapack_job *job);
  const char *ranks; /* of each operand without its batch axes: arguments, then results */
  int argument_count, copied_argument;
  bool needs_work;
} cx_lapack_kind;

enum { CX_LAPACK_KINDS = 10 };
extern const cx_lapack_kind cx_lapack_kinds[CX_LAPACK_KINDS];

#endif
