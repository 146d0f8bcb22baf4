/* A controller's steps. The variables are the states and then the controls, stage by stage. */
enum { CX_STATES = (CX_HORIZON + 1) * CX_STATE_SIZE };

/* Moves rows one stage on, and returns their end. The last is repeated. */
static double *cx_shift_rows(double *rows, int count, int width) {
  memmove(rows, rows + width, (size_t)((count - 1) * width) * sizeof(double));
  return rows + count * width;
}

static double *cx_shift_variables(double *x) {
  return cx_shift_rows(cx_shift_rows(x, CX_HORIZON + 1, CX_STATE_SIZE), CX_HORIZON,
                       CX_CONTROL_SIZE);
}

static int cx_plan_from(CX_PUBLIC(solver) * solver, const double *state, int is_warm,
                        CX_PUBLIC(report) * report) {
  cx_model *model = &solver->model;
  for (int at = 0; at < CX_STATE_SIZE; at++)
    model->x[at] = model->lower[CX_M + at] = model->upper[CX_M + at] = state[at];
  return cx_solve(solver, is_warm, report);
}

void CX_PUBLIC(reset)(CX_PUBLIC(solver) * solver) { solver->has_plan = 0; }

static int cx_plan(CX_PUBLIC(solver) * solver, const double *state, double *states,
                   double *controls, CX_PUBLIC(report) * report) {
  cx_model *model = &solver->model;
  int failed = 1;
  if (solver->has_plan) {
    cx_shift_variables(model->x);
    cx_shift_rows(cx_shift_rows(model->duals, CX_HORIZON, CX_STATE_SIZE), CX_HORIZON, CX_PATH_SIZE);
    cx_shift_variables(cx_shift_variables(model->duals + CX_M));
    failed = cx_plan_from(solver, state, 1, report);
  }
  if (failed) {
    for (int at = 0; at < CX_N; at++)
      model->x[at] = at < CX_STATES ? state[at % CX_STATE_SIZE]
                                    : cx_first_control[(at - CX_STATES) % CX_CONTROL_SIZE];
    failed = cx_plan_from(solver, state, 0, report);
  }
  solver->has_plan = !failed;
  if (states) memcpy(states, model->x, CX_STATES * sizeof(double));
  if (controls) memcpy(controls, model->x + CX_STATES, (CX_N - CX_STATES) * sizeof(double));
  return failed;
}
