#include "thunk.h"

#include <string.h>

#if defined(_WIN64)
/* Only four arguments travel in registers, so this one has a frame. */
static const uint8_t instructions[48] = {
    0x48, 0x83, 0xec, 0x38,                   /* sub rsp, 56 */
    0x48, 0x8d, 0x44, 0x24, 0x60,             /* lea rax, [the fifth argument] */
    0x48, 0x89, 0x44, 0x24, 0x30,             /* mov [our seventh], rax */
    0x48, 0x8b, 0x00,                         /* mov rax, [rax] */
    0x48, 0x89, 0x44, 0x24, 0x20,             /* mov [our fifth], rax */
    0x48, 0x8b, 0x05, 0x13, 0x00, 0x00, 0x00, /* mov rax, [closure] */
    0x48, 0x89, 0x44, 0x24, 0x28,             /* mov [our sixth], rax */
    0xff, 0x15, 0x10, 0x00, 0x00, 0x00,       /* call [entry] */
    0x48, 0x83, 0xc4, 0x38,                   /* add rsp, 56 */
    0xc3,                                     /* ret */
};
#elif defined(__x86_64__)
static const uint8_t instructions[24] = {
    0xf3, 0x0f, 0x1e, 0xfa,                   /* endbr64 */
    0x4c, 0x8b, 0x0d, 0x0d, 0x00, 0x00, 0x00, /* mov r9, [closure] */
    0xff, 0x25, 0x0f, 0x00, 0x00, 0x00,       /* jmp [entry] */
};
#elif defined(__aarch64__)
static const uint8_t instructions[24] = {
    0xc5, 0x00, 0x00, 0x58, /* ldr x5, closure */
    0xf0, 0x00, 0x00, 0x58, /* ldr x16, entry */
    0x00, 0x02, 0x1f, 0xd6, /* br x16 */
};
#else
#error "Function pointers need a thunk for this processor."
#endif

typedef struct {
  uint8_t code[sizeof instructions];
  void *closure;
  cx_function entry;
} thunk;

cyxla_status cx_thunk_map(cx_function entry, void *closure, cx_mapping *out) {
  thunk whole = {.closure = closure, .entry = entry};
  memcpy(whole.code, instructions, sizeof instructions);
  CX_TRY(cx_map_code(sizeof whole, out));
  memcpy(out->start, &whole, sizeof whole);
  return cx_seal_code(*out);
}
