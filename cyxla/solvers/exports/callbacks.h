/* The problem's functions as Ipopt's callbacks. What comes before this text defines the counts,
 * the arrays and cx_call. */
#include <stdlib.h>

typedef struct {
  cx_inputs inputs;
  double x[CX_N], values[CX_M + 1];
  double lower[CX_M + CX_N], upper[CX_M + CX_N]; /* of the constraints, and then of the variables */
  double duals[CX_M + 2 * CX_N];
  int iterations;
} cx_model;

static int cx_is_fixed(const cx_model *model, int variable) {
  return model->lower[CX_M + variable] == model->upper[CX_M + variable];
}

/* Whether the result is finite. A derivative by a variable that its bounds fix need not be. */
static int cx_evaluate(void *data, int which, const double *x, double factor,
                       const double *multipliers, double *out, int count) {
  cx_model *model = data;
  if (cx_call(&model->inputs, which, x, factor, multipliers, out)) return 0;
  for (int at = 0; at < count; at++) {
    if (isfinite(out[at])) continue;
    if (which == CX_CALL_OBJECTIVE || which == CX_CALL_CONSTRAINTS) return 0;
    int first = which == CX_CALL_GRADIENT   ? at
                : which == CX_CALL_JACOBIAN ? CX_JACOBIAN_COLS[at]
                                            : CX_HESSIAN_COLS[at];
    int second = which == CX_CALL_HESSIAN ? CX_HESSIAN_ROWS[at] : first;
    if (!cx_is_fixed(model, first) && !cx_is_fixed(model, second)) return 0;
    out[at] = 0;
  }
  return 1;
}

static int cx_on_objective(int n, double *x, int is_new, double *out, void *data) {
  return (void)n, (void)is_new, cx_evaluate(data, CX_CALL_OBJECTIVE, x, 0, NULL, out, 1);
}

static int cx_on_gradient(int n, double *x, int is_new, double *out, void *data) {
  return (void)is_new, cx_evaluate(data, CX_CALL_GRADIENT, x, 0, NULL, out, n);
}

static int cx_on_constraints(int n, double *x, int is_new, int m, double *out, void *data) {
  return (void)n, (void)is_new, cx_evaluate(data, CX_CALL_CONSTRAINTS, x, 0, NULL, out, m);
}

static int cx_on_jacobian(int n, double *x, int is_new, int m, int count, int *rows, int *columns,
                          double *out, void *data) {
  (void)n, (void)is_new, (void)m;
  for (int at = 0; !out && at < count; at++)
    rows[at] = CX_JACOBIAN_ROWS[at], columns[at] = CX_JACOBIAN_COLS[at];
  return !out || cx_evaluate(data, CX_CALL_JACOBIAN, x, 0, NULL, out, count);
}

static int cx_on_hessian(int n, double *x, int is_new, double factor, int m, double *multipliers,
                         int are_new, int count, int *rows, int *columns, double *out, void *data) {
  (void)n, (void)is_new, (void)m, (void)are_new;
  for (int at = 0; !out && at < count; at++)
    rows[at] = CX_HESSIAN_ROWS[at], columns[at] = CX_HESSIAN_COLS[at];
  return !out || cx_evaluate(data, CX_CALL_HESSIAN, x, factor, multipliers, out, count);
}
