/* Keeps elements of the state from falling below zero.
 *
 * Each has a floor a little below zero, where the integration restarts from zero. The others have
 * -inf. CVODE's own constraints give up on Robertson's problem, and on whatever runs empty. */
#ifndef CX_FLOORS_H
#define CX_FLOORS_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>

/* Sets the negative elements that have a floor to zero, and returns whether there was one. Accepts
 * NULL floors. */
static inline bool cx_clip(const double *floors, size_t size, double *state) {
  bool is_clipped = false;
  for (size_t k = 0; floors && k < size; k++) {
    if (state[k] < 0 && floors[k] > -INFINITY) {
      state[k] = 0;
      is_clipped = true;
    }
  }
  return is_clipped;
}

/* Drops the rates that would lower an element from zero, and those of its sensitivities. */
static inline void cx_hold(const double *floors, size_t size, size_t blocks, const double *state,
                           double direction, double *rates) {
  for (size_t k = 0; k < size; k++)
    if (state[k] <= 0 && direction * rates[k] < 0 && floors[k] > -INFINITY)
      for (size_t block = 0; block < blocks; block++) rates[block * size + k] = 0;
}

/* Continues the rates at the clipped state along the Jacobian there, whose indices are its rows and
 * then its columns. Were they flat below zero while Newton's matrix has a slope, a stiff element
 * would sink to its floor again and again. */
static inline void cx_continue(const double *floors, int size, const double *state, size_t count,
                               const int *indices, const double *slopes, double *rates) {
  for (size_t k = 0; k < count; k++) {
    int column = indices[count + k];
    if (column < size && state[column] < 0 && floors[column] > -INFINITY && isfinite(slopes[k]))
      rates[indices[k]] += slopes[k] * state[column];
  }
}

/* Of the element that is nearest to its floor. */
static inline double cx_height(const double *floors, size_t size, const double *state) {
  double least = DBL_MAX;
  for (size_t k = 0; k < size; k++)
    if (state[k] - floors[k] < least) least = state[k] - floors[k];
  return least;
}

#endif
