#define WIN32_LEAN_AND_MEAN
#include <stdio.h>
#include <string.h>
#include <wchar.h>
#include <windows.h>

#include "machine.h"

enum { PAGE_SIZE = 4096, GUARD_SIZE = 1 << 16 };

/* From a wheel's cyxla/lib, then from a conda or other prefix's bin. */
const char *const cx_lapack_beside[] = {"../../scipy.libs/*scipy_openblas*.dll",
                                        "../../numpy.libs/*scipy_openblas*.dll",
                                        "openblas.dll",
                                        "mkl_rt*.dll",
                                        "libopenblas.dll",
                                        NULL};
const char *const cx_lapack_on_system[] = {"libopenblas.dll", "openblas.dll", NULL};

static SRWLOCK lock, plugin_lock, sleep_lock;
static CONDITION_VARIABLE woken;
static char library_path[CX_PATH_SIZE];

void cx_lock(void) { AcquireSRWLockExclusive(&lock); }

void cx_unlock(void) { ReleaseSRWLockExclusive(&lock); }

void cx_lock_plugins(void) { AcquireSRWLockExclusive(&plugin_lock); }

void cx_unlock_plugins(void) { ReleaseSRWLockExclusive(&plugin_lock); }

/* Nothing forks. */
void cx_in_each_child(void (*hook)(void)) { (void)hook; }
unsigned cx_fork_generation(void) { return 0; }
void cx_blas_guard_forks(void) {}
void cx_blas_enter(void) {}
void cx_blas_leave(void) {}

/* The shortest sleep is a tick of the scheduler, up to 16 ms. */
void cx_pause(void) { SwitchToThread(); }

void cx_yield(void) { SwitchToThread(); }

uint64_t cx_nanoseconds(void) {
  LARGE_INTEGER ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  return (uint64_t)((double)ticks.QuadPart * 1e9 / (double)frequency.QuadPart);
}

/* The body's result differs only in width. All of the stack is committed, as plans need. */
bool cx_start_thread(void *(*body)(void *), void *argument, size_t stack_size) {
  HANDLE thread =
      CreateThread(NULL, stack_size, (LPTHREAD_START_ROUTINE)(cx_function)body, argument, 0, NULL);
  return thread && CloseHandle(thread);
}

void cx_sleep_while(atomic_uint *word, unsigned value) {
  AcquireSRWLockExclusive(&sleep_lock);
  if (*word == value) SleepConditionVariableSRW(&woken, &sleep_lock, INFINITE, 0);
  ReleaseSRWLockExclusive(&sleep_lock);
}

void cx_wake_all(atomic_uint *word) {
  (void)word;
  AcquireSRWLockExclusive(&sleep_lock);
  WakeAllConditionVariable(&woken);
  ReleaseSRWLockExclusive(&sleep_lock);
}

size_t cx_core_count(void) {
  DWORD_PTR ours, all;
  if (!GetProcessAffinityMask(GetCurrentProcess(), &ours, &all) || !ours) /* in several groups */
    return GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  return (size_t)__builtin_popcountll(ours);
}

static bool widen(const char *text, wchar_t wide[CX_PATH_SIZE]) {
  return MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide, CX_PATH_SIZE);
}

static bool narrow(const wchar_t *wide, char text[CX_PATH_SIZE]) {
  return WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, CX_PATH_SIZE, NULL, NULL);
}

/* The system's words for an error, without their full stop. */
static const char *explain(DWORD error, char text[CX_PATH_SIZE]) {
  if (error == ERROR_NO_UNICODE_TRANSLATION) return "The path is not UTF-8";
  wchar_t wide[512];
  DWORD flags =
      FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  DWORD size = FormatMessageW(flags, NULL, error, 0, wide, CX_COUNT(wide), NULL);
  while (size && wcschr(L". \r\n", wide[size - 1])) wide[--size] = 0;
  if (!size || !narrow(wide, text)) snprintf(text, CX_PATH_SIZE, "Error %lu", error);
  return text;
}

static cyxla_status fail_with_last_error(cyxla_status status, const char *action) {
  char text[CX_PATH_SIZE];
  return cx_fail(status, "%s: %s.", action, explain(GetLastError(), text));
}

