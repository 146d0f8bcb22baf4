/* The .cyxla container. docs/file-format.md lays it down. */
#ifndef CX_FILE_H
#define CX_FILE_H

#include "reader.h"

/* Views of a function's sections; an absent one has NULL data. */
typedef struct {
  cx_reader sections; /* all of them, for cx_next_plan */
  cx_reader signature, platform, stablehlo, compile_options, targets, plugin_executable;
} cx_function_file;

/* Refuses a foreign, newer or truncated file by its first bytes. */
cyxla_status cx_file_check_header(const uint8_t *start, size_t start_size, size_t file_size);

/* Checks the whole file and finds its first function. */
cyxla_status cx_file_open(const uint8_t *data, size_t size, cx_function_file *out);

/* Advances through a function's sections to its next plan. */
bool cx_next_plan(cx_reader *sections, cx_reader *plan);

/* The checksum of a whole file of at least the header's size. */
uint32_t cx_file_checksum(const uint8_t *data, size_t size);

#endif
