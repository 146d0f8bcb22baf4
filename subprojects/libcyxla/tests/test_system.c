/* test_system HOST_MOCK DEVICE_MOCK TPU_MOCK tries all that differs between operating systems,
 * with nothing but ISO C and the library's own interface to them. */
#include <math.h>
#include <xla_abi/ffi.h>

#include "direct/imports.h"
#include "direct/x18.h"
#include "machine.h"
#include "samples.h"
#include "threads.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#define NOUSER /* it has an INPUT */
#define NOGDI
#include <windows.h>
#endif

static cyxla_executable *load(sample file, cyxla_options options) {
  cyxla_executable *executable;
  options.struct_size = sizeof options;
  CHECK_OK(cyxla_load_memory(file.data, file.size, &options, &executable));
  return executable;
}

static void check_and_release(cyxla_executable *executable) {
  check_doubling(executable);
  cyxla_executable_release(executable);
}

static void check_refusal(const char *path, cyxla_status status, const char *reason) {
  cyxla_executable *executable;
  CHECK(cyxla_load(path, &direct_only, &executable) == status);
  CHECK(strstr(cyxla_last_error(), path) && strstr(cyxla_last_error(), reason));
}

/* They were saved on Linux, by release 0.1.0. */
static void saved_files(void) {
  for (int file = 0; file < SAVED_COUNT; file++) {
#ifdef CX_SYSTEM_OWNS_X18
    if (file == KERNELS) { /* they use it, as does this one, which needs no LAPACK */
      check_refusal(SAVED_FOLDER "/uses_x18.cyxla", CYXLA_UNSUPPORTED, "x18");
      continue;
    }
#endif
    load_saved_and_check(file);
  }
}

static void paths(void) {
  const char *name = "mod\xc3\xa8le \xe6\xa8\xa1.cyxla";
#ifdef _WIN32
  FILE *out = _wfopen(L"mod\u00e8le \u6a21.cyxla", L"wb");
  check_refusal("mod\xe8le.cyxla", CYXLA_IO_ERROR, "not UTF-8");
#else
  FILE *out = fopen(name, "wb");
#endif
  sample file = plan_with_workgroups(doubling_one, 3, 2, 1);
  CHECK(out && fwrite(file.data, 1, file.size, out) == file.size && !fclose(out));
  cyxla_executable *executable;
  CHECK_OK(cyxla_load(name, NULL, &executable));
  check_and_release(executable);
  check_refusal("no such \xc3\xa8.cyxla", CYXLA_IO_ERROR, "Cannot open the file");
  check_refusal(SAVED_FOLDER, CYXLA_IO_ERROR, "not a regular file");
  char found[CX_PATH_SIZE];
  CHECK(cx_find_beside("../tests/*mock_tpu.*", found) && strstr(found, "mock_tpu."));
  CHECK(!cx_find_beside("*no such*", found) && !cx_environment("CYXLA_NO_SUCH", found));
}

static void plugins(char **mocks) {
  const char *platforms[] = {"cpu", "cuda"};
  cyxla_client *client;
  CHECK(cyxla_client_open("no/such.library", NULL, &client) == CYXLA_NOT_FOUND);
  CHECK(strstr(cyxla_last_error(), "no/such.library"));
  CHECK(cyxla_client_open(saved_paths[0], NULL, &client) == CYXLA_NOT_FOUND);
  for (int at = 0; at < 2; at++) {
    CHECK_OK(cyxla_client_open(mocks[at], NULL, &client));
    CHECK_OK(cyxla_register_handler("doubling", platforms[at], doubling, 0));
    sample file = program_for_mock(platforms[at], "results=1", "doubling", false);
    check_and_release(load(file, (cyxla_options){.client = client}));
    cyxla_client_release(client);
  }
}

static void imports(void) {
  CHECK(((int64_t (*)(double))cx_system_function("lround"))(-5e9) == -5000000000);
  typedef XLA_SYSV double of_doubles(double, double);
  typedef XLA_SYSV float of_floats(float, float);
  typedef XLA_SYSV void of_angle(double, double *, double *);
  typedef XLA_SYSV double scaling(double, int);
  typedef XLA_SYSV void *copying(void *, const void *, size_t);
  for (int flush = 0; flush < 2; flush++) {
    double sine, cosine, copy;
    CHECK(((of_doubles *)cx_import("pow", flush))(2, 10) == 1024);
    CHECK(((of_floats *)cx_import("fmodf", flush))(7, 4) == 3);
    CHECK(fabs(((of_doubles *)cx_import("exp10", flush))(2, 0) - 100) < 1e-13);
    CHECK(((scaling *)cx_import("ldexp", flush))(3, -1) == 1.5);
    ((of_angle *)cx_import("sincos", flush))(0.5, &sine, &cosine);
    CHECK(fabs(sine - 0.479425538604203) < 1e-15 && fabs(cosine - 0.8775825618903728) < 1e-15);
    CHECK(((copying *)cx_import("memcpy", flush))(&copy, &sine, 8) == &copy && copy == sine);
    CHECK(!cx_import("no_such_function", flush));
  }
}

