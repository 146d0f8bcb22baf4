/* run_file FILE NUMBER... fills a file's float inputs with the numbers, and prints its outputs. */
#include <cyxla.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 64 };

static int fail(cyxla_status status) {
  fprintf(stderr, "%s\n", cyxla_last_error());
  return status;
}

int main(int argc, char **argv) {
  cyxla_executable *executable;
  cyxla_context *context;
  cyxla_status status = cyxla_load(argv[1], NULL, &executable);
  if (status || (status = cyxla_context_create(executable, &context))) return fail(status);
  void *inputs[MOST], *outputs[MOST];
  int next = 2;
  for (size_t index = 0; (inputs[index] = cyxla_context_input(context, index)); index++) {
    const cyxla_spec *spec = cyxla_input(executable, index);
    for (size_t at = 0; at < spec->bytes / cyxla_dtype_size(spec->dtype) && next < argc; at++)
      if (spec->dtype == CYXLA_FLOAT32)
        ((float *)inputs[index])[at] = strtof(argv[next++], NULL);
      else
        ((double *)inputs[index])[at] = strtod(argv[next++], NULL);
  }
  for (size_t index = 0; (outputs[index] = cyxla_context_output(context, index));) index++;
  if ((status = cyxla_execute(context, (const void **)inputs, outputs))) return fail(status);
  for (size_t index = 0; outputs[index]; index++) {
    const cyxla_spec *spec = cyxla_output(executable, index);
    for (size_t at = 0; at < spec->bytes / cyxla_dtype_size(spec->dtype); at++)
      printf("%.17g ", spec->dtype == CYXLA_FLOAT32 ? ((float *)outputs[index])[at]
                                                    : ((double *)outputs[index])[at]);
    printf("\n");
  }
  cyxla_context_destroy(context);
  cyxla_executable_release(executable);
  return 0;
}
