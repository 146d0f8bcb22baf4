/* Programs for the tests, and their right results. */
#ifndef SAMPLES_H
#define SAMPLES_H

#include <stdbool.h>

#include "check.h"
#include "direct/plan.h"

extern const cyxla_options direct_only;

/* The two saved files of version 1, in SAVED_FOLDER: XLA's kernels with loops, sorts, a product
 * and LAPACK; and unrolled code. Both take `saved_input`. */
enum { KERNELS, UNROLLED, SAVED_COUNT };
extern const char *const saved_paths[SAVED_COUNT];
extern const void *const saved_input[1];

typedef struct {
  double values[5][9];
  void *outputs[5];
} saved_results;

void *const *saved_outputs(saved_results *results);
bool saved_results_are_right(int file, const saved_results *results);
void check_saved(int file, cyxla_executable *executable);
void load_saved_and_check(int file);

/* Files made here. Each doubles one float32 matrix of 2 by 3. */
typedef struct {
  uint8_t data[2048];
  size_t size;
} sample;

extern const float matrix[6];
extern const cyxla_spec matrix_spec;
bool is_doubled(const float *result);
void check_doubling(cyxla_executable *executable);

/* A plan that calls the handler `doubling`, which finishes through a future and fails on NaN. */
extern void (*const doubling)(void);
sample plan_with_custom_call(const char *target);

/* A step as a file has it. The buffers are these. */
enum { INPUT, OUTPUT, SCRATCH, CONSTANTS, GIVEN };
typedef struct {
  uint64_t operation, flags, read_count, slice_count, number_count;
  cx_slice slices[3];
  uint64_t numbers[7];
} sample_step;

/* Its code jumps to `kernel`, and its custom calls are to `target`, with the operands above. */
sample plan_with_steps(const sample_step *steps, size_t count, cx_function kernel,
                       const char *target);

/* One kernel with so many workgroups. That of `doubling_one` has 3 by 2 by 1, and fails on NaN. */
sample plan_with_workgroups(xla_kernel *kernel, uint64_t x, uint64_t y, uint64_t z);
xla_kernel doubling_one;

/* What the file format promises a calling kernel. */
typedef struct calling_frame {
  xla_kernel_frame base;
  cyxla_status(XLA_SYSV *call)(const struct calling_frame *frame, size_t step, void *const *arrays);
  void(XLA_SYSV *spread)(const struct calling_frame *frame,
                         void(XLA_SYSV *task)(void *closure, size_t index), void *closure,
                         size_t count);
} calling_frame;

/* A kernel that spreads a copy, and then calls a product and the custom call. */
enum { CALLER, CALLED_PRODUCT, CALLED_HANDLER, CALLING_STEP_COUNT };
extern const sample_step calling_steps[CALLING_STEP_COUNT];
XLA_SYSV cyxla_status calling_kernel(const calling_frame *frame);
sample plan_with_calling_kernel(const char *target);

/* The type of such a program's function pointer, under CYXLA_ARRAYS. */
typedef int array_function(const void *x, void *result);

/* A program for the mock plugin: as source, or as if from the cache. */
sample program_for_mock(const char *platform, const char *text, const char *target, bool cached);

#endif
