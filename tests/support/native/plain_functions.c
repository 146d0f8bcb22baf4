/* Functions for cx.c_function. */
#include <stddef.h>
#include <stdint.h>

double plain_cube(double x) { return x * x * x; }

double gamma(double x) { return x + 100; } /* libm has one too */

float plain_mixed(int a, float b, int64_t c, double d, unsigned e) {
  return (float)(a + 10 * b + 100 * c + 1000 * d + e);
}

int plain_moments(size_t n, const double *x, double *sums, double *reversed) {
  for (size_t k = 0; k < n; k++)
    sums[0] += x[k], sums[1] += x[k] * x[k], reversed[n - 1 - k] = x[k];
  return -(int)n;
}

double plain_many(double a, double b, double c, double d, double e, double f, double g, double h,
                  int i, int j, int k, int l, int m, int n, int o, int p, int q, int r, int s,
                  const double *t) {
  return a + b + c + d + e + f + g - h + i + j + k + l + m + n + 10 * o + 100 * p + q + r - s +
         t[1];
}
