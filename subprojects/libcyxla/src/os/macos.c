/* clang-format off */
#include "os/posix.h"
/* clang-format on */

#include <dlfcn.h>
#include <libkern/OSCacheControl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sysctl.h>
#include <unistd.h>

/* From a wheel's cyxla/lib, then from a conda or other prefix's lib. Newer wheels use Accelerate.
 */
const char *const cx_lapack_beside[] = {"../../scipy/.dylibs/libscipy_openblas*.dylib",
                                        "../../numpy/.dylibs/libscipy_openblas*.dylib",
                                        "libopenblas.0.dylib", "liblapack.3.dylib", NULL};
const char *const cx_lapack_on_system[] = {
    "/System/Library/Frameworks/Accelerate.framework/Accelerate", NULL};

/* A hardened process may run only pages of this kind. Each thread can write them all or run them
 * all, and never both. */
cyxla_status cx_map_code(size_t size, cx_mapping *out) {
  if (cx_map_with(size, PROT_EXEC, MAP_JIT, out) != CYXLA_OK)
    return cx_fail(CYXLA_UNSUPPORTED,
                   "%s A hardened program needs the entitlement com.apple.security.cs.allow-jit.",
                   cyxla_last_error());
  pthread_jit_write_protect_np(0);
  return CYXLA_OK;
}

cyxla_status cx_seal_code(cx_mapping mapping) {
  pthread_jit_write_protect_np(1);
  if (mapping.size) sys_icache_invalidate(mapping.start, mapping.size);
  return CYXLA_OK;
}

cx_function cx_system_function(const char *name) {
  static void *_Atomic library;
  if (!library) library = dlopen("/usr/lib/libSystem.B.dylib", RTLD_NOW | RTLD_LOCAL);
  return cx_library_function(library, name);
}

/* Apple has these only as inline functions, which return both results in registers. */
static void sine_and_cosine(double angle, double *sine, double *cosine) {
  __sincos(angle, sine, cosine);
}

static void sine_and_cosine_of_float(float angle, float *sine, float *cosine) {
  __sincosf(angle, sine, cosine);
}

cx_function cx_system_import(const char *name, bool flush_subnormals) {
  (void)flush_subnormals;
  return !strcmp(name, "sincos")    ? (cx_function)sine_and_cosine
         : !strcmp(name, "sincosf") ? (cx_function)sine_and_cosine_of_float
         : !strcmp(name, "exp10")   ? (cx_function)__exp10
         : !strcmp(name, "exp10f")  ? (cx_function)__exp10f
                                    : cx_system_function(name);
}

bool cx_environment(const char *name, char value[CX_PATH_SIZE]) {
  const char *found = issetugid() ? NULL : getenv(name);
  return found && snprintf(value, CX_PATH_SIZE, "%s", found) > 0;
}

static pthread_mutex_t sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken = PTHREAD_COND_INITIALIZER;

void cx_sleep_while(atomic_uint *word, unsigned value) {
  pthread_mutex_lock(&sleep_lock);
  if (*word == value) pthread_cond_wait(&woken, &sleep_lock);
  pthread_mutex_unlock(&sleep_lock);
}

void cx_wake_all(atomic_uint *word) {
  (void)word;
  pthread_mutex_lock(&sleep_lock);
  pthread_cond_broadcast(&woken);
  pthread_mutex_unlock(&sleep_lock);
}

static void forget_sleepers(void) {
  sleep_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  woken = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

__attribute__((constructor)) static void watch_forks(void) { cx_in_each_child(forget_sleepers); }

/* Zero if the system does not know the name. */
static uint32_t ask(const char *name) {
  uint32_t answer = 0;
  size_t size = sizeof answer;
  return sysctlbyname(name, &answer, &size, NULL, 0) ? 0 : answer;
}

size_t cx_core_count(void) {
  size_t count = ask("hw.activecpu");
  return count ? count : 1;
}

/* LLVM's names, and the system's. Every Mac has those with none. */
static const struct {
  const char *name, *query;
} features[] = {
    {"fp-armv8", NULL},
    {"neon", NULL},
    {"aes", NULL},
    {"crypto", NULL},
    {"sha2", NULL},
    {"sha3", NULL},
    {"crc", NULL},
    {"lse", NULL},
    {"fullfp16", NULL},
    {"rdm", NULL},
    {"jsconv", NULL},
    {"rcpc", NULL},
    {"complxnum", NULL},
    {"dotprod", NULL},
    {"fp16fml", NULL},
    {"sm4", "hw.optional.arm.FEAT_SM4"},
    {"sve", "hw.optional.arm.FEAT_SVE"},
    {"sve2", "hw.optional.arm.FEAT_SVE2"},
    {"i8mm", "hw.optional.arm.FEAT_I8MM"},
    {"bf16", "hw.optional.arm.FEAT_BF16"},
};

int cyxla_cpu_has(const char *feature) {
  for (size_t index = 0; feature && index < CX_COUNT(features); index++)
    if (strcmp(features[index].name, feature) == 0)
      return !features[index].query || ask(features[index].query);
  return -1;
}

/* Linux's answers fit in the lower half, so the two are never taken for each other. */
uint64_t cyxla_cpu_model(void) { return (uint64_t)ask("hw.cpufamily") << 32; }
