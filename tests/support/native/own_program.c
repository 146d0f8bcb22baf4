/* own_program PLUGIN opens a plugin, registers a handler, and compiles and runs its own StableHLO,
 * which also calls LAPACK. */
#include <cyxla.h>
#include <stdio.h>
#include <string.h>
#include <xla_abi/ffi.h>

static const char text[] =
    "func.func @main(%x: tensor<1x1xf64>) -> (tensor<1x1xf64>, tensor<i32>) {\n"
    "  %y = stablehlo.custom_call @triple(%x) {api_version = 4 : i32, backend_config = {}}\n"
    "      : (tensor<1x1xf64>) -> tensor<1x1xf64>\n"
    "  %z:2 = stablehlo.custom_call @lapack_dpotrf_ffi(%y) {api_version = 4 : i32,\n"
    "      backend_config = {uplo = 76 : ui8}} : (tensor<1x1xf64>) -> (tensor<1x1xf64>, "
    "tensor<i32>)\n"
    "  return %z#0, %z#1 : tensor<1x1xf64>, tensor<i32>\n"
    "}";

static xla_ffi_error *triple(xla_ffi_CallFrame *frame) {
  *(double *)frame->rets.rets[0]->data = 3 * *(const double *)frame->args.args[0]->data;
  return NULL;
}

int main(int argc, char **argv) {
  cyxla_setting one_device = {sizeof one_device, "cpu_device_count", CYXLA_INTEGER, .integer = 1};
  cyxla_client_options client_options = {sizeof client_options, &one_device, .setting_count = 1};
  cyxla_options options = {.struct_size = sizeof options};
  cyxla_spec input = {sizeof input, "x", CYXLA_FLOAT64, 2, (int64_t[]){1, 1}, 0};
  cyxla_executable *executable, *broken;
  double x = 12, y = 0;
  if (argc != 2 || cyxla_client_open(argv[1], &client_options, &options.client) ||
      cyxla_register_handler("triple", NULL, (void (*)(void))triple, 0) ||
      cyxla_compile(text, strlen(text), &input, 1, &options, &executable))
    return puts(cyxla_last_error());
  printf("%zu device\n", cyxla_client_describe(options.client)->device_count);
  printf("status %d\n", cyxla_compile(text, 50, &input, 1, &options, &broken));
  cyxla_client_release(options.client);
  if (cyxla_call(executable, (const void *[]){&x}, (void *[]){&y, NULL}))
    return puts(cyxla_last_error());
  printf("%g of rank %zu, and an %s\n", y, cyxla_output(executable, 0)->rank,
         cyxla_dtype_name(cyxla_output(executable, 1)->dtype));
  cyxla_executable_release(executable);
  return 0;
}
