#include "tangents.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "failure.h"

enum { HISTORY = 32, BISECTIONS = 48, MOST_MISSES = 5000 };

/* An LP solver cannot use a cut whose coefficients differ by much more. */
static const double STEEPEST = 1e6;

static _Thread_local cx_failure failure;

const char *cx_tangents_failure(void) { return cx_failure_text(&failure); }

void cx_tangents_forget_failure(void) { failure.claimed = failure.written = false; }

cx_tangents *cx_tangents_create(const cx_convex *function) {
  size_t bytes = cyxla_input(function->executable, 0)->bytes, size = bytes / sizeof(double);
  size_t doubles = 4 * size + HISTORY * (2 * size + 1);
  cx_tangents *self =
      calloc(1, sizeof *self + doubles * sizeof(double) + strlen(function->name) + 1);
  if (!self || cyxla_context_create(function->executable, &self->context) != CYXLA_OK) {
    free(self);
    return NULL;
  }
  self->size = size;
  self->point = (double *)(self + 1);
  self->lower = self->point + 2 * size;
  self->upper = self->lower + size;
  self->history = self->upper + size;
  for (size_t index = 0; index < size; index++)
    self->lower[index] = -INFINITY, self->upper[index] = INFINITY;
  self->x = cyxla_context_input(self->context, 0);
  self->result = cyxla_context_output(self->context, 0);
  self->function = *function;
  self->function.anchor = memcpy(self->point + size, function->anchor, bytes);
  self->function.name = strcpy((char *)(self->point + doubles), function->name);
  self->function.constants = memcpy(cyxla_context_input(self->context, 1), function->constants,
                                    cyxla_input(function->executable, 1)->bytes);
  return self;
}

cx_tangents *cx_tangents_copy(const cx_tangents *source) {
  cx_tangents *self = cx_tangents_create(&source->function);
  if (self) memcpy(self->lower, source->lower, 2 * self->size * sizeof(double));
  return self;
}

void cx_tangents_destroy(cx_tangents *self) {
  if (self) cyxla_context_destroy(self->context);
  free(self);
}

static bool run(cx_tangents *self) {
  const void *inputs[] = {self->x, self->function.constants};
  self->has_result = !cx_tangents_failure() &&
                     cyxla_execute(self->context, inputs, (void *[]){self->result}) == CYXLA_OK;
  if (!self->has_result)
    cx_failure_record(&failure, "%s failed: %s", self->function.name, cyxla_last_error());
  return self->has_result;
}

bool cx_tangents_evaluate(cx_tangents *self) {
  size_t bytes = self->size * sizeof(double);
  for (size_t index = 0; index < self->size; index++) {
    if (self->point[index] <= self->lower[index]) self->point[index] = self->lower[index];
    if (self->point[index] >= self->upper[index]) self->point[index] = self->upper[index];
  }
  if (self->has_result && memcmp(self->x, self->point, bytes) == 0) return true;
  memcpy(self->x, self->point, bytes);
  return run(self);
}

/* Runs the program a share of the way from `point` to the anchor. */
static bool run_towards_anchor(cx_tangents *self, double share) {
  for (size_t index = 0; index < self->size; index++)
    self->x[index] = (1 - share) * self->point[index] + share * self->function.anchor[index];
  return run(self);
}

/* The largest slope of the result; infinite unless all of the result is finite. */
static double steepness(const cx_tangents *self) {
  double most = 0;
  for (size_t index = 0; index <= self->size; index++) {
    if (!isfinite(self->result[index])) return INFINITY;
    if (index) most = fmax(most, fabs(self->result[index]));
  }
  return most;
}

/* The height at `y` of the tangent at `x`, and the size of the terms that were summed for it. */
static double height(size_t size, const double *x, const double *result, const double *y,
                     double *scale) {
  double sum = result[0];
  *scale = fabs(sum);
  for (size_t index = 0; index < size; index++) {
    sum += result[1 + index] * (y[index] - x[index]);
    *scale += fabs(result[1 + index]) * (fabs(y[index]) + fabs(x[index]));
  }
  return sum;
}

/* How far the tangent at one point lies above the value at another, if beyond all rounding. */
static double excess(size_t size, const double *tangent, const double *other) {
  double scale, above = height(size, tangent, tangent + size, other, &scale) - other[size];
  return above > 1e-5 + 1e-7 * (scale + fabs(other[size])) ? above : 0;
}

static bool remember(cx_tangents *self) {
  size_t size = self->size, width = 2 * size + 1;
  double *newest = self->history + self->tangent_count++ % HISTORY * width;
  memcpy(newest, self->x, size * sizeof(double));
  memcpy(newest + size, self->result, (size + 1) * sizeof(double));
  for (size_t row = 0; row < self->tangent_count && row < HISTORY; row++) {
    const double *older = self->history + row * width;
    double above = fmax(excess(size, newest, older), excess(size, older, newest));
    if (above > 0) {
      cx_failure_record(&failure,
                        "%s does not have its declared curvature: during the solve, one of its "
                        "tangents was %g on the wrong side of it. Narrow the bounds to where the "
                        "declaration holds, or write it with the solver's own expressions.",
                        self->function.name, above);
      return false;
    }
  }
  return true;
}

/* Leaves the result at the point nearest to `point` whose slopes are within the limit. */
static bool approach(cx_tangents *self, double limit) {
  double bad = 0, good = 1;
  for (int step = 0; step < BISECTIONS; step++) {
    double middle = (bad + good) / 2;
    if (!run_towards_anchor(self, middle)) return false;
    *(steepness(self) <= limit ? &good : &bad) = middle;
  }
  return run_towards_anchor(self, good);
}

static bool count_miss(cx_tangents *self) {
  self->missed = true;
  if (++self->misses < MOST_MISSES) return true;
  cx_failure_record(&failure,
                    "%s is not finite at the points that the model leaves it, and its tangents "
                    "cannot prove that there are no others. The model may be infeasible. State the "
                    "function's domain with bounds or constraints.",
                    self->function.name);
  return false;
}

static bool settle(cx_tangents *self, double target) {
  if (!cx_tangents_evaluate(self)) return false;
  double at_point = steepness(self), scale;
  bool outside = !isfinite(self->result[0]);
  if (!outside) self->misses = 0;
  self->missed = false;
  if (at_point <= STEEPEST) return true;
  if (!run_towards_anchor(self, 1)) return false;
  double limit = fmax(STEEPEST, steepness(self));
  if (at_point > limit) {
    if (!approach(self, limit)) return false;
    double reached = height(self->size, self->x, self->result, self->point, &scale);
    if (outside) return reached > target + 1e-6 + 1e-8 * scale || count_miss(self);
    if (isinf(at_point) || reached > target + 1e-3 * scale) return true;
  }
  return cx_tangents_evaluate(self);
}

bool cx_tangents_find(cx_tangents *self, double target, double *slopes, double *constant) {
  if (!settle(self, target) || !remember(self)) return false;
  *constant = self->result[0];
  for (size_t index = 0; index < self->size; index++) {
    slopes[index] = self->result[1 + index];
    *constant -= slopes[index] * self->x[index];
  }
  return true;
}
