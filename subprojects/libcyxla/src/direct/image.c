/* The last step of linking. Python has laid the code out and settled every relative reference;
 * what is left are absolute addresses, of the image itself or of a function that it imports. */
#include "direct/image.h"

#include "direct/imports.h"

/* A whole address, or one of its 16-bit quarters in an aarch64 movz or movk. */
enum { ADDRESS = 0, QUARTER_0 = 1, QUARTER_3 = 4 };

static cyxla_status fix_up(cx_mapping image, uint64_t kind, uint64_t at, uint64_t address) {
  size_t width = kind == ADDRESS ? 8 : 4;
  CX_VALID(kind <= QUARTER_3 && image.size >= width && at <= image.size - width,
           "a fix-up lies outside the code");
  if (kind == ADDRESS) {
    memcpy(image.start + at, &address, width);
  } else {
    uint32_t instruction, quarter = address >> 16 * (kind - QUARTER_0) & 0xffff;
    memcpy(&instruction, image.start + at, width);
    instruction = (instruction & ~(0xffffu << 5)) | quarter << 5;
    memcpy(image.start + at, &instruction, width);
  }
  return CYXLA_OK;
}

static cyxla_status fill(cx_reader *reader, cx_reader code, cx_plan *plan) {
  cx_arena *arena = &plan->arena;
  cx_mapping *out = &plan->code;
  if (code.size) memcpy(out->start, code.data, code.size);

  size_t import_count = cx_count(reader, 1);
  uintptr_t *bases; /* the image, then the imports */
  CX_NEW(bases, arena, 1 + import_count);
  bases[0] = (uintptr_t)out->start;
  for (size_t index = 1; index <= import_count; index++) {
    cx_reader blob = cx_blob(reader);
    char *name;
    CX_VALID(!reader->bad, "a plan's list of imports is cut short");
    CX_COPY(name, arena, blob.data, blob.size);
    if (!(bases[index] = (uintptr_t)cx_import(name, plan->flush_subnormals)))
      return cx_fail(CYXLA_UNSUPPORTED, "The code calls %s, which this machine's libraries lack.",
                     name);
  }

  for (size_t count = cx_count(reader, 4); count; count--) {
    uint64_t kind = cx_word(reader), at = cx_word(reader);
    uint64_t base = cx_word(reader), addend = cx_word(reader);
    CX_VALID(base <= import_count, "a fix-up names no import");
    CX_TRY(fix_up(*out, kind, at, bases[base] + addend));
  }
  CX_VALID(!reader->bad, "a plan's code is cut short");
  return CYXLA_OK;
}

cyxla_status cx_image_load(cx_reader *reader, cx_plan *plan) {
  cx_reader code = cx_blob(reader);
  CX_TRY(cx_map_code(code.size, &plan->code));
  cyxla_status filled = fill(reader, code, plan);
  CX_TRY(cx_seal_code(plan->code));
  return filled;
}
