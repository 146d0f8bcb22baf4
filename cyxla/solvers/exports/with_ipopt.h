/* Solves by Ipopt's C interface, from 3.11 on. Its `Bool` is read as one byte. */
typedef void (*cx_function)(void);
void *CreateIpoptProblem(int, double *, double *, int, double *, double *, int, int, int,
                         cx_function, cx_function, cx_function, cx_function, cx_function);
void FreeIpoptProblem(void *);
int IpoptSolve(void *, double *, double *, double *, double *, double *, double *, void *);
char SetIntermediateCallback(void *, cx_function);
char AddIpoptIntOption(void *, const char *, int);
char AddIpoptNumOption(void *, const char *, double);
char AddIpoptStrOption(void *, const char *, const char *);

typedef char cx_backend;

static int cx_set_options(void *solver, int is_warm);

static int cx_on_iteration(int mode, int iteration, double a, double b, double c, double d,
                           double e, double f, double g, double h, int trials, void *data) {
  (void)mode, (void)a, (void)b, (void)c, (void)d, (void)e, (void)f, (void)g, (void)h, (void)trials;
  ((cx_model *)data)->iterations = iteration;
  return 1;
}

static int cx_backend_start(cx_backend *backend) { return (void)backend, 1; }
static void cx_backend_end(cx_backend *backend) { (void)backend; }
static int cx_is_success(int status) { return status == 0 || status == 1 || status == 6; }

static int cx_backend_solve(cx_backend *backend, cx_model *model, int is_warm) {
  double *duals = model->duals, fun;
  int status = -12; /* an invalid option */
  void *solver = CreateIpoptProblem(
      CX_N, model->lower + CX_M, model->upper + CX_M, CX_M, CX_M ? model->lower : NULL,
      CX_M ? model->upper : NULL, CX_JACOBIAN_COUNT, CX_HESSIAN_COUNT, 0,
      (cx_function)cx_on_objective, (cx_function)cx_on_constraints, (cx_function)cx_on_gradient,
      (cx_function)cx_on_jacobian, (cx_function)cx_on_hessian);
  (void)backend;
  if (!solver) return -11;
  if (SetIntermediateCallback(solver, (cx_function)cx_on_iteration) &&
      cx_set_options(solver, is_warm))
    status =
        IpoptSolve(solver, model->x, NULL, &fun, duals, duals + CX_M, duals + CX_M + CX_N, model);
  FreeIpoptProblem(solver);
  return status;
}
