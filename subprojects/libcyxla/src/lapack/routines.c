#include "lapack/routines.h"

#include <math.h>
#include <string.h>

#include "lapack/library.h"

/* Every attribute of these targets is one byte: a LAPACK letter, or a boolean. */
static const char *letter(const cx_lapack_job *job, const char *name) {
  const xla_ffi_Attrs *attributes = job->attributes;
  for (int64_t index = 0; index < attributes->size; index++)
    if (attributes->types[index] == XLA_FFI_SCALAR &&
        attributes->names[index]->len == strlen(name) &&
        !memcmp(attributes->names[index]->ptr, name, strlen(name)))
      return ((const xla_ffi_Scalar *)attributes->attrs[index])->value;
  return "";
}

static bool is_query(const cx_lapack_job *job) { return job->work_size < 0; }

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t at_least_one(int64_t length) { return length ? length : 1; }

static void report(void *result, int64_t info) { *(int32_t *)result = (int32_t)info; }

static void copy_pivots(const cx_lapack_job *job, int32_t *pivots, int64_t count, bool to_lapack) {
  int32_t *theirs = job->integers;
  int64_t stride = cx_lapack_is_wide() ? 2 : 1; /* the high halves stay zero */
  for (int64_t index = 0; index < count; index++)
    if (to_lapack)
      theirs[index * stride] = pivots[index] != 0;
    else
      pivots[index] = theirs[index * stride];
}

/* Given NaN or infinity, the iterative routines may print, stop the process or never end. */
static bool is_finite(const cx_lapack_job *job, const void *matrix, char triangle) {
  for (int64_t column = 0; column < job->n; column++) {
    int64_t end = triangle == 'U' ? column + 1 : job->m;
    for (int64_t row = triangle == 'L' ? column : 0; row < end; row++) {
      int64_t at = column * job->m + row;
      if (job->width == 4 ? !isfinite(((const float *)matrix)[at])
                          : !isfinite(((const double *)matrix)[at]))
        return false;
    }
  }
  return true;
}

static void cholesky(cx_lapack_job *job) {
  int64_t info = 0;
  CX_FORTRAN(job->routine, letter(job, "uplo"), &job->n, job->data[1], &job->ld, &info);
  report(job->data[2], info);
}

static void lu(cx_lapack_job *job) {
  int64_t info = 0;
  CX_FORTRAN(job->routine, &job->m, &job->n, job->data[1], &job->ld, job->integers, &info);
  copy_pivots(job, job->data[2], smaller(job->m, job->n), false);
  report(job->data[3], info);
}

static void triangular_solve(cx_lapack_job *job) {
  static const float one_float = 1;
  static const double one_double = 1;
  int64_t order = at_least_one(job->last_length[0]);
  CX_FORTRAN(job->routine, letter(job, "side"), letter(job, "uplo"), letter(job, "trans_x"),
             letter(job, "diag"), &job->m, &job->n,
             job->width == 4 ? (const void *)&one_float : (const void *)&one_double, job->data[0],
             &order, job->data[2], &job->ld);
}

static void qr(cx_lapack_job *job) {
  int64_t info = 0;
  CX_FORTRAN(job->routine, &job->m, &job->n, job->data[1], &job->ld, job->data[2], job->work,
             &job->work_size, &info);
}

static void pivoted_qr(cx_lapack_job *job) {
  int64_t info = 0;
  if (!is_query(job)) copy_pivots(job, job->data[1], job->n, true);
  CX_FORTRAN(job->routine, &job->m, &job->n, job->data[2], &job->ld, job->integers, job->data[4],
             job->work, &job->work_size, &info);
  if (!is_query(job)) copy_pivots(job, job->data[3], job->n, false);
}

static void form_q(cx_lapack_job *job) {
  int64_t info = 0;
  CX_FORTRAN(job->routine, &job->m, &job->n, &job->last_length[1], job->data[2], &job->ld,
             job->data[1], job->work, &job->work_size, &info);
}

static void symmetric_eigenvalues(cx_lapack_job *job) {
  int64_t info = 0;
  if (is_query(job) || is_finite(job, job->data[1], *letter(job, "uplo")))
    CX_FORTRAN(job->routine, letter(job, "mode"), letter(job, "uplo"), &job->n, job->data[1],
               &job->ld, job->data[2], job->work, &job->work_size, job->integers,
               &job->integer_count, &info);
  else
    info = 1;
  report(job->data[3], info);
}

static void singular_values(cx_lapack_job *job, bool divide_and_conquer) {
  const char *mode = letter(job, "mode");
  int64_t info = 0, right_rows = at_least_one(*mode == 'A' ? job->n : smaller(job->m, job->n));
  if (!is_query(job) && !is_finite(job, job->data[1], 0))
    info = -4;
  else if (divide_and_conquer)
    CX_FORTRAN(job->routine, mode, &job->m, &job->n, job->data[1], &job->ld, job->data[2],
               job->data[3], &job->ld, job->data[4], &right_rows, job->work, &job->work_size,
               job->integers, &info);
  else
    CX_FORTRAN(job->routine, mode, mode, &job->m, &job->n, job->data[1], &job->ld, job->data[2],
               job->data[3], &job->ld, job->data[4], &right_rows, job->work, &job->work_size,
               &info);
  report(job->data[5], info);
}

static void svd_by_division(cx_lapack_job *job) { singular_values(job, true); }

static void svd_by_qr(cx_lapack_job *job) { singular_values(job, false); }

static void apply_q(cx_lapack_job *job) {
  bool left = *letter(job, "left");
  int64_t info = 0, order = at_least_one(left ? job->m : job->n);
  /* The routine borrows the reflectors' diagonal as it goes, and an argument may be read-only or
   * shared, so it is given a copy. The copy takes the start of the workspace. */
  int64_t copied = order * job->last_length[1], rest = is_query(job) ? -1 : job->work_size - copied;
  char *work = job->work;
  if (!is_query(job)) {
    memcpy(work, job->data[0], (size_t)copied * job->width);
    work += (size_t)copied * job->width;
  }
  CX_FORTRAN(job->routine, left ? "L" : "R", *letter(job, "transpose") ? "T" : "N", &job->m,
             &job->n, &job->last_length[1], job->work, &order, job->data[1], job->data[3], &job->ld,
             work, &rest, &info);
  if (is_query(job) && job->width == 4) *(float *)work += (float)copied;
  if (is_query(job) && job->width == 8) *(double *)work += (double)copied;
}

const cx_lapack_kind cx_lapack_kinds[CX_LAPACK_KINDS] = {
    {"potrf", cholesky, "220", 1, 0, false},
    {"getrf", lu, "2210", 1, 0, false},
    {"trsm", triangular_solve, "222", 2, 1, false},
    {"geqrf", qr, "221", 1, 0, true},
    {"geqp3", pivoted_qr, "21211", 2, 0, true},
    {"orgqr", form_q, "212", 2, 0, true},
    {"ormqr", apply_q, "2122", 3, 2, true},
    {"syevd", symmetric_eigenvalues, "2210", 1, 0, true},
    {"gesdd", svd_by_division, "221220", 1, 0, true},
    {"gesvd", svd_by_qr, "221220", 1, 0, true},
};
