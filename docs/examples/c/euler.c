/* Integrates Robertson's kinetics to t = 0.1 by Euler's method, with the rates from a file:
 *
 *     cyxla compile robertson -o robertson.cyxla && ./euler robertson.cyxla */
#include <cyxla.h>
#include <stdio.h>

static int is_three_doubles(const cyxla_spec *spec) {
  return spec->dtype == CYXLA_FLOAT64 && spec->bytes == 3 * sizeof(double);
}

static cyxla_status integrate(cyxla_executable *model) {
  double y[3] = {1, 0, 0}, rate[3], step = 1e-7;
  const void *inputs[] = {y};
  void *outputs[] = {rate};
  cyxla_context *context;
  cyxla_status status = cyxla_context_create(model, &context);
  for (int count = 0; count < 1000000 && status == CYXLA_OK; count++)
    if ((status = cyxla_execute(context, inputs, outputs)) == CYXLA_OK)
      for (int at = 0; at < 3; at++) y[at] += step * rate[at];
  if (status == CYXLA_OK) printf("%.6f %.4e %.6f\n", y[0], y[1], y[2]);
  cyxla_context_destroy(context);
  return status;
}

int main(int argc, char **argv) {
  cyxla_executable *model;
  cyxla_status status = cyxla_load(argc > 1 ? argv[1] : "robertson.cyxla", NULL, &model);
  if (status != CYXLA_OK) {
    fprintf(stderr, "%s\n", cyxla_last_error());
  } else if (cyxla_input_count(model) != 1 || !is_three_doubles(cyxla_input(model, 0)) ||
             cyxla_output_count(model) != 1 || !is_three_doubles(cyxla_output(model, 0))) {
    fprintf(stderr, "The model must map three doubles to three doubles.\n");
    status = CYXLA_INVALID_ARGUMENT;
  } else if ((status = integrate(model)) != CYXLA_OK) {
    fprintf(stderr, "%s\n", cyxla_last_error());
  }
  cyxla_executable_release(model);
  return status != CYXLA_OK;
}
