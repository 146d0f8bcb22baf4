/* Writes the words, blobs and sections of docs/file-format.md, into room that the caller has. */
#ifndef WRITER_H
#define WRITER_H

#include "file.h"

typedef struct {
  uint8_t *start, *end;
} writer;

static inline void put_bytes(writer *out, const void *data, size_t size) {
  if (size) memcpy(out->end, data, size);
  memset(out->end + size, 0, -size % 8);
  out->end += size + -size % 8;
}

#define PUT_WORDS(out, ...) \
  put_bytes(out, (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}))

static inline void put_blob(writer *out, const void *data, size_t size) {
  PUT_WORDS(out, size);
  put_bytes(out, data, size);
}

static inline void put_text(writer *out, const char *text) { put_blob(out, text, strlen(text)); }

/* What the following statement writes becomes one blob. */
#define BLOB(out) \
  for (uint8_t *head = (PUT_WORDS(out, 0), (out)->end); head; \
       memcpy(head - 8, &(uint64_t){(uint64_t)((out)->end - head)}, 8), head = NULL)

static inline void put_tag(writer *out, const char *tag) { put_bytes(out, tag, 4); }

static inline writer begin_file(uint8_t *room) {
  writer out = {room, room};
  put_bytes(&out,
            "\x89"
            "CYXLA\r\n",
            8);
  PUT_WORDS(&out, 1, 0);
  return out;
}

/* Sets the header's size and checksum, and returns the size. */
static inline size_t seal_file(writer out) {
  uint64_t size = (uint64_t)(out.end - out.start);
  memcpy(out.start + 16, &size, sizeof size);
  uint32_t checksum = cx_file_checksum(out.start, size);
  memcpy(out.start + 12, &checksum, sizeof checksum);
  return size;
}

#endif
