/* The solver that a program holds. */
struct CX_PUBLIC(solver) {
  cx_model model;
  cx_backend backend;
  int has_plan;
  char work[CX_WORK_BYTES + 1];
};

void CX_PUBLIC(destroy)(CX_PUBLIC(solver) * solver) {
  if (solver) cx_backend_end(&solver->backend);
  free(solver);
}

CX_PUBLIC(solver) * CX_PUBLIC(create)(void) {
  CX_PUBLIC(solver) *solver = calloc(1, sizeof *solver);
  if (!solver) return NULL;
  solver->model.inputs.work = solver->work;
  memcpy(solver->model.lower, cx_lower, sizeof cx_lower);
  memcpy(solver->model.upper, cx_upper, sizeof cx_upper);
  if (cx_backend_start(&solver->backend)) return solver;
  CX_PUBLIC(destroy)(solver);
  return NULL;
}

/* Solves from the model's x. It returns 0 only if the success holds at the point that is left. */
static int cx_solve(CX_PUBLIC(solver) * solver, int is_warm, CX_PUBLIC(report) * report) {
  cx_model *model = &solver->model;
  double fun = NAN, size = 1;
  model->iterations = 0;
  int status = cx_backend_solve(&solver->backend, model, is_warm);
  int holds = cx_on_objective(CX_N, model->x, 1, &fun, model) &&
              cx_on_constraints(CX_N, model->x, 1, CX_M, model->values, model);
  for (int at = 0; CX_IS_RELATIVE && at < CX_N; at++) size = fmax(size, fabs(model->x[at]));
  for (int at = 0; at < CX_M + CX_N; at++) {
    double value = at - CX_M < 0 ? model->values[at] : model->x[at - CX_M];
    double slack = CX_FEASIBLE * size + 1e-8 * fabs(value);
    holds &= model->lower[at] - slack <= value && value <= model->upper[at] + slack;
  }
  if (cx_is_success(status) && !holds) status = -1000;
  if (report) report->fun = fun, report->iterations = model->iterations, report->status = status;
  return !cx_is_success(status);
}