/* Handlers, threads and plugins outlive any FreeLibrary, hence the pin. */
__attribute__((constructor)) static void start(void) {
  HMODULE module;
  wchar_t wide[CX_PATH_SIZE];
  if (!GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                          (const wchar_t *)(void *)&lock, &module) ||
      !GetModuleFileNameW(module, wide, CX_PATH_SIZE) || !narrow(wide, library_path))
    *library_path = 0;
}

const char *cyxla_library_path(void) { return *library_path ? library_path : NULL; }

cyxla_status cx_map(size_t size, cx_mapping *out) {
  *out = (cx_mapping){0};
  if (!size) return CYXLA_OK;
  void *pages = VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (!pages) return fail_with_last_error(CYXLA_OUT_OF_MEMORY, "Cannot map memory");
  *out = (cx_mapping){pages, size};
  return CYXLA_OK;
}

static cyxla_status protect(cx_mapping mapping, DWORD rights, const char *action) {
  DWORD before;
  if (!mapping.size || VirtualProtect(mapping.start, mapping.size, rights, &before))
    return CYXLA_OK;
  return fail_with_last_error(CYXLA_UNSUPPORTED, action);
}

cyxla_status cx_seal(cx_mapping mapping) {
  return protect(mapping, PAGE_READONLY, "Cannot protect constants");
}

cyxla_status cx_map_code(size_t size, cx_mapping *out) { return cx_map(size, out); }

cyxla_status cx_seal_code(cx_mapping mapping) {
  CX_TRY(protect(mapping, PAGE_EXECUTE_READ, "Cannot make code executable"));
  if (mapping.size) FlushInstructionCache(GetCurrentProcess(), mapping.start, mapping.size);
  return CYXLA_OK;
}

cyxla_status cx_map_stack(size_t size, cx_mapping *out) {
  CX_TRY(cx_map(size + GUARD_SIZE, out));
  cyxla_status status =
      protect((cx_mapping){out->start, GUARD_SIZE}, PAGE_NOACCESS, "Cannot guard a stack");
  if (status == CYXLA_OK) return status;
  cx_unmap(*out);
  *out = (cx_mapping){0};
  return status;
}

void cx_unmap(cx_mapping mapping) {
  if (mapping.size) VirtualFree(mapping.start, 0, MEM_RELEASE);
}

/* It stops short of the stack's last pages, whose use is an overflow. */
void cx_prepare_stack(void) {
  if (cx_stack_is_prepared()) return;
  ULONG_PTR low, high;
  GetCurrentThreadStackLimits(&low, &high);
  uintptr_t here = (uintptr_t)&low, end = here - CX_PREPARED_STACK_SIZE - 4 * PAGE_SIZE;
  if (end < low + 8 * PAGE_SIZE) end = low + 8 * PAGE_SIZE;
  for (uintptr_t at = here; at > end && at < high; at -= PAGE_SIZE) (void)*(volatile char *)at;
}

cyxla_status cx_open(const char *path, intptr_t *file, size_t *size) {
  wchar_t wide[CX_PATH_SIZE];
  HANDLE handle = INVALID_HANDLE_VALUE;
  DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  if (widen(path, wide)) /* the flag lets it open a folder, which is then told apart */
    handle = CreateFileW(wide, GENERIC_READ, sharing, NULL, OPEN_EXISTING,
                         FILE_FLAG_BACKUP_SEMANTICS, NULL);
  if (handle == INVALID_HANDLE_VALUE)
    return fail_with_last_error(CYXLA_IO_ERROR, "Cannot open the file");
  BY_HANDLE_FILE_INFORMATION facts;
  if (GetFileType(handle) != FILE_TYPE_DISK || !GetFileInformationByHandle(handle, &facts) ||
      facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) {
    CloseHandle(handle);
    return cx_fail(CYXLA_IO_ERROR, "This is not a regular file.");
  }
  *file = (intptr_t)handle;
  *size = (size_t)facts.nFileSizeHigh << 32 | facts.nFileSizeLow;
  return CYXLA_OK;
}

