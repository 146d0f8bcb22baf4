/* Microsoft's C library, behind functions of the convention that plans use. A float passes through
 * a double's register unchanged, so one shape serves for both. */
#include <string.h>
#include <xla_abi/kernel.h>

#include "os.h"

/* Each list has Linux's name, and Microsoft's. */
#define BOTH(X, ours, theirs) X(ours, theirs) X(ours##f, theirs##f)
#define SAME(X, name) BOTH(X, name, name)
/* clang-format off */
#define OF_FLOATS(X) \
  SAME(X, acos) SAME(X, acosh) SAME(X, asin) SAME(X, asinh) SAME(X, atan) SAME(X, atan2) \
  SAME(X, atanh) SAME(X, cbrt) SAME(X, ceil) SAME(X, copysign) SAME(X, cos) SAME(X, cosh) \
  SAME(X, erf) SAME(X, erfc) SAME(X, exp) SAME(X, exp2) SAME(X, expm1) SAME(X, floor) \
  SAME(X, fma) SAME(X, fmax) SAME(X, fmin) SAME(X, fmod) SAME(X, hypot) SAME(X, lgamma) \
  SAME(X, log) SAME(X, log10) SAME(X, log1p) SAME(X, log2) SAME(X, nearbyint) \
  SAME(X, nextafter) SAME(X, pow) SAME(X, remainder) SAME(X, rint) SAME(X, round) SAME(X, sin) \
  SAME(X, sinh) SAME(X, sqrt) SAME(X, tan) SAME(X, tanh) SAME(X, tgamma) SAME(X, trunc) \
  BOTH(X, roundeven, nearbyint)
/* clang-format on */
#define OF_FLOAT_AND_WORD(X) BOTH(X, ldexp, scalbn) SAME(X, modf) X(frexp, frexp)
#define OF_WORDS(X) X(memcpy, memcpy) X(memmove, memmove) X(memset, memset) X(memcmp, memcmp)

#define DEFINE(ours, result, parameters, arguments) \
  static _Atomic cx_function real_##ours; \
  static XLA_SYSV result call_##ours parameters { \
    return ((result(*) parameters)real_##ours)arguments; \
  }
#define DEFINE_OF_FLOATS(ours, theirs) \
  DEFINE(ours, double, (double a, double b, double c), (a, b, c))
#define DEFINE_OF_FLOAT_AND_WORD(ours, theirs) DEFINE(ours, double, (double a, size_t b), (a, b))
#define DEFINE_OF_WORDS(ours, theirs) \
  DEFINE(ours, size_t, (size_t a, size_t b, size_t c), (a, b, c))
OF_FLOATS(DEFINE_OF_FLOATS)
OF_FLOAT_AND_WORD(DEFINE_OF_FLOAT_AND_WORD)
OF_WORDS(DEFINE_OF_WORDS)

/* These it lacks. */
#define DEFINE_MISSING(type, f) \
  static XLA_SYSV void call_sincos##f(type angle, type *sine, type *cosine) { \
    *sine = ((type (*)(type))real_sin##f)(angle); \
    *cosine = ((type (*)(type))real_cos##f)(angle); \
  } \
  static XLA_SYSV type call_exp10##f(type power) { \
    return ((type (*)(type, type))real_pow##f)(10, power); \
  }
DEFINE_MISSING(double, )
DEFINE_MISSING(float, f)

#define ROW(ours, theirs) {#ours, #theirs, (cx_function)call_##ours, &real_##ours},
#define MISSING_ROW(ours, needed) {#ours, #needed, (cx_function)call_##ours, &real_##needed},
static const struct {
  const char *ours, *theirs;
  cx_function function;
  _Atomic cx_function *real;
} imports[] = {OF_FLOATS(ROW) OF_FLOAT_AND_WORD(ROW) OF_WORDS(ROW) BOTH(MISSING_ROW, sincos, sin)
                   BOTH(MISSING_ROW, sincos, cos) BOTH(MISSING_ROW, exp10, pow)};

cx_function cx_system_import(const char *name, bool flush_subnormals) {
  (void)flush_subnormals;
  cx_function found = NULL;
  for (size_t index = 0; index < CX_COUNT(imports); index++) {
    if (strcmp(imports[index].ours, name)) continue;
    cx_function real = cx_system_function(imports[index].theirs);
    if (!real) return NULL;
    *imports[index].real = real;
    found = imports[index].function;
  }
  return found;
}
