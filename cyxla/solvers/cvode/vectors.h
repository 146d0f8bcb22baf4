/* The operations on SUNDIALS' serial vectors that an integrator spends its time in.
 *
 * Some builds, such as the one in scikit-sundae's wheel, are not optimised. A vector's clones
 * inherit its table of operations, so it is enough to change that of the first. */
#ifndef CX_VECTORS_H
#define CX_VECTORS_H

#include <math.h>

typedef void (*cx_operation)(void);

typedef struct {
  const int *length; /* the first member of its content; the low half, if that has 64 bits */
  cx_operation *operations;
} cx_vector;

enum { CX_DATA_SLOT = 5, CX_VECTOR_SLOTS = 24, CX_LANES = 8 };

static inline double *cx_data(cx_vector *v) {
  return ((double *(*)(cx_vector *))v->operations[CX_DATA_SLOT])(v);
}

#define CX_EACH(result, value) \
  double *out = cx_data(result); \
  for (int k = 0, n = *result->length; k < n; k++) out[k] = value

static inline void cx_linear_sum(double a, cx_vector *u, double b, cx_vector *v, cx_vector *z) {
  const double *x = cx_data(u), *y = cx_data(v);
  CX_EACH(z, a * x[k] + b * y[k]);
}

static inline void cx_scale(double a, cx_vector *u, cx_vector *z) {
  const double *x = cx_data(u);
  CX_EACH(z, a * x[k]);
}

static inline void cx_fill(double a, cx_vector *z) { CX_EACH(z, a); }

static inline void cx_abs(cx_vector *u, cx_vector *z) {
  const double *x = cx_data(u);
  CX_EACH(z, fabs(x[k]));
}

static inline void cx_invert(cx_vector *u, cx_vector *z) {
  const double *x = cx_data(u);
  CX_EACH(z, 1 / x[k]);
}

static inline void cx_shift(cx_vector *u, double b, cx_vector *z) {
  const double *x = cx_data(u);
  CX_EACH(z, x[k] + b);
}

static inline double cx_weighted_norm(cx_vector *u, cx_vector *v) {
  const double *x = cx_data(u), *w = cx_data(v);
  double sums[CX_LANES] = {0}, total = 0;
  int n = *u->length, k = 0;
  for (; k + CX_LANES <= n; k += CX_LANES)
    for (int j = 0; j < CX_LANES; j++) sums[j] += (x[k + j] * w[k + j]) * (x[k + j] * w[k + j]);
  for (; k < n; k++) total += (x[k] * w[k]) * (x[k] * w[k]);
  for (int j = 0; j < CX_LANES; j++) total += sums[j];
  return sqrt(total / n);
}

/* The library's own functions, of which the first only shows that the table is as expected. */
#define CX_VECTOR_NAMES "GetArrayPointer LinearSum Scale Const Abs Inv AddConst WrmsNorm"
enum { CX_VECTOR_FUNCTIONS = 8 };

static inline void cx_speed_up(void *vector, const void *functions) {
  const cx_operation *theirs = functions;
  const cx_operation ours[CX_VECTOR_FUNCTIONS] = {
      theirs[0],
      (cx_operation)cx_linear_sum,
      (cx_operation)cx_scale,
      (cx_operation)cx_fill,
      (cx_operation)cx_abs,
      (cx_operation)cx_invert,
      (cx_operation)cx_shift,
      (cx_operation)cx_weighted_norm,
  };
  cx_operation *operations = ((cx_vector *)vector)->operations;
  for (int slot = 0; slot < CX_VECTOR_SLOTS && operations[CX_DATA_SLOT] == theirs[0]; slot++)
    for (int k = 0; k < CX_VECTOR_FUNCTIONS; k++)
      if (operations[slot] == theirs[k]) operations[slot] = ours[k];
}

#endif
