/* Gives fatrop a nonlinear program, whose callbacks are those that Ipopt takes.
 *
 * Tables say where each stage's variables, constraints and derivatives lie in that program. The
 * first state is no variable of fatrop's. This text is also part of an exported solver. */
#ifndef CX_FATROP_H
#define CX_FATROP_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  int (*objective)(int n, double *x, int is_new, double *out, void *data);
  int (*constraints)(int n, double *x, int is_new, int m, double *out, void *data);
  int (*gradient)(int n, double *x, int is_new, double *out, void *data);
  int (*jacobian)(int n, double *x, int is_new, int m, int count, int *rows, int *columns,
                  double *out, void *data);
  int (*hessian)(int n, double *x, int is_new, double factor, int m, double *multipliers,
                 int are_new, int count, int *rows, int *columns, double *out, void *data);
  int (*goes_on)(void *data); /* may be NULL */
} cx_callbacks;

/* Of a stage: its sizes, and where its part of each table starts. The rows are those of the
 * dynamics, the equations and the inequalities. Each has a block, and the Hessian has the fourth.
 */
typedef struct {
  int controls, states, first_place, rows[4], entries[5];
} cx_stage;

typedef struct {
  int n, m, jacobian_count, hessian_count, largest_block, stage_count;
  const cx_stage *stages;
  const int *places;  /* of fatrop's variables among the program's */
  const int *rows;    /* of its constraints among the program's, which the variables follow */
  const int *entries; /* pairs: a place in a block, and an entry of the matrix or -1 for a one */
  const double *lower, *upper; /* of the constraints, and then of the variables */
} cx_tables;

/* fatrop 1's C interface. */
typedef void (*cx_function)(void);
typedef struct {
  cx_function callbacks[26];
  void *data;
} cx_fatrop_interface;
typedef struct {
  const int *variables, *equations, *unused, *dynamics, *inequalities; /* the stages' offsets */
} cx_fatrop_offsets;
typedef struct {
  double times[9];
  int counts[5], iterations, status;
} cx_fatrop_statistics;
typedef struct {
  double *memory, *values;
} cx_blasfeo_vector;
typedef struct {
  void *(*create)(cx_fatrop_interface *, void (*write)(const char *, int), void (*flush)(void));
  void (*destroy)(void *solver);
  int (*solve)(void *solver);
  int (*set_option_double)(void *solver, const char *name, double value);
  int (*set_option_int)(void *solver, const char *name, int value);
  int (*set_option_bool)(void *solver, const char *name, int value);
  const cx_blasfeo_vector *(*get_primal)(void *solver);
  const cx_fatrop_statistics *(*get_stats)(void *solver);
  void (*pack)(int m, int n, double *block, int height, void *matrix, int row, int column);
} cx_fatrop_library;

enum { CX_DYNAMICS, CX_EQUATIONS, CX_INEQUALITIES, CX_HESSIAN };
enum { CX_FATROP_THREW = -1, CX_FATROP_HALTED = -2 };

/* One thread at a time. It borrows the library, the callbacks and the tables. */
typedef struct {
  const cx_fatrop_library *library;
  const cx_callbacks *callbacks;
  const cx_tables *tables;
  cx_fatrop_interface interface;
  void *solver, *data;
  double *values, *x, *multipliers, *slopes, *curvatures, *block, *scales;
  const double *guess;
  int is_halted;
} cx_fatrop;

static const cx_stage *cx_stage_of(void *self, int k) {
  return &((cx_fatrop *)self)->tables->stages[k];
}

static int cx_count(void *self, int k, int kind) {
  return cx_stage_of(self, k)->rows[kind + 1] - cx_stage_of(self, k)->rows[kind];
}

static int cx_states(int k, void *self) { return cx_stage_of(self, k)->states; }
static int cx_controls(int k, void *self) { return cx_stage_of(self, k)->controls; }
static int cx_equations(int k, void *self) { return cx_count(self, k, CX_EQUATIONS); }
static int cx_inequalities(int k, void *self) { return cx_count(self, k, CX_INEQUALITIES); }
static int cx_horizon(void *self) { return ((cx_fatrop *)self)->tables->stage_count; }

