/* The .cyxla container. docs/file-format.md lays it down. */
#ifndef CX_FILE_H
#define CX_FILE_H

#include "arena.h"
#include "reader.h"

/* Views of a function's sections; an absent one has NULL data. */
typedef struct {
  cx_reader sections; /* all of them, for cx_next_plan */
  cx_reader name, signature, pattern, platform, stablehlo, compile_options, targets;
  cx_reader plugin_executable;
} cx_function_file;

/* Refuses a foreign, newer or truncated file by its first bytes. */
cyxla_status cx_file_check_header(const uint8_t *start, size_t start_size, size_t file_size);

/* Reads a file, unless those refuse it. */
cyxla_status cx_file_read(const char *path, cx_arena *arena, const uint8_t **data, size_t *size);

/* Checks the outside of a whole file, and gives its sections. */
cyxla_status cx_file_open(const uint8_t *data, size_t size, cx_reader *sections);

/* Advances through a file's sections to its next function or array. */
bool cx_next_entry(cx_reader *sections, cx_reader *entry, bool *is_function);

/* Finds the sections of an entry that is a function. */
cyxla_status cx_function_read(cx_reader entry, cx_function_file *out);

/* Advances through a function's sections to its next plan. */
bool cx_next_plan(cx_reader *sections, cx_reader *plan);

/* The checksum of a whole file of at least the header's size. */
uint32_t cx_file_checksum(const uint8_t *data, size_t size);

#endif