static void function_pointer(void) {
  cyxla_executable *executable = load(plan_with_calling_kernel("doubling"), direct_only);
  cyxla_pointer *pointer;
  float result[6] = {0};
  CHECK_OK(cyxla_pointer_create(executable, CYXLA_ARRAYS, &pointer));
  CHECK_OK(((array_function *)cyxla_pointer_address(pointer))(matrix, result));
  CHECK(is_doubled(result));
  cyxla_pointer_destroy(pointer);
  check_and_release(executable);
}

/* Apple's rule is spelled out where it is only imitated. */
#if defined(CX_PACKS_STACK_ARGUMENTS) && !defined(__APPLE__)
#define ON_THE_STACK uint64_t ij, int64_t k, uint64_t last
#define FROM_THE_STACK int32_t i = (int32_t)ij, j = (int32_t)(ij >> 32), l = (int32_t)last
#else
#define ON_THE_STACK int32_t i, int32_t j, int64_t k, int32_t l
#define FROM_THE_STACK (void)0
#endif

static double mixed(int32_t a, double x, int64_t b, float y, int32_t c, int32_t d, double z,
                    int64_t e, int32_t f, int32_t g, int32_t h, ON_THE_STACK) {
  FROM_THE_STACK;
  const double got[] = {a, x, (double)b, y, c, d, z, (double)e, f, g, h, i, j, (double)k, l};
  for (size_t at = 0; at < CX_COUNT(got); at++) CHECK(got[at] == -1.0 - (double)at);
  return 0.25;
}

static void plain_function(void) {
  const char types[] = "idlfiidliiiiili";
  enum { COUNT = sizeof types - 1 };
  union {
    int32_t i;
    int64_t l;
    float f;
    double d;
  } values[COUNT + 1];
  xla_ffi_Buffer buffers[COUNT + 1], *list[COUNT + 1];
  uint64_t kinds = 0;
  for (int at = 0; at <= COUNT; at++) {
    int type = types[at] == 'i'   ? (values[at].i = -1 - at, XLA_S32)
               : types[at] == 'l' ? (values[at].l = -1 - at, XLA_S64)
               : types[at] == 'f' ? (values[at].f = (float)(-1 - at), XLA_F32)
                                  : (values[at].d = -1 - at, XLA_F64);
    buffers[at] = (xla_ffi_Buffer){.dtype = type, .data = &values[at]};
    list[at] = &buffers[at];
    if (at < COUNT) kinds = kinds << 2 | 1;
  }
  xla_ffi_CallFrame frame = {.args = {.size = COUNT, .args = list},
                             .rets = {.size = 1, .rets = list + COUNT},
                             .attrs = {.size = 1,
                                       .types = (int[]){XLA_FFI_SCALAR},
                                       .attrs = (void *[]){&(xla_ffi_Scalar){XLA_U64, &kinds}}}};
  cyxla_address handler;
  CHECK_OK(cyxla_register_function("mixed", (cyxla_address)mixed, &handler));
  CHECK(!((void *(*)(void *))handler)(&frame) && values[COUNT].d == 0.25);
}

enum { TEAM = 4 };
static atomic_size_t arrived;

/* No task ends until all have begun. Each takes a frame at once, as Linux's code does. */
static XLA_SYSV void attend(void *closure, size_t index) {
  ((uintptr_t *)closure)[index] = cx_this_thread();
  if (index) (void)*((volatile char *)__builtin_frame_address(0) - (256 << 10));
  for (arrived++; arrived % TEAM;) cx_pause();
}

