#include "lapack/library.h"

#include <stdio.h>
#include <string.h>

/* How builds spell their symbols: SciPy's wheel, Apple's newer Accelerate, plain Fortran, NumPy's
 * wheel, and two ways to mark 64-bit integers. A name does not tell their width: Debian's 64-bit
 * builds have the plain ones. */
static const struct spelling {
  const char *prefix, *suffix;
} spellings[] = {{"scipy_", "_"},    {"", "$NEWLAPACK"}, {"", "_"},
                 {"scipy_", "_64_"}, {"", "_64_"},       {"", "64_"}};

/* Set once, under the lock, and `library` last. */
static void *_Atomic library;
static const struct spelling *spelling;
static bool is_wide;
static char opened_path[CX_PATH_SIZE];

static cx_function find(void *candidate, const struct spelling *style, const char *name) {
  char symbol[64];
  snprintf(symbol, sizeof symbol, "%s%s%s", style->prefix, name, style->suffix);
  return cx_library_function(candidate, symbol);
}

/* The bits of the integers that a library's BLAS and its LAPACK take, or 0 where it has none. */
typedef struct {
  int blas, lapack;
} widths;

/* Asks each for a copy whose length is 1 in 32 bits and negative in 64. Neither routine checks its
 * arguments, so one number is copied or none is, and nothing is printed. */
static widths measure(void *candidate, const struct spelling *style) {
  const int64_t length = -(INT64_C(1) << 32) + 1, one = 1;
  const double source = 1;
  double copies[2] = {0, 0};
  cx_function vector = find(candidate, style, "dcopy"), matrix = find(candidate, style, "dlacpy");
  if (vector) CX_FORTRAN(vector, &length, &source, &one, &copies[0], &one);
  if (matrix) CX_FORTRAN(matrix, "A", &length, &one, &source, &one, &copies[1], &one);
  return (widths){!vector ? 0 : copies[0] ? 32 : 64, !matrix ? 0 : copies[1] ? 32 : 64};
}

/* Finds a library's spelling and the width of its integers, or refuses it. */
static cyxla_status examine(void *candidate, const char *path, const struct spelling **out,
                            int *bits) {
  const struct spelling *style = spellings, *end = spellings + CX_COUNT(spellings);
  while (style < end && !(find(candidate, style, "dgemm") && find(candidate, style, "dpotrf")))
    style++;
  widths own = style < end ? measure(candidate, style) : (widths){0, 0};
  if (!own.blas || !own.lapack)
    return cx_fail(CYXLA_NOT_FOUND,
                   "%s lacks dgemm, dpotrf, dcopy or dlacpy. Name a library with BLAS and LAPACK.",
                   path);
  /* The loader binds its routines' calls of each other to the program's own BLAS, if it has one. */
  widths global = measure(CX_WHOLE_PROGRAM, style);
  if (((own.blas | global.blas | global.lapack) & ~own.lapack) != 0)
    return cx_fail(CYXLA_NOT_FOUND,
                   "%s has %d-bit integers, and would call a BLAS or LAPACK in this process that "
                   "has %d-bit ones under the same names. Name a library of that width.",
                   path, own.lapack, own.lapack == 32 ? 64 : 32);
  *out = style;
  *bits = own.lapack;
  return CYXLA_OK;
}

static cyxla_status adopt(const char *path) {
  void *candidate = cx_library_open(path);
  if (!candidate)
    return cx_fail(CYXLA_NOT_FOUND, "Cannot open %s as LAPACK: %s.", path, cyxla_last_error());
  if (!library) {
    const struct spelling *style = NULL;
    int bits = 0;
    CX_TRY(examine(candidate, path, &style, &bits));
    cx_blas_guard_forks();
    cx_lock();
    if (!library) {
      spelling = style;
      is_wide = bits == 64;
      snprintf(opened_path, sizeof opened_path, "%s", path);
      library = candidate;
    }
    cx_unlock();
  }
  if (candidate == library) return CYXLA_OK;
  return cx_fail(CYXLA_INVALID_ARGUMENT,
                 "%s is already in use as LAPACK. Name %s before loading any program.", opened_path,
                 path);
}

static cyxla_status search(void) {
  if (library) return CYXLA_OK;
  char path[CX_PATH_SIZE];
  if (cx_environment("CYXLA_LAPACK", path) && adopt(path) != CYXLA_OK)
    return cx_fail(CYXLA_NOT_FOUND, "%s Correct or unset CYXLA_LAPACK.", cyxla_last_error());
  cx_message earlier;
  cx_message_save(&earlier);
  for (const char *const *pattern = cx_lapack_beside; !library && *pattern; pattern++)
    if (cx_find_beside(*pattern, path)) adopt(path);
  for (const char *const *name = cx_lapack_on_system; !library && *name; name++) adopt(*name);
  cx_message_restore(&earlier);
  if (library) return CYXLA_OK;
  return cx_fail(CYXLA_NOT_FOUND,
                 "No LAPACK was found. Install SciPy beside cyxla or the system's OpenBLAS, or "
                 "set CYXLA_LAPACK to a library's path.");
}

cyxla_status cyxla_lapack_open(const char *path) { return path ? adopt(path) : search(); }

const char *cyxla_lapack_path(void) { return library ? opened_path : NULL; }

cx_function cx_lapack_routine(const char *name) { return find(library, spelling, name); }

bool cx_lapack_is_wide(void) { return is_wide; }

void cx_fortran(cx_function routine, const void *const *arguments, size_t count) {
  typedef const void *p;
  p a[18], *next = a;
  for (size_t index = 0; index < count; index++)
    if (arguments[index] != CX_OMITTED) *next++ = arguments[index];
  while (next < a + CX_COUNT(a)) *next++ = (p)1;
  ((void (*)(p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p, p))routine)(
      a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14],
      a[15], a[16], a[17]);
}
