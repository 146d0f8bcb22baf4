/* Swings a pendulum up with the controller that docs/ocp.md exports, and prints its angle. */
#include <math.h>
#include <stdio.h>

#include "mpc.h"

int main(void) {
  mpc_solver *solver = mpc_create();
  double state[MPC_STATE_SIZE] = {0, 0}, target = 3.141592653589793;
  double controls[MPC_HORIZON * MPC_CONTROL_SIZE];
  mpc_report report;
  if (!solver) return 1;
  for (int step = 0; step < 100; step++) {
    if (mpc_solve(solver, state, &target, NULL, controls, &report)) {
      fprintf(stderr, "step %d failed with the status %d\n", step, report.status);
      return 1;
    }
    state[1] += 0.1 * (controls[0] - sin(state[0])); /* in place of the real pendulum */
    state[0] += 0.1 * state[1];
  }
  printf("%.3f\n", state[0]);
  mpc_destroy(solver);
  return 0;
}