static int cx_free_count(const cx_tables *tables) {
  const cx_stage *last = &tables->stages[tables->stage_count - 1];
  return last->first_place + last->states;
}

static int cx_bounds(double *lower, double *upper, int k, void *self) {
  const cx_tables *tables = ((cx_fatrop *)self)->tables;
  const int *rows = tables->rows + tables->stages[k].rows[CX_INEQUALITIES];
  for (int at = 0; at < cx_inequalities(k, self); at++) {
    double scale = ((cx_fatrop *)self)->scales[rows[at]];
    lower[at] = scale * tables->lower[rows[at]], upper[at] = scale * tables->upper[rows[at]];
  }
  return 0;
}

static int cx_guess(const cx_fatrop *self, double *out, int first, int count) {
  for (int at = 0; at < count; at++) out[at] = self->guess[self->tables->places[first + at]];
  return 0;
}

static int cx_first_controls(double *out, int k, void *self) {
  const cx_stage *stage = cx_stage_of(self, k);
  return cx_guess(self, out, stage->first_place, stage->controls);
}

static int cx_first_states(double *out, int k, void *self) {
  const cx_stage *stage = cx_stage_of(self, k);
  return cx_guess(self, out, stage->first_place + stage->controls, stage->states);
}

static double *cx_take(cx_fatrop *self, const double *primal) {
  for (int at = 0, count = cx_free_count(self->tables); at < count; at++)
    self->x[self->tables->places[at]] = primal[at];
  return self->x;
}

/* fatrop cannot be told to stop, and may loop for ever on a NaN. So it gets zeros, and a limit. */
static void cx_halt(cx_fatrop *self, double *out, int count) {
  memset(out, 0, (size_t)count * sizeof(double));
  self->is_halted = 1;
  self->library->set_option_int(self->solver, "max_iter", 0);
}

#define CX_UNUSED const double *stage_params, const double *params
#define CX_IGNORE (void)stage_params, (void)params, (void)offsets

static int cx_objective(double factor, const double *primal, CX_UNUSED, double *out,
                        const cx_fatrop_offsets *offsets, void *data) {
  cx_fatrop *self = data;
  CX_IGNORE;
  *out = 0;
  if (self->is_halted) return 1;
  if (!self->callbacks->objective(self->tables->n, cx_take(self, primal), 1, out, self->data))
    *out = INFINITY;
  *out *= factor;
  return 1;
}

static int cx_gradient(double factor, const double *primal, CX_UNUSED, double *out,
                       const cx_fatrop_offsets *offsets, void *data) {
  cx_fatrop *self = data;
  int n = self->tables->n;
  CX_IGNORE;
  if (self->is_halted || (self->callbacks->goes_on && !self->callbacks->goes_on(self->data)) ||
      !self->callbacks->gradient(n, cx_take(self, primal), 1, self->block, self->data))
    cx_halt(self, self->block, n);
  for (int at = 0, count = cx_free_count(self->tables); at < count; at++)
    out[at] = factor * self->block[self->tables->places[at]];
  return 1;
}

static int cx_offset(const cx_fatrop_offsets *offsets, int k, int kind) {
  if (kind == CX_DYNAMICS) return offsets->dynamics[k];
  return kind == CX_EQUATIONS ? offsets->equations[k] : offsets->inequalities[k];
}

static int cx_constraints(const double *primal, CX_UNUSED, double *out,
                          const cx_fatrop_offsets *offsets, void *data) {
  cx_fatrop *self = data;
  const cx_tables *tables = self->tables;
  CX_IGNORE;
  int is_finite =
      self->is_halted || self->callbacks->constraints(tables->n, cx_take(self, primal), 1,
                                                      tables->m, self->values, self->data);
  for (int k = 0; k < tables->stage_count; k++)
    for (int kind = CX_DYNAMICS; kind < CX_HESSIAN; kind++)
      for (int at = 0; at < cx_count(self, k, kind); at++) {
        int row = tables->rows[tables->stages[k].rows[kind] + at];
        double value = self->values[row] - (kind == CX_EQUATIONS ? tables->lower[row] : 0);
        value *= self->scales[row];
        /* So large a violation makes it shorten the step. */
        out[cx_offset(offsets, k, kind) + at] = self->is_halted ? 0 : is_finite ? value : 1e30;
      }
  return 1;
}

