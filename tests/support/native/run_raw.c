/* run_raw FILE reads the bytes of a file's inputs from stdin, and writes its outputs' to stdout. */
#include <cyxla.h>
#include <stdio.h>
#include <stdlib.h>

static int fail(cyxla_status status) {
  fprintf(stderr, "%s\n", cyxla_last_error());
  return status;
}

int main(int argc, char **argv) {
  cyxla_executable *executable;
  cyxla_context *context;
  cyxla_status status = cyxla_load(argv[argc - 1], NULL, &executable);
  if (status || (status = cyxla_context_create(executable, &context))) return fail(status);
  size_t input_count = cyxla_input_count(executable), output_count = cyxla_output_count(executable);
  void **inputs = calloc(input_count + output_count + 1, sizeof *inputs);
  void **outputs = inputs + input_count;
  for (size_t index = 0; index < input_count; index++) {
    size_t bytes = cyxla_input(executable, index)->bytes;
    inputs[index] = cyxla_context_input(context, index);
    if (fread(inputs[index], 1, bytes, stdin) != bytes) return EXIT_FAILURE;
  }
  for (size_t index = 0; index < output_count; index++)
    outputs[index] = cyxla_context_output(context, index);
  if ((status = cyxla_execute(context, (const void **)inputs, outputs))) return fail(status);
  for (size_t index = 0; index < output_count; index++)
    fwrite(outputs[index], 1, cyxla_output(executable, index)->bytes, stdout);
  free(inputs);
  cyxla_context_destroy(context);
  cyxla_executable_release(executable);
  return 0;
}
