/* Sparse LU by Gilbert and Peierls' method, for a matrix that is factored many times.
 *
 * The columns come in an order that keeps the factors sparse, so the diagonal is the pivot while it
 * is large enough. A later factorisation reuses the pivots and the patterns if they still serve. */
#ifndef CX_SPARSE_LU_H
#define CX_SPARSE_LU_H

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { CX_FACTORED = 0, CX_SINGULAR = 1, CX_NO_MEMORY = -1 };

/* The least share of its column's largest entry that a pivot has, when chosen and when reused. */
#define CX_NEW_PIVOT 1e-2
#define CX_OLD_PIVOT 1e-4

/* Compressed columns. It borrows its arrays. */
typedef struct {
  int n;
  const int *starts, *rows;
  const double *values;
} cx_columns;

/* Without its diagonal. */
typedef struct {
  size_t *starts, capacity;
  int *rows;
  double *values;
} cx_triangle;

typedef struct {
  cx_triangle lower, upper;
  double *pivots, *scales, *work;
  int *ranks; /* the step at which each row is the pivot, or -1 */
  int *marks, *stack;
  size_t *cursors;
  bool has_pattern;
} cx_lu;

static inline bool cx_lu_start(cx_lu *lu, size_t n) {
  lu->lower.starts = calloc(3 * (n + 1), sizeof(size_t));
  lu->pivots = calloc(3 * n, sizeof(double));
  lu->ranks = calloc(3 * n, sizeof(int));
  if (!lu->lower.starts || !lu->pivots || !lu->ranks) return false;
  lu->upper.starts = lu->lower.starts + n + 1, lu->cursors = lu->upper.starts + n + 1;
  lu->scales = lu->pivots + n, lu->work = lu->scales + n;
  lu->marks = lu->ranks + n, lu->stack = lu->marks + n;
  return true;
}

/* Also accepts a zeroed one. */
static inline void cx_lu_end(cx_lu *lu) {
  free(lu->lower.starts), free(lu->pivots), free(lu->ranks);
  free(lu->lower.rows), free(lu->lower.values), free(lu->upper.rows), free(lu->upper.values);
}

static inline bool cx_reserve(cx_triangle *triangle, size_t count) {
  if (count <= triangle->capacity) return true;
  count += count / 2;
  int *rows = realloc(triangle->rows, count * sizeof(int));
  if (rows) triangle->rows = rows;
  double *values = realloc(triangle->values, count * sizeof(double));
  if (values) triangle->values = values;
  if (rows && values) triangle->capacity = count;
  return rows && values;
}

/* Takes a multiple of one column from a vector. */
static inline void cx_eliminate(const cx_triangle *triangle, int column, double factor,
                                double *restrict x) {
  const int *rows = triangle->rows;
  const double *values = triangle->values;
  for (size_t at = triangle->starts[column], end = triangle->starts[column + 1]; at < end; at++)
    x[rows[at]] -= values[at] * factor;
}

/* Puts the rows that one column fills at the end of the stack, each before those that it changes.
 * Returns where they start. */
static inline int cx_reach(cx_lu *lu, const cx_columns *a, int column) {
  int top = a->n;
  for (int at = a->starts[column]; at < a->starts[column + 1]; at++) {
    int depth = -1, row = a->rows[at];
    do {
      if (row >= 0 && lu->marks[row] != column) {
        lu->marks[row] = column, lu->stack[++depth] = row;
        lu->cursors[depth] = lu->ranks[row] < 0 ? 0 : lu->lower.starts[lu->ranks[row]];
      }
      if (depth < 0) break;
      int rank = lu->ranks[lu->stack[depth]];
      row = -1;
      if (rank >= 0 && lu->cursors[depth] < lu->lower.starts[rank + 1])
        row = lu->lower.rows[lu->cursors[depth]++];
      else
        lu->stack[--top] = lu->stack[depth--];
    } while (depth >= 0);
  }
  return top;
}