/* With 0, this and the next make fatrop ask for each stage's blocks. */
static int cx_jacobian(const double *primal, CX_UNUSED, void *dynamics, void *equations,
                       void *inequalities, const cx_fatrop_offsets *offsets, void *data) {
  cx_fatrop *self = data;
  const cx_tables *tables = self->tables;
  CX_IGNORE, (void)dynamics, (void)equations, (void)inequalities;
  if (!self->is_halted &&
      !self->callbacks->jacobian(tables->n, cx_take(self, primal), 1, tables->m,
                                 tables->jacobian_count, NULL, NULL, self->slopes, self->data))
    cx_halt(self, self->slopes, tables->jacobian_count);
  return 0;
}

static int cx_hessian(double factor, const double *primal, const double *duals, CX_UNUSED,
                      void *blocks, const cx_fatrop_offsets *offsets, void *data) {
  cx_fatrop *self = data;
  const cx_tables *tables = self->tables;
  CX_IGNORE, (void)blocks;
  for (int k = 0; k < tables->stage_count; k++)
    for (int kind = CX_DYNAMICS; kind < CX_HESSIAN; kind++)
      for (int at = 0; at < cx_count(self, k, kind); at++) {
        int row = tables->rows[tables->stages[k].rows[kind] + at];
        self->multipliers[row] = self->scales[row] * duals[cx_offset(offsets, k, kind) + at];
      }
  if (self->is_halted ||
      !self->callbacks->hessian(tables->n, cx_take(self, primal), 1, factor, tables->m,
                                self->multipliers, 1, tables->hessian_count, NULL, NULL,
                                self->curvatures, self->data))
    cx_halt(self, self->curvatures, tables->hessian_count);
  return 0;
}

/* A block has a row for each of the stage's controls and states. */
static int cx_block(cx_fatrop *self, void *matrix, int k, int kind) {
  const cx_stage *stage = cx_stage_of(self, k);
  const double *values = kind == CX_HESSIAN ? self->curvatures : self->slopes;
  const int *entries = self->tables->entries;
  int height = stage->controls + stage->states;
  int width = kind == CX_HESSIAN ? height : cx_count(self, k, kind);
  memset(self->block, 0, (size_t)(height * width) * sizeof(double));
  for (int at = 2 * stage->entries[kind]; at < 2 * stage->entries[kind + 1]; at += 2)
    self->block[entries[at]] = entries[at + 1] < 0 ? 1 : values[entries[at + 1]];
  for (int column = 0; kind == CX_INEQUALITIES && column < width; column++)
    for (int at = column * height; at < (column + 1) * height; at++)
      self->block[at] *= self->scales[self->tables->rows[stage->rows[kind] + column]];
  if (width) self->library->pack(height, width, self->block, height, matrix, 0, 0);
  return 0;
}

typedef const double *cx_in;

static int cx_dynamics_block(cx_in a, cx_in b, cx_in c, cx_in d, cx_in e, void *out, int k,
                             void *self) {
  return (void)a, (void)b, (void)c, (void)d, (void)e, cx_block(self, out, k, CX_DYNAMICS);
}

static int cx_equations_block(cx_in a, cx_in b, cx_in c, cx_in d, void *out, int k, void *self) {
  return (void)a, (void)b, (void)c, (void)d, cx_block(self, out, k, CX_EQUATIONS);
}

static int cx_inequalities_block(cx_in a, cx_in b, cx_in c, cx_in d, void *out, int k, void *self) {
  return (void)a, (void)b, (void)c, (void)d, cx_block(self, out, k, CX_INEQUALITIES);
}

static int cx_hessian_block(cx_in a, cx_in b, cx_in c, cx_in d, cx_in e, cx_in f, cx_in g, cx_in h,
                            void *out, int k, void *self) {
  (void)a, (void)b, (void)c, (void)d, (void)e, (void)f, (void)g, (void)h;
  return cx_block(self, out, k, CX_HESSIAN);
}

static void cx_drop(const char *text, int length) { (void)text, (void)length; }
static void cx_print(const char *text, int length) { fwrite(text, 1, (size_t)length, stdout); }
static void cx_flush(void) { fflush(stdout); }

