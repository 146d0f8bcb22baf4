#include "file.h"

#include "os.h"

#include "signature.h"

enum { FORMAT_VERSION = 1, REQUIRED = 1 };
static const char magic[8] = {'\x89', 'C', 'Y', 'X', 'L', 'A', '\r', '\n'};

typedef struct {
  char magic[8];
  uint32_t version, checksum;
  uint64_t size;
} header;

typedef struct {
  char tag[4];
  uint32_t flags;
  cx_reader contents;
} section;

/* CRC-32 as in zlib, eight bytes at a time. */
static uint32_t crc_tables[8][256];

__attribute__((constructor)) static void fill_crc_tables(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t crc = byte;
    for (int bit = 1; bit <= 64; bit++) {
      crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
      if (bit % 8 == 0) crc_tables[bit / 8 - 1][byte] = crc;
    }
  }
}

static uint32_t crc32_continue(uint32_t crc, const uint8_t *data, size_t size) {
  for (; size >= 8; data += 8, size -= 8) {
    uint64_t word;
    memcpy(&word, data, sizeof word);
    word ^= crc;
    crc = 0;
    for (int byte = 0; byte < 8; byte++) crc ^= crc_tables[7 - byte][word >> 8 * byte & 255];
  }
  while (size--) crc = crc >> 8 ^ crc_tables[0][(crc ^ *data++) & 255];
  return crc;
}

uint32_t cx_file_checksum(const uint8_t *data, size_t size) {
  header head;
  memcpy(&head, data, sizeof head);
  head.checksum = 0;
  uint32_t crc = crc32_continue(~0u, (const uint8_t *)&head, sizeof head);
  return ~crc32_continue(crc, data + sizeof head, size - sizeof head);
}

cyxla_status cx_file_check_header(const uint8_t *start, size_t start_size, size_t file_size) {
  header head;
  if (start_size < sizeof magic || memcmp(start, magic, sizeof magic))
    return cx_fail(CYXLA_CORRUPT, "This is not a .cyxla file. Make one with `cyxla compile`.");
  if (start_size < sizeof head)
    return cx_fail(CYXLA_CORRUPT,
                   "The file is truncated inside its header. Copy or save it again.");
  memcpy(&head, start, sizeof head);
  CX_VALID(head.version > 0, "its format version is 0");
  if (head.version > FORMAT_VERSION)
    return cx_fail(CYXLA_UNSUPPORTED,
                   "The file has the newer format version %u, and cyxla %s reads up to %d. "
                   "Upgrade cyxla.",
                   head.version, CYXLA_VERSION, FORMAT_VERSION);
  if (head.size != file_size)
    return cx_fail(CYXLA_CORRUPT,
                   "The file is %s: it has %zu bytes, and should have %llu. Copy or save it again.",
                   file_size < head.size ? "truncated" : "damaged", file_size,
                   (unsigned long long)head.size);
  if (file_size > CX_MAX_BYTES)
    return cx_fail(CYXLA_UNSUPPORTED, "The file exceeds the limit of 1 TiB.");
  return CYXLA_OK;
}

static bool next_section(cx_reader *reader, section *out) {
  if (!reader->size) return false;
  uint64_t word = cx_word(reader);
  memcpy(out->tag, &word, sizeof out->tag);
  out->flags = (uint32_t)(word >> 32);
  out->contents = cx_blob(reader);
  return !reader->bad;
}

static bool is(const section *section, const char *tag) { return !memcmp(section->tag, tag, 4); }

static cyxla_status skip(const section *unknown) {
  if (!(unknown->flags & REQUIRED)) return CYXLA_OK;
  char tag[5] = {0};
  for (int at = 0; at < 4; at++)
    tag[at] = unknown->tag[at] >= ' ' && unknown->tag[at] <= '~' ? unknown->tag[at] : '?';
  return cx_fail(CYXLA_UNSUPPORTED,
                 "The file requires the section %s, which is newer than cyxla %s. Upgrade cyxla.",
                 tag, CYXLA_VERSION);
}

cyxla_status cx_function_read(cx_reader reader, cx_function_file *out) {
  *out = (cx_function_file){.sections = reader};
  const struct {
    const char *tag;
    cx_reader *view;
  } known[] = {
      {"SIGN", &out->signature}, {"PLAT", &out->platform},
      {"SHLO", &out->stablehlo}, {"OPTS", &out->compile_options},
      {"CALL", &out->targets},   {"PJRT", &out->plugin_executable},
      {"NAME", &out->name},      {"SPAR", &out->pattern},
  };
  for (section next; next_section(&reader, &next);) {
    size_t index = 0;
    while (index < CX_COUNT(known) && !is(&next, known[index].tag)) index++;
    if (index < CX_COUNT(known)) {
      CX_VALID(!known[index].view->data, "a section is repeated");
      *known[index].view = next.contents;
    } else if (!is(&next, "PLAN")) {
      CX_TRY(skip(&next));
    }
  }
  CX_VALID(!reader.bad, "a section ends outside its function");
  CX_VALID(out->signature.data && out->platform.data && out->stablehlo.data,
           "a function lacks its signature, platform or StableHLO");
  return CYXLA_OK;
}

static cyxla_status read_start(intptr_t file, uint8_t *data, size_t size) {
  enum { MOST_AT_ONCE = 1 << 30 }; /* macOS and Windows refuse much more */
  for (size_t at = 0, count = 0; at < size; at += count) {
    CX_TRY(
        cx_read(file, at, data + at, size - at < MOST_AT_ONCE ? size - at : MOST_AT_ONCE, &count));
    if (!count) return cx_fail(CYXLA_IO_ERROR, "The file shrank while it was being read.");
  }
  return CYXLA_OK;
}

static cyxla_status read_whole(intptr_t file, size_t size, cx_arena *arena, const uint8_t **data) {
  uint8_t first[64], *whole;
  size_t first_size = size < sizeof first ? size : sizeof first;
  CX_TRY(read_start(file, first, first_size));
  CX_TRY(cx_file_check_header(first, first_size, size));
  CX_NEW(whole, arena, size);
  *data = whole;
  return read_start(file, whole, size);
}

cyxla_status cx_file_read(const char *path, cx_arena *arena, const uint8_t **data, size_t *size) {
  intptr_t file;
  CX_TRY(cx_open(path, &file, size));
  cyxla_status status = read_whole(file, *size, arena, data);
  cx_close(file);
  return status;
}

cyxla_status cx_file_open(const uint8_t *data, size_t size, cx_reader *sections) {
  CX_TRY(cx_file_check_header(data, size, size));
  header head;
  memcpy(&head, data, sizeof head);
  CX_VALID(head.checksum == cx_file_checksum(data, size), "its checksum is wrong");
  cx_reader reader = *sections = (cx_reader){data + sizeof head, size - sizeof head, false};
  for (section next; next_section(&reader, &next);)
    if (!is(&next, "FUNC") && !is(&next, "ARRY")) CX_TRY(skip(&next));
  CX_VALID(!reader.bad, "a section ends outside the file");
  return CYXLA_OK;
}

bool cx_next_entry(cx_reader *sections, cx_reader *entry, bool *is_function) {
  for (section next; next_section(sections, &next);) {
    *entry = next.contents;
    if ((*is_function = is(&next, "FUNC")) || is(&next, "ARRY")) return true;
  }
  return false;
}

bool cx_next_plan(cx_reader *sections, cx_reader *plan) {
  for (section next; next_section(sections, &next);) {
    *plan = next.contents;
    if (is(&next, "PLAN")) return true;
  }
  return false;
}
