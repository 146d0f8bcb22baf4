/* What Linux and macOS share. */
#include "os/posix.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, plugin_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned generation;
static char library_path[CX_PATH_SIZE];

void cx_lock(void) { pthread_mutex_lock(&lock); }

void cx_unlock(void) { pthread_mutex_unlock(&lock); }

void cx_lock_plugins(void) { pthread_mutex_lock(&plugin_lock); }

void cx_unlock_plugins(void) { pthread_mutex_unlock(&plugin_lock); }

void cx_pause(void) { nanosleep(&(struct timespec){.tv_nsec = 10000}, NULL); }

void cx_yield(void) { sched_yield(); }

uint64_t cx_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

bool cx_start_thread(void *(*body)(void *), void *argument, size_t stack_size) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes)) return false;
  sigset_t all, callers;
  sigfillset(&all);
  /* A fault whose signal is blocked ends the process without calling the program's handler. */
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
  for (size_t index = 0; index < CX_COUNT(faults); index++) sigdelset(&all, faults[index]);
  pthread_sigmask(SIG_SETMASK, &all, &callers);
  pthread_t thread;
  bool started = !pthread_attr_setstacksize(&attributes, stack_size) &&
                 !pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED) &&
                 !pthread_create(&thread, &attributes, body, argument);
  pthread_sigmask(SIG_SETMASK, &callers, NULL);
  pthread_attr_destroy(&attributes);
  return started;
}

void cx_in_each_child(void (*hook)(void)) { pthread_atfork(NULL, NULL, hook); }

static void enter_child(void) {
  generation++;
  pthread_mutex_init(&plugin_lock, NULL);
  cx_unlock();
}

unsigned cx_fork_generation(void) { return generation; }

static _Atomic unsigned inside_blas, forks_waiting;

void cx_blas_enter(void) {
  for (inside_blas++; forks_waiting; inside_blas++) {
    inside_blas--;
    while (forks_waiting) cx_pause();
  }
}

void cx_blas_leave(void) { inside_blas--; }

static void close_blas(void) {
  forks_waiting++;
  while (inside_blas) cx_pause();
}

static void reopen_blas(void) { forks_waiting--; }

static void reset_blas(void) {
  inside_blas = 0;
  forks_waiting = 0;
}

void cx_blas_guard_forks(void) { pthread_atfork(close_blas, reopen_blas, reset_blas); }

/* The loader may know the library by a relative path, which a later chdir would spoil. */
__attribute__((constructor)) static void start(void) {
  pthread_atfork(cx_lock, cx_unlock, enter_child);
  Dl_info found;
  if (!dladdr(&generation, &found) || !realpath(found.dli_fname, library_path)) *library_path = 0;
}

const char *cyxla_library_path(void) { return *library_path ? library_path : NULL; }

static cyxla_status fail_with_errno(cyxla_status status, const char *action) {
  char text[128] = "";
#ifdef __GLIBC__ /* whose strerror_r may leave the buffer alone */
  return cx_fail(status, "%s: %s.", action, strerror_r(errno, text, sizeof text));
#else
  strerror_r(errno, text, sizeof text);
  return cx_fail(status, "%s: %s.", action, text);
#endif
}

cyxla_status cx_map_with(size_t size, int rights, int flags, cx_mapping *out) {
  *out = (cx_mapping){0};
  if (!size) return CYXLA_OK;
  void *start =
      mmap(NULL, size, PROT_READ | PROT_WRITE | rights, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (start == MAP_FAILED) return fail_with_errno(CYXLA_OUT_OF_MEMORY, "Cannot map memory");
  *out = (cx_mapping){start, size};
  return CYXLA_OK;
}

cyxla_status cx_protect(cx_mapping mapping, int rights, const char *action) {
  if (!mapping.size || mprotect(mapping.start, mapping.size, rights) == 0) return CYXLA_OK;
  return fail_with_errno(errno == ENOMEM ? CYXLA_OUT_OF_MEMORY : CYXLA_UNSUPPORTED, action);
}

cyxla_status cx_map(size_t size, cx_mapping *out) { return cx_map_with(size, 0, 0, out); }

cyxla_status cx_seal(cx_mapping mapping) {
  return cx_protect(mapping, PROT_READ, "Cannot protect constants");
}

cyxla_status cx_map_stack(size_t size, cx_mapping *out) {
  enum { GUARD = 1 << 16 }; /* whole pages of any size in use */
#ifdef MAP_STACK
  CX_TRY(cx_map_with(size + GUARD, 0, MAP_NORESERVE | MAP_STACK, out));
#else
  CX_TRY(cx_map_with(size + GUARD, 0, MAP_NORESERVE, out));
#endif
  cyxla_status status =
      cx_protect((cx_mapping){out->start, GUARD}, PROT_NONE, "Cannot guard a stack");
  if (status == CYXLA_OK) return status;
  cx_unmap(*out);
  *out = (cx_mapping){0};
  return status;
}

void cx_unmap(cx_mapping mapping) {
  if (mapping.size) munmap(mapping.start, mapping.size);
}

cyxla_status cx_open(const char *path, intptr_t *file, size_t *size) {
  *file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* opening a pipe would wait */
  if (*file < 0) return fail_with_errno(CYXLA_IO_ERROR, "Cannot open the file");
  struct stat facts;
  cyxla_status status = CYXLA_OK;
  if (fstat((int)*file, &facts))
    status = fail_with_errno(CYXLA_IO_ERROR, "Cannot examine the file");
  else if (!S_ISREG(facts.st_mode))
    status = cx_fail(CYXLA_IO_ERROR, "This is not a regular file.");
  else
    *size = (size_t)facts.st_size;
  if (status != CYXLA_OK) cx_close(*file);
  return status;
}

cyxla_status cx_read(intptr_t file, size_t offset, void *data, size_t size, size_t *count) {
  ssize_t done;
  do done = pread((int)file, data, size, (off_t)offset);
  while (done < 0 && errno == EINTR);
  if (done < 0) return fail_with_errno(CYXLA_IO_ERROR, "Cannot read the file");
  *count = (size_t)done;
  return CYXLA_OK;
}

void cx_close(intptr_t file) { close((int)file); }

void *cx_library_open(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    const char *reason = dlerror();
    cx_say("%s", reason ? reason : "the loader gave no reason");
  }
  return library;
}

cx_function cx_library_function(void *library, const char *name) {
  return cx_as_function(dlsym(library ? library : RTLD_DEFAULT, name));
}

bool cx_find_beside(const char *pattern, char path[CX_PATH_SIZE]) {
  const char *folder_end = strrchr(library_path, '/');
  if (!folder_end) return false;
  char wildcard[3 * CX_PATH_SIZE], *end = wildcard;
  for (const char *at = library_path; at <= folder_end; at++) {
    if (strchr("*?[\\", *at)) *end++ = '\\';
    *end++ = *at;
  }
  snprintf(end, CX_PATH_SIZE, "%s", pattern);
  glob_t matches = {0};
  bool found = glob(wildcard, 0, NULL, &matches) == 0 && realpath(matches.gl_pathv[0], path);
  globfree(&matches);
  return found;
}
