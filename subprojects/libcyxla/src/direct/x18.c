/* Code that was compiled without x18 ends with a mark. Older code is followed from its entries,
 * since constants lie among it. */
#include "direct/x18.h"

static const char mark[8] = "no x18.";

static bool matches(uint32_t word, uint32_t mask, uint32_t bits) { return (word & mask) == bits; }

/* To use a register, code must first put something there. */
static bool may_write_x18(uint32_t word) {
  if (matches(word, 0x3e000000, 0x28000000) && (word >> 10 & 31) == 18) return true; /* a pair */
  if ((word & 31) != 18) return false;
  unsigned conversion = word >> 16 & 7;
  return matches(word, 0x1c000000, 0x10000000) || /* arithmetic with a constant */
         matches(word, 0x0e000000, 0x0a000000) || /* and of registers */
         matches(word, 0x0e000000, 0x08000000) || /* a load or store of an integer */
         matches(word, 0xbfe0ec00, 0x0e002c00) || /* a move from a vector's lane */
         ((matches(word, 0x5f20fc00, 0x1e200000) || matches(word, 0x5f200000, 0x1e000000)) &&
          conversion != 2 && conversion != 3 && conversion != 7); /* from a float, not to one */
}

/* A signed field of an instruction, to be added with wrapping. */
static size_t distance(uint32_t word, unsigned shift, unsigned bits) {
  size_t sign = (size_t)1 << (bits - 1);
  return ((word >> shift & (2 * sign - 1)) ^ sign) - sign;
}

typedef struct {
  const uint32_t *words;
  size_t count, *waiting, waiting_count;
  bool *seen;
} walk;

/* False if that is outside the code. */
static bool reach(walk *code, size_t at) {
  if (at >= code->count) return false;
  if (!code->seen[at]) code->waiting[code->waiting_count++] = at;
  return code->seen[at] = true;
}

/* False if the instruction may write x18, or go where we cannot tell. */
static bool follow(walk *code, size_t at) {
  uint32_t word = code->words[at];
  bool is_import = word == 0x58000050 && at + 1 < code->count && code->words[at + 1] == 0xd61f0200;
  if (is_import || word == 0xd65f03c0 || matches(word, 0xffe0001f, 0xd4200000)) /* ret, brk */
    return true;
  if (may_write_x18(word) || matches(word, 0xfe000000, 0xd6000000)) return false; /* br, blr */
  if (matches(word, 0x7c000000, 0x14000000))                                      /* b, bl */
    return reach(code, at + distance(word, 0, 26)) && (!(word >> 31) || reach(code, at + 1));
  if (matches(word, 0xff000000, 0x54000000) || matches(word, 0x7e000000, 0x34000000)) /* cbz */
    return reach(code, at + distance(word, 5, 19)) && reach(code, at + 1);
  if (matches(word, 0x7e000000, 0x36000000)) /* tbz */
    return reach(code, at + distance(word, 5, 14)) && reach(code, at + 1);
  return reach(code, at + 1);
}

cyxla_status cx_check_x18(cx_plan *plan) {
  cx_mapping image = plan->code;
  if (image.size >= sizeof mark &&
      !memcmp(image.start + image.size - sizeof mark, mark, sizeof mark))
    return CYXLA_OK;
  walk code = {.words = (const uint32_t *)image.start, .count = image.size / 4};
  CX_NEW(code.waiting, &plan->arena, code.count);
  CX_NEW(code.seen, &plan->arena, code.count);
  bool is_safe = true;
  for (const cx_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
    if (step->operation == CX_KERNEL || step->operation == CX_CALLING_KERNEL ||
        step->operation == CX_SORT)
      is_safe &= reach(&code, step->numbers[0] / 4);
  while (is_safe && code.waiting_count) is_safe = follow(&code, code.waiting[--code.waiting_count]);
  if (is_safe) return CYXLA_OK;
  return cx_fail(
      CYXLA_UNSUPPORTED,
      "The code was compiled for Linux by cyxla 0.1, and may use the register x18, which "
      "macOS reserves. Compile the model again with this cyxla.");
}