/* The waits grow, so that jobs find the workers awake and asleep. */
static void pool(void) {
  CHECK(cx_core_count() >= 1);
  for (uint64_t round = 0; round < 20; round++) {
    uintptr_t threads[TEAM] = {0};
    cx_spread(attend, threads, TEAM, TEAM);
    for (int at = 0; at < TEAM; at++)
      for (int other = 0; other < at; other++) CHECK(threads[at] && threads[at] != threads[other]);
    for (uint64_t end = cx_nanoseconds() + round * 100000; cx_nanoseconds() < end;) cx_pause();
  }
  check_and_release(
      load(plan_with_workgroups(doubling_one, 3, 2, 1), (cyxla_options){.threads = 6}));
}

#ifdef _WIN32
static XLA_SYSV void *with_large_frame(const xla_kernel_frame *frame) {
  *((volatile char *)__builtin_frame_address(0) - (100 << 10)) = 1;
  for (uint64_t at = 0; at < 6; at++)
    doubling_one(&(xla_kernel_frame){NULL, (uint64_t[3]){at}, 2, frame->arguments});
  return NULL;
}

static XLA_SYSV cyxla_status run_large_frame(void *executable) {
  check_and_release(executable);
  return CYXLA_OK;
}

/* wine commits the whole of a thread's stack, so this makes one as Windows does. */
static void growing_stack(void) {
  enum { SIZE = 1 << 20, COMMITTED = 32 << 10, PAGE = 4096 };
  char *start = VirtualAlloc(NULL, SIZE, MEM_RESERVE, PAGE_READWRITE), *end = start + SIZE;
  CHECK(VirtualAlloc(end - COMMITTED, COMMITTED, MEM_COMMIT, PAGE_READWRITE));
  CHECK(VirtualAlloc(end - COMMITTED - PAGE, PAGE, MEM_COMMIT, PAGE_READWRITE | PAGE_GUARD));
  cx_stack stack = {end, end, end - COMMITTED, start}, left;
  cyxla_executable *executable = load(plan_with_workgroups(with_large_frame, 1, 1, 1), direct_only);
  CHECK_OK(cx_switch_stack(executable, run_large_frame, &stack, &left));
  CHECK(stack.committed <= end - CX_PREPARED_STACK_SIZE);
}
#endif

#ifdef __aarch64__
#define LEAVES_X18(...) leaves_x18((uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}))

static bool leaves_x18(uint32_t *words, size_t size) {
  cx_step step = {.operation = CX_KERNEL, .numbers = (uint64_t[]){0}};
  cx_plan plan = {.code = {(char *)words, size}, .steps = &step, .step_count = 1};
  cyxla_status status = cx_check_x18(&plan);
  cx_arena_free(plan.arena);
  return status == CYXLA_OK;
}

static void register_x18(void) {
  const uint32_t ret = 0xd65f03c0, mov = 0xaa0003f2 /* x18, x0 */;
  const uint32_t writes[] = {mov,
                             0x91000412 /* add */,
                             0xf9400012 /* ldr */,
                             0xa9404801 /* ldp x1, x18 */,
                             0x9e660012 /* fmov x18, d0 */,
                             0x9e780012 /* fcvtzs */,
                             0x4e183c12 /* umov */,
                             0x90000012 /* adrp */,
                             0xd63f0020 /* blr x1 */};
  const uint32_t others[] = {0x1e612812 /* fadd d18 */, 0xfd400012 /* ldr d18 */,
                             0x9e670012 /* fmov d18, x0 */, 0x9e620012 /* scvtf d18 */,
                             0x6d404801 /* ldp d1, d18 */};
  for (size_t at = 0; at < CX_COUNT(writes); at++) CHECK(!LEAVES_X18(writes[at], ret));
  for (size_t at = 0; at < CX_COUNT(others); at++) CHECK(LEAVES_X18(others[at], ret));
  const uint32_t skips[] = {0x54000040 /* b.eq */, 0xb4000040 /* cbz */, 0x36000040 /* tbz */,
                            0x94000002 /* bl */, 0x14000002 /* b */};
  for (size_t at = 0; at < CX_COUNT(skips); at++) {
    CHECK(LEAVES_X18(skips[at], ret, ret, mov)); /* as a constant */
    CHECK(!LEAVES_X18(skips[at], ret, mov, ret));
    CHECK(LEAVES_X18(skips[at], mov, ret) == (skips[at] == 0x14000002));
  }
}
#endif

int main(int argc, char **argv) {
  CHECK(argc == 4);
  saved_files();
  paths();
  plugins(argv + 1);
  imports();
  function_pointer();
  plain_function();
  pool();
#ifdef _WIN32
  growing_stack();
#endif
#ifdef __aarch64__
  register_x18();
#endif
  return 0;
}