static inline int cx_factor_anew(cx_lu *lu, const cx_columns *a) {
  cx_triangle *lower = &lu->lower, *upper = &lu->upper;
  double *x = lu->work;
  int n = a->n;
  for (int row = 0; row < n; row++) lu->ranks[row] = lu->marks[row] = -1, x[row] = 0;
  for (int column = 0; column < n; column++) {
    int top = cx_reach(lu, a, column), pivot = -1;
    size_t below = lower->starts[column], above = upper->starts[column], most = (size_t)(n - top);
    if (!cx_reserve(lower, below + most) || !cx_reserve(upper, above + most)) return CX_NO_MEMORY;
    for (int at = a->starts[column]; at < a->starts[column + 1]; at++)
      x[a->rows[at]] = a->values[at] * lu->scales[a->rows[at]];
    for (int at = top; at < n; at++) {
      int row = lu->stack[at], rank = lu->ranks[row];
      if (rank < 0) continue;
      upper->rows[above] = rank, upper->values[above++] = x[row];
      cx_eliminate(lower, rank, x[row], x);
      x[row] = 0;
    }
    double largest = 0;
    for (int at = top; at < n; at++)
      if (fabs(x[lu->stack[at]]) > largest) largest = fabs(x[pivot = lu->stack[at]]);
    if (pivot < 0) return CX_SINGULAR;
    if (fabs(x[column]) >= CX_NEW_PIVOT * largest) pivot = column;
    lu->pivots[column] = 1 / x[pivot], lu->ranks[pivot] = column, x[pivot] = 0;
    for (int at = top; at < n; at++) {
      int row = lu->stack[at];
      if (lu->ranks[row] >= 0) continue;
      lower->rows[below] = row, lower->values[below++] = x[row] * lu->pivots[column];
      x[row] = 0;
    }
    lower->starts[column + 1] = below, upper->starts[column + 1] = above;
  }
  for (size_t at = 0; at < lower->starts[n]; at++) lower->rows[at] = lu->ranks[lower->rows[at]];
  return CX_FACTORED;
}

static inline bool cx_factor_again(cx_lu *lu, const cx_columns *a) {
  cx_triangle *lower = &lu->lower, *upper = &lu->upper;
  double *x = memset(lu->work, 0, (size_t)a->n * sizeof(double));
  for (int column = 0; column < a->n; column++) {
    for (int at = a->starts[column]; at < a->starts[column + 1]; at++)
      x[lu->ranks[a->rows[at]]] = a->values[at] * lu->scales[a->rows[at]];
    for (size_t at = upper->starts[column]; at < upper->starts[column + 1]; at++) {
      int rank = upper->rows[at];
      cx_eliminate(lower, rank, upper->values[at] = x[rank], x);
      x[rank] = 0;
    }
    double inverse = lu->pivots[column] = 1 / x[column];
    bool is_stable = isfinite(inverse);
    x[column] = 0;
    for (size_t at = lower->starts[column]; at < lower->starts[column + 1]; at++) {
      is_stable &= fabs(lower->values[at] = x[lower->rows[at]] * inverse) <= 1 / CX_OLD_PIVOT;
      x[lower->rows[at]] = 0;
    }
    if (!is_stable) return false;
  }
  return true;
}

/* Each row is scaled so that its largest entry is 1. */
static inline int cx_lu_factor(cx_lu *lu, const cx_columns *a) {
  double *scales = memset(lu->scales, 0, (size_t)a->n * sizeof(double));
  for (int at = 0; at < a->starts[a->n]; at++)
    if (fabs(a->values[at]) > scales[a->rows[at]]) scales[a->rows[at]] = fabs(a->values[at]);
  for (int row = 0; row < a->n; row++)
    if (!isfinite(scales[row] = 1 / scales[row])) return CX_SINGULAR;
  if (lu->has_pattern && cx_factor_again(lu, a)) return CX_FACTORED;
  int status = cx_factor_anew(lu, a);
  lu->has_pattern = status == CX_FACTORED;
  return status;
}

/* `x` must not be `b`. */
static inline void cx_lu_solve(const cx_lu *lu, int n, const double *b, double *x) {
  for (int row = 0; row < n; row++) x[lu->ranks[row]] = b[row] * lu->scales[row];
  for (int k = 0; k < n; k++) cx_eliminate(&lu->lower, k, x[k], x);
  for (int k = n - 1; k >= 0; k--) cx_eliminate(&lu->upper, k, x[k] *= lu->pivots[k], x);
}

#endif
