/* BiCGStab with an incomplete LU, for matrices whose whole factors would be too large. */
#ifndef CX_KRYLOV_H
#define CX_KRYLOV_H

#include "sparse_lu.h"

enum { CX_MOST_ITERATIONS = 200, CX_KRYLOV_VECTORS = 5 };

/* The residual must shrink by this much. Newton's method does the rest. */
#define CX_REDUCTION 1e-4

/* The matrix has sorted rows and a whole diagonal. */
typedef struct {
  double *factors, *vectors;
  int *diagonal, *places;
} cx_krylov;

static inline bool cx_krylov_start(cx_krylov *k, const cx_columns *a) {
  size_t n = (size_t)a->n, count = (size_t)a->starts[n];
  k->factors = calloc(count + CX_KRYLOV_VECTORS * n, sizeof(double));
  k->diagonal = calloc(2 * n, sizeof(int));
  if (!k->factors || !k->diagonal) return false;
  k->vectors = k->factors + count, k->places = k->diagonal + n;
  return true;
}

/* Also accepts a zeroed one. */
static inline void cx_krylov_end(cx_krylov *k) { free(k->factors), free(k->diagonal); }

/* LU without the entries that the matrix lacks. The diagonal holds the pivots' reciprocals. */
static inline int cx_krylov_factor(cx_krylov *k, const cx_columns *a) {
  double *values = memcpy(k->factors, a->values, (size_t)a->starts[a->n] * sizeof(double));
  for (int row = 0; row < a->n; row++) k->places[row] = -1;
  for (int column = 0; column < a->n; column++) {
    int first = a->starts[column], end = a->starts[column + 1], at;
    for (at = first; at < end; at++) k->places[a->rows[at]] = at;
    for (at = first; a->rows[at] < column; at++)
      for (int other = k->diagonal[a->rows[at]] + 1; other < a->starts[a->rows[at] + 1]; other++)
        if (k->places[a->rows[other]] >= first)
          values[k->places[a->rows[other]]] -= values[other] * values[at];
    double inverse = values[at] = 1 / values[at];
    if (!isfinite(inverse)) return CX_SINGULAR;
    for (k->diagonal[column] = at++; at < end; at++) values[at] *= inverse;
  }
  return CX_FACTORED;
}

static inline void cx_precondition(const cx_krylov *k, const cx_columns *a, double *x) {
  for (int column = 0; column < a->n; column++)
    for (int at = k->diagonal[column] + 1; at < a->starts[column + 1]; at++)
      x[a->rows[at]] -= k->factors[at] * x[column];
  for (int column = a->n - 1; column >= 0; column--) {
    double value = x[column] *= k->factors[k->diagonal[column]];
    for (int at = a->starts[column]; at < k->diagonal[column]; at++)
      x[a->rows[at]] -= k->factors[at] * value;
  }
}

static inline void cx_product(const cx_krylov *k, const cx_columns *a, const double *x, double *y) {
  memset(y, 0, (size_t)a->n * sizeof(double));
  for (int column = 0; column < a->n; column++)
    for (int at = a->starts[column]; at < a->starts[column + 1]; at++)
      y[a->rows[at]] += a->values[at] * x[column];
  cx_precondition(k, a, y);
}

static inline double cx_inner(int n, const double *weights, const double *x, const double *y) {
  double sum = 0;
  for (int i = 0; i < n; i++) sum += (weights[i] * x[i]) * (weights[i] * y[i]);
  return sum;
}

/* Whether it converged. The residual is measured after the preconditioner, and so in the units of
 * the unknowns, whose weights are the reciprocals of their tolerances. */
static inline bool cx_krylov_solve(const cx_krylov *k, const cx_columns *a, const double *weights,
                                   const double *b, double *x) {
  int n = a->n;
  size_t bytes = (size_t)n * sizeof(double);
  double *r = k->vectors, *first = r + n, *p = first + n, *v = p + n, *t = v + n;
  cx_precondition(k, a, memcpy(r, b, bytes));
  memcpy(first, r, bytes), memcpy(p, r, bytes), memset(x, 0, bytes);
  double rho = cx_inner(n, weights, r, r), goal = rho * CX_REDUCTION * CX_REDUCTION;
  if (rho == 0) return true;
  for (int iteration = 0; iteration < CX_MOST_ITERATIONS && isfinite(rho); iteration++) {
    cx_product(k, a, p, v);
    double alpha = rho / cx_inner(n, weights, first, v);
    for (int i = 0; i < n; i++) x[i] += alpha * p[i], r[i] -= alpha * v[i];
    if (cx_inner(n, weights, r, r) <= goal) return true;
    cx_product(k, a, r, t);
    double omega = cx_inner(n, weights, t, r) / cx_inner(n, weights, t, t), before = rho;
    for (int i = 0; i < n; i++) x[i] += omega * r[i], r[i] -= omega * t[i];
    if (cx_inner(n, weights, r, r) <= goal) return true;
    rho = cx_inner(n, weights, first, r);
    double beta = rho / before * alpha / omega;
    for (int i = 0; i < n; i++) p[i] = r[i] + beta * (p[i] - omega * v[i]);
  }
  return false;
}

#endif
