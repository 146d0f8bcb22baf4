/* Finds a plugin for a C program that names none. Python has a fuller search of its own. */
#include "pjrt/client.h"

/* From a wheel's cyxla/lib; then from a conda prefix's lib. TPUs are left out, since libtpu
 * contacts the network as it starts. */
static const struct {
  const char *platform, *pattern;
} places[] = {
    {"cpu", "../../xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"},
    {"cuda", "../../jax_plugins/xla_cuda*/xla_cuda_plugin.so"},
    {"rocm", "../../jax_plugins/xla_rocm*/xla_rocm_plugin.so"},
    {"cpu", "pjrt/xla_cpu_pjrt.so"},
    {"cpu", "python3*/site-packages/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"},
    {"cuda", "python3*/site-packages/jax_plugins/xla_cuda*/xla_cuda_plugin.so"},
    {"rocm", "python3*/site-packages/jax_plugins/xla_rocm*/xla_rocm_plugin.so"},
};

enum { MOST_CLIENTS = 16 };
static cyxla_client *_Atomic clients[MOST_CLIENTS];

static cyxla_status locate(const char *platform, char path[CX_PATH_SIZE]) {
  if (cx_environment("CYXLA_PJRT_PLUGIN", path)) return CYXLA_OK;
  for (size_t index = 0; index < CX_COUNT(places); index++)
    if (!strcmp(places[index].platform, platform) && cx_find_beside(places[index].pattern, path))
      return CYXLA_OK;
  return cx_fail(
      CYXLA_NOT_FOUND,
      "No PJRT plugin for %s is installed beside libcyxla. Install one (for the CPU on Linux, "
      "`pip install xla-cpu-pjrt`), or set CYXLA_PJRT_PLUGIN to its path.",
      platform);
}

cyxla_status cx_default_client(const char *platform, cyxla_client **out) {
  char path[CX_PATH_SIZE];
  CX_TRY(locate(platform ? platform : "cpu", path));
  cx_plugin *plugin;
  CX_TRY(cx_plugin_open(path, &plugin));
  for (size_t slot = 0; slot < MOST_CLIENTS; slot++) {
    if (!clients[slot]) {
      cyxla_client *opened, *none = NULL;
      CX_TRY(cyxla_client_open(path, NULL, &opened));
      if (!atomic_compare_exchange_strong(&clients[slot], &none, opened))
        cyxla_client_release(opened);
    }
    *out = clients[slot];
    if ((*out)->plugin == plugin) return CYXLA_OK;
  }
  return cx_fail(CYXLA_UNSUPPORTED,
                 "Over %d plugins were opened by default. Use cyxla_client_open.", MOST_CLIENTS);
}
