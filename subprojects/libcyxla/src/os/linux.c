/* clang-format off */
#include "os/posix.h"
/* clang-format on */

#include <dlfcn.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From a wheel's cyxla/lib, then from a conda or other prefix's lib. */
const char *const cx_lapack_beside[] = {"../../scipy.libs/libscipy_openblas*.so",
                                        "../../numpy.libs/libscipy_openblas*.so",
                                        "libopenblas.so.0", "liblapack.so.3", NULL};
const char *const cx_lapack_on_system[] = {"libopenblas.so.0", "liblapack.so.3", NULL};

cyxla_status cx_map_code(size_t size, cx_mapping *out) { return cx_map(size, out); }

cyxla_status cx_seal_code(cx_mapping mapping) {
  if (mapping.size) __builtin___clear_cache(mapping.start, mapping.start + mapping.size);
  return cx_protect(mapping, PROT_READ | PROT_EXEC, "Cannot make code executable");
}

/* Asking libm, not the whole process, keeps out a program's own functions of the same name. */
static void *libm(void) {
  static void *_Atomic library;
  if (!library) library = dlopen("libm.so.6", RTLD_NOW | RTLD_LOCAL);
  return library;
}

cx_function cx_system_function(const char *name) { return cx_library_function(libm(), name); }

/* With subnormals flushed, glibc's newer logarithms give nonsense for one. The first versions,
 * which jaxlib is linked against, take it for zero. Only mathematics needs those. */
cx_function cx_system_import(const char *name, bool flush_subnormals) {
  void *library = libm(), *address = NULL;
#ifdef __GLIBC__
  if (flush_subnormals && strncmp(name, "mem", 3) &&
      !(address = dlvsym(library, name, "GLIBC_2.2.5"))) /* x86-64's; then aarch64's */
    address = dlvsym(library, name, "GLIBC_2.17");
#endif
  return address ? cx_as_function(address) : cx_library_function(library, name);
}

bool cx_environment(const char *name, char value[CX_PATH_SIZE]) {
  const char *found = secure_getenv(name);
  return found && snprintf(value, CX_PATH_SIZE, "%s", found) > 0;
}

void cx_sleep_while(atomic_uint *word, unsigned value) {
  syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

void cx_wake_all(atomic_uint *word) {
  syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

size_t cx_core_count(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) ? 1 : (size_t)CPU_COUNT(&cores);
}

#ifdef __aarch64__
/* LLVM's names, and their bits in the kernel's two words of capabilities. */
static const struct {
  char name[14];
  uint8_t word, bit;
} features[] = {
    {"fp-armv8", 0, 0}, {"neon", 0, 1},    {"aes", 0, 3},   {"crypto", 0, 3},
    {"sha2", 0, 6},     {"crc", 0, 7},     {"lse", 0, 8},   {"fullfp16", 0, 10},
    {"rdm", 0, 12},     {"jsconv", 0, 13}, {"rcpc", 0, 15}, {"complxnum", 0, 14},
    {"sha3", 0, 17},    {"sm4", 0, 19},    {"sve", 0, 22},  {"dotprod", 0, 20},
    {"fp16fml", 0, 23}, {"sve2", 1, 1},    {"i8mm", 1, 13}, {"bf16", 1, 14},
};

int cyxla_cpu_has(const char *feature) {
  for (size_t index = 0; feature && index < CX_COUNT(features); index++)
    if (strcmp(features[index].name, feature) == 0)
      return getauxval(features[index].word ? AT_HWCAP2 : AT_HWCAP) >> features[index].bit & 1;
  return -1;
}

uint64_t cyxla_cpu_model(void) {
  uint64_t model = 0;
  if (getauxval(AT_HWCAP) >> 11 & 1) /* the kernel answers for this register */
    __asm__ volatile("mrs %0, midr_el1" : "=r"(model));
  return model;
}
#endif
