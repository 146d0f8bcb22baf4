/* first_call FILE loads a file and calls it once; first_call PLUGIN.so opens a plugin. Either way
 * it prints the seconds that took, and the process's peak resident kilobytes. */
#include <cyxla.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

int main(int argc, char **argv) {
  static double x[1000], y[1000];
  struct timespec start, end;
  cyxla_client *client;
  cyxla_executable *executable;
  if (argc != 2) return 1;
  clock_gettime(CLOCK_MONOTONIC, &start);
  if (strstr(argv[1], ".so") ? cyxla_client_open(argv[1], NULL, &client)
                             : cyxla_load(argv[1], NULL, &executable) ||
                                   cyxla_call(executable, (const void *[]){x}, (void *[]){y}))
    return puts(cyxla_last_error());
  clock_gettime(CLOCK_MONOTONIC, &end);
  char line[256];
  long kilobytes = 0;
  for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
    sscanf(line, "VmHWM: %ld", &kilobytes);
  printf("%g %ld\n", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) * 1e-9, kilobytes);
  return 0;
}