/* Whether there was memory. fatrop has one stream for the process, so start one at a time. */
static inline int cx_fatrop_start(cx_fatrop *self, int prints) {
  static int has_printed = -1;
  const cx_tables *t = self->tables;
  const cx_function callbacks[26] = {
      [0] = (cx_function)cx_states,
      [1] = (cx_function)cx_controls,
      [2] = (cx_function)cx_equations,
      [7] = (cx_function)cx_inequalities,
      [8] = (cx_function)cx_horizon,
      [9] = (cx_function)cx_dynamics_block,
      [10] = (cx_function)cx_hessian_block,
      [11] = (cx_function)cx_equations_block,
      [12] = (cx_function)cx_inequalities_block,
      [18] = (cx_function)cx_bounds,
      [19] = (cx_function)cx_first_states,
      [20] = (cx_function)cx_first_controls,
      [21] = (cx_function)cx_hessian,
      [22] = (cx_function)cx_jacobian,
      [23] = (cx_function)cx_constraints,
      [24] = (cx_function)cx_gradient,
      [25] = (cx_function)cx_objective,
  };
  size_t n = (size_t)t->n, m = (size_t)t->m, block = (size_t)t->largest_block;
  self->values = calloc(4 * (n + m) + (size_t)t->jacobian_count + (size_t)t->hessian_count + block,
                        sizeof(double));
  if (!self->values) return 0;
  self->x = self->values + m, self->multipliers = self->x + n;
  self->scales = self->multipliers + m + n;
  self->slopes = self->scales + m + n, self->curvatures = self->slopes + t->jacobian_count;
  self->block = self->curvatures + t->hessian_count;
  memcpy(self->interface.callbacks, callbacks, sizeof callbacks);
  self->interface.data = self;
  void (*write)(const char *, int) = prints ? cx_print : has_printed < 0 ? cx_drop : NULL;
  has_printed = prints;
  self->solver = self->library->create(&self->interface, write, prints ? cx_flush : NULL);
  return 1;
}

/* Also accepts a zeroed one. */
static inline void cx_fatrop_end(cx_fatrop *self) {
  if (self->solver) self->library->destroy(self->solver);
  free(self->values);
}

/* Replaces the guess in `x` by the last iterate, within its bounds, and returns fatrop's status.
 * Set max_iter before each call, since halting changes it.
 *
 * `duals` gets a multiplier for each constraint and variable, and has guesses if `is_warm`. fatrop
 * starts every bound's multiplier at 1, so each inequality is scaled until that is the guess. */
static inline int cx_fatrop_solve(cx_fatrop *self, double *x, double *duals, int is_warm,
                                  void *data, int *iterations) {
  const cx_tables *t = self->tables;
  double fun;
  self->guess = x, self->data = data, self->is_halted = *iterations = 0;
  memcpy(self->x, x, (size_t)t->n * sizeof(double));
  for (int row = 0; row < t->m + t->n; row++) {
    int is_scaled = is_warm && t->lower[row] != t->upper[row];
    self->scales[row] = is_scaled ? fmin(fmax(fabs(duals[row]), 1e-2), 1e3) : 1;
  }
  if (!self->callbacks->objective(t->n, self->x, 1, &fun, data) ||
      !self->callbacks->constraints(t->n, self->x, 1, t->m, self->values, data))
    return CX_FATROP_HALTED;
  if (self->library->solve(self->solver) < 0)
    return self->is_halted ? CX_FATROP_HALTED : CX_FATROP_THREW;
  const double *primal = self->library->get_primal(self->solver)->values;
  for (int at = 0, count = cx_free_count(t); at < count; at++) {
    double value = primal[at], low = t->lower[t->m + t->places[at]];
    double high = t->upper[t->m + t->places[at]];
    x[t->places[at]] = value < low ? low : value > high ? high : value;
  }
  memcpy(duals, self->multipliers, (size_t)(t->m + t->n) * sizeof(double));
  const cx_fatrop_statistics *statistics = self->library->get_stats(self->solver);
  *iterations = statistics->iterations;
  return self->is_halted ? CX_FATROP_HALTED : statistics->status;
}

#endif
