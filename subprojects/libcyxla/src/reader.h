/* Reads the two things that files are made of: little-endian 64-bit words, and blobs, which are
 * a word of length and then bytes padded to a multiple of eight. Reading past the end gives zeros
 * and marks the reader as bad, so a caller may check once, after a whole record. */
#ifndef CX_READER_H
#define CX_READER_H

#include <stdbool.h>
#include <string.h>

#include "error.h"

typedef struct {
  const uint8_t *data;
  size_t size;
  bool bad;
} cx_reader;

static inline cx_reader cx_take(cx_reader *reader, uint64_t size) {
  if (size > reader->size || -size % 8 > reader->size - size) { /* a sum could wrap */
    reader->size = 0;
    reader->bad = true;
    return *reader;
  }
  cx_reader part = {reader->data, size, false};
  size += -size % 8;
  if (size) reader->data += size;
  reader->size -= size;
  return part;
}

static inline uint64_t cx_word(cx_reader *reader) {
  uint64_t word = 0;
  cx_reader part = cx_take(reader, sizeof word);
  if (part.size) memcpy(&word, part.data, sizeof word);
  return word;
}

static inline cx_reader cx_blob(cx_reader *reader) { return cx_take(reader, cx_word(reader)); }

/* A count of records of at least `words` words each. It cannot exceed what the rest could hold,
 * so nothing allocated for it is out of proportion to the file. */
static inline size_t cx_count(cx_reader *reader, size_t words) {
  uint64_t count = cx_word(reader);
  if (count <= reader->size / 8 / words) return count;
  cx_take(reader, UINT64_MAX);
  return 0;
}

static inline bool cx_equals(cx_reader blob, const char *text) {
  return blob.size == strlen(text) && (!blob.size || memcmp(blob.data, text, blob.size) == 0);
}

/* Arguments for "%.*s". */
#define CX_TEXT(blob) (int)((blob).size < 200 ? (blob).size : 200), (const char *)(blob).data

#define CX_VALID(condition, what) \
  do { \
    if (CX_UNLIKELY(!(condition))) \
      return cx_fail(CYXLA_CORRUPT, "The file is damaged: %s. Save it again.", what); \
  } while (0)

#endif
