/* Prints how often loading a file allocates, and how often 1,000 calls of it then do. The file's
 * function takes and returns one array of up to 64 doubles. */
#include <cyxla.h>
#include <stdio.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
static long count;

void *malloc(size_t size) { return count++, __libc_malloc(size); }
void *calloc(size_t items, size_t size) { return count++, __libc_calloc(items, size); }
void *realloc(void *old, size_t size) { return count++, __libc_realloc(old, size); }
void *aligned_alloc(size_t align, size_t size) { return count++, __libc_memalign(align, size); }
int posix_memalign(void **out, size_t align, size_t size) {
  return !(*out = aligned_alloc(align, size));
}

int main(int argc, char **argv) {
  cyxla_executable *executable;
  cyxla_context *context;
  static double x[80], y[80];
  if (argc != 2 || cyxla_load(argv[1], NULL, &executable) ||
      cyxla_context_create(executable, &context))
    return 1;
  long loading = count;
  for (int call = 0; call < 1000; call++)
    if (cyxla_execute(context, (const void *[]){x + call % 9}, (void *[]){y + call % 7})) return 1;
  long calling = count - loading;
  printf("%ld %ld\n", loading, calling);
  return 0;
}
