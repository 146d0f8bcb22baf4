/* Batches of row-major matrix products: by BLAS, or by plain loops for integers and on a machine
 * without one. */
#include "direct/routines.h"
#include "lapack/library.h"

/* The step's numbers. The product is m by n, and sums over k. */
enum { DTYPE, BATCH, M, N, K, LEFT_TRANSPOSED, RIGHT_TRANSPOSED };

/* Integers are multiplied unsigned and at least as wide as an int, which wraps as XLA does and is
 * defined in C. */
#define ADD_PRODUCT(sum, left, right) ((sum) += 1u * (left) * (right))

/* Spelled out, since Microsoft's C library has no complex numbers. */
typedef struct {
  float real, imaginary;
} complex64;
typedef struct {
  double real, imaginary;
} complex128;
#define ADD_COMPLEX_PRODUCT(sum, left, right) \
  ((sum).real += (left).real * (right).real - (left).imaginary * (right).imaginary, \
   (sum).imaginary += (left).real * (right).imaginary + (left).imaginary * (right).real)

#define DEFINE_LOOPS(name, type, add) \
  static void name(const uint64_t *numbers, const void *left, const void *right, void *result) { \
    size_t m = numbers[M], n = numbers[N], k = numbers[K]; \
    size_t down = numbers[RIGHT_TRANSPOSED] ? 1 : n, across = numbers[RIGHT_TRANSPOSED] ? k : 1; \
    for (size_t row = 0; row < m; row++) { \
      type *sums = (type *)result + row * n; \
      memset(sums, 0, n * sizeof(type)); \
      for (size_t at = 0; at < k; at++) { \
        type factor = \
            ((const type *)left)[numbers[LEFT_TRANSPOSED] ? at * m + row : row * k + at]; \
        const type *terms = (const type *)right + at * down; \
        for (size_t column = 0; column < n; column++) \
          add(sums[column], factor, terms[column * across]); \
      } \
    } \
  }

DEFINE_LOOPS(multiply_8, uint8_t, ADD_PRODUCT)
DEFINE_LOOPS(multiply_16, uint16_t, ADD_PRODUCT)
DEFINE_LOOPS(multiply_32, uint32_t, ADD_PRODUCT)
DEFINE_LOOPS(multiply_64, uint64_t, ADD_PRODUCT)
DEFINE_LOOPS(multiply_float, float, ADD_PRODUCT)
DEFINE_LOOPS(multiply_double, double, ADD_PRODUCT)
DEFINE_LOOPS(multiply_complex64, complex64, ADD_COMPLEX_PRODUCT)
DEFINE_LOOPS(multiply_complex128, complex128, ADD_COMPLEX_PRODUCT)

static const float one_float[2] = {1};
static const double one_double[2] = {1}, zero[2];

static const struct {
  void (*loops)(const uint64_t *numbers, const void *left, const void *right, void *result);
  const char *routine;
  const void *one;
} kinds[] = {
    [CYXLA_INT8] = {.loops = multiply_8},
    [CYXLA_UINT8] = {.loops = multiply_8},
    [CYXLA_INT16] = {.loops = multiply_16},
    [CYXLA_UINT16] = {.loops = multiply_16},
    [CYXLA_INT32] = {.loops = multiply_32},
    [CYXLA_UINT32] = {.loops = multiply_32},
    [CYXLA_INT64] = {.loops = multiply_64},
    [CYXLA_UINT64] = {.loops = multiply_64},
    [CYXLA_FLOAT32] = {multiply_float, "sgemm", one_float},
    [CYXLA_FLOAT64] = {multiply_double, "dgemm", one_double},
    [CYXLA_COMPLEX64] = {multiply_complex64, "cgemm", one_float},
    [CYXLA_COMPLEX128] = {multiply_complex128, "zgemm", one_double},
};

bool cx_dot_check(const cx_step *step, const cx_slice *slices) {
  const uint64_t *numbers = step->numbers;
  if (numbers[DTYPE] >= CX_COUNT(kinds) || !kinds[numbers[DTYPE]].loops) return false;
  size_t width = cyxla_dtype_size((cyxla_dtype)numbers[DTYPE]);
  return slices[2].size && cx_holds(&slices[0], numbers[BATCH], numbers[M], numbers[K], width) &&
         cx_holds(&slices[1], numbers[BATCH], numbers[K], numbers[N], width) &&
         cx_holds(&slices[2], numbers[BATCH], numbers[M], numbers[N], width);
}

cx_function cx_dot_find_routine(const cx_step *step) {
  const uint64_t *numbers = step->numbers;
  const char *name = kinds[numbers[DTYPE]].routine;
  if (!name || !numbers[K] || (numbers[M] | numbers[N] | numbers[K]) > INT32_MAX) return NULL;
  return cyxla_lapack_open(NULL) == CYXLA_OK ? cx_lapack_routine(name) : NULL;
}

void cx_dot(const cx_step *step, const xla_kernel_argument *arrays) {
  const uint64_t *numbers = step->numbers;
  const uint64_t *m = &numbers[M], *n = &numbers[N], *k = &numbers[K];
  bool left_transposed = numbers[LEFT_TRANSPOSED], right_transposed = numbers[RIGHT_TRANSPOSED];
  if (step->code) cx_blas_enter();
  for (size_t index = 0; index < numbers[BATCH]; index++) {
    char *at[3];
    for (int array = 0; array < 3; array++)
      at[array] = (char *)arrays[array].data + index * (arrays[array].size / numbers[BATCH]);
    /* Row-major A B is column-major B A. */
    if (step->code)
      CX_FORTRAN(step->code, right_transposed ? "T" : "N", left_transposed ? "T" : "N", n, m, k,
                 kinds[numbers[DTYPE]].one, at[1], right_transposed ? k : n, at[0],
                 left_transposed ? m : k, zero, at[2], n);
    else
      kinds[numbers[DTYPE]].loops(numbers, at[0], at[1], at[2]);
  }
  if (step->code) cx_blas_leave();
}