cyxla_status cx_read(intptr_t file, size_t offset, void *data, size_t size, size_t *count) {
  OVERLAPPED place = {0};
  place.Offset = (DWORD)offset;
  place.OffsetHigh = (DWORD)(offset >> 32);
  DWORD done = 0;
  if (!ReadFile((HANDLE)file, data, (DWORD)size, &done, &place) &&
      GetLastError() != ERROR_HANDLE_EOF)
    return fail_with_last_error(CYXLA_IO_ERROR, "Cannot read the file");
  *count = done;
  return CYXLA_OK;
}

void cx_close(intptr_t file) { CloseHandle((HANDLE)file); }

/* With a whole path, the DLLs that it needs are looked for beside it too. */
static HMODULE load(const wchar_t *name, bool *exists) {
  wchar_t whole[CX_PATH_SIZE];
  if (!wcspbrk(name, L"/\\")) return LoadLibraryW(name);
  DWORD size = GetFullPathNameW(name, CX_PATH_SIZE, whole, NULL);
  if (!size || size >= CX_PATH_SIZE) return NULL;
  *exists = GetFileAttributesW(whole) != INVALID_FILE_ATTRIBUTES;
  return LoadLibraryExW(whole, NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
}

void *cx_library_open(const char *path) {
  wchar_t wide[CX_PATH_SIZE];
  char text[CX_PATH_SIZE];
  bool exists = false;
  DWORD mode;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode); /* or a failure may open a dialog */
  HMODULE library = widen(path, wide) ? load(wide, &exists) : NULL;
  DWORD error = GetLastError();
  SetThreadErrorMode(mode, NULL);
  if (library) return library;
  cx_say("%s: %s", path,
         error == ERROR_BAD_EXE_FORMAT  ? "It is no DLL for x86-64"
         : error != ERROR_MOD_NOT_FOUND ? explain(error, text)
         : exists ? "A DLL that it needs is missing. Put that beside it, or on the PATH"
                  : "No such file");
  return NULL;
}

cx_function cx_library_function(void *library, const char *name) {
  return (cx_function)GetProcAddress(library ? library : GetModuleHandleW(NULL), name);
}

/* The universal C library is part of Windows, whichever one the compiler links. It has what is not
 * ISO C under a name with an underscore. */
cx_function cx_system_function(const char *name) {
  static void *_Atomic library;
  if (!library) library = LoadLibraryW(L"ucrtbase.dll");
  if (!library) return NULL;
  char marked[64];
  /* A file from another system expects a long of 64 bits. */
  bool is_long = !strncmp(name, "lround", 6) || !strncmp(name, "lrint", 5);
  snprintf(marked, sizeof marked, "%c%s", is_long ? 'l' : '_', name);
  cx_function found = is_long ? NULL : cx_library_function(library, name);
  return found ? found : cx_library_function(library, marked);
}

bool cx_find_beside(const char *pattern, char path[CX_PATH_SIZE]) {
  const char *folder_end = strrchr(library_path, '\\');
  if (!folder_end) return false;
  char wildcard[2 * CX_PATH_SIZE];
  snprintf(wildcard, sizeof wildcard, "%.*s\\%s", (int)(folder_end - library_path), library_path,
           pattern);
  wchar_t wide[CX_PATH_SIZE], whole[CX_PATH_SIZE + MAX_PATH], *name = NULL;
  if (!widen(wildcard, wide)) return false;
  GetFullPathNameW(wide, CX_PATH_SIZE, whole, &name);
  WIN32_FIND_DATAW match;
  HANDLE search = name ? FindFirstFileW(whole, &match) : INVALID_HANDLE_VALUE;
  if (search == INVALID_HANDLE_VALUE) return false;
  FindClose(search);
  wcscpy(name, match.cFileName);
  return narrow(whole, path);
}

bool cx_environment(const char *name, char value[CX_PATH_SIZE]) {
  wchar_t wide_name[CX_PATH_SIZE], wide[CX_PATH_SIZE];
  DWORD size = widen(name, wide_name) ? GetEnvironmentVariableW(wide_name, wide, CX_PATH_SIZE) : 0;
  return size && size < CX_PATH_SIZE && narrow(wide, value);
}
