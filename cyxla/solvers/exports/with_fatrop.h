/* Solves by fatrop 1. */
void *fatrop_ocp_c_create(cx_fatrop_interface *, void (*)(const char *, int), void (*)(void));
void fatrop_ocp_c_destroy(void *);
int fatrop_ocp_c_solve(void *);
int fatrop_ocp_c_set_option_double(void *, const char *, double);
int fatrop_ocp_c_set_option_int(void *, const char *, int);
int fatrop_ocp_c_set_option_bool(void *, const char *, int);
const cx_blasfeo_vector *fatrop_ocp_c_get_primal(void *);
const cx_fatrop_statistics *fatrop_ocp_c_get_stats(void *);
void blasfeo_pack_dmat(int, int, double *, int, void *, int, int);

typedef cx_fatrop cx_backend;

static int cx_set_options(void *solver, int is_warm);

static int cx_backend_start(cx_backend *backend) {
  static const cx_fatrop_library library = {
      fatrop_ocp_c_create,         fatrop_ocp_c_destroy,
      fatrop_ocp_c_solve,          fatrop_ocp_c_set_option_double,
      fatrop_ocp_c_set_option_int, fatrop_ocp_c_set_option_bool,
      fatrop_ocp_c_get_primal,     fatrop_ocp_c_get_stats,
      blasfeo_pack_dmat,
  };
  static const cx_callbacks callbacks = {
      cx_on_objective, cx_on_constraints, cx_on_gradient, cx_on_jacobian, cx_on_hessian, NULL,
  };
  backend->library = &library, backend->callbacks = &callbacks, backend->tables = &cx_all_tables;
  return cx_fatrop_start(backend, CX_PRINTS);
}

static void cx_backend_end(cx_backend *backend) { cx_fatrop_end(backend); }
static int cx_is_success(int status) { return status == 0 || status == 2; }

static int cx_backend_solve(cx_backend *backend, cx_model *model, int is_warm) {
  cx_set_options(backend->solver, is_warm);
  return cx_fatrop_solve(backend, model->x, model->duals, is_warm, model, &model->iterations);
}
