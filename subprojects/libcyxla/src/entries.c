/* An open file: lists its functions and arrays, and finds them by name. */
#include "load.h"
#include "os.h"
#include "signature.h"

typedef struct {
  cyxla_entry entry;
  cyxla_spec array;
  cx_function_file function;
} item;

struct cyxla_file {
  cx_arena arena; /* it holds the file's bytes, aligned, and this struct */
  cx_reader sections;
  size_t count;
  item *items;
};

static cyxla_status read_item(cx_reader entry, bool is_function, cx_arena *arena, item *out) {
  out->entry.struct_size = sizeof out->entry;
  if (is_function) {
    CX_TRY(cx_function_read(entry, &out->function));
    CX_COPY(out->entry.name, arena, out->function.name.data, out->function.name.size);
    return CYXLA_OK;
  }
  CX_TRY(cx_spec_read(&entry, arena, &out->array));
  cx_reader data = cx_blob(&entry);
  CX_VALID(!entry.bad && data.size == out->array.bytes, "an array does not match its shape");
  out->entry = (cyxla_entry){sizeof out->entry, out->array.name, &out->array, data.data};
  return CYXLA_OK;
}

/* On success the file takes the arena over. */
static cyxla_status list(const uint8_t *data, size_t size, cx_arena *arena, cyxla_file **out) {
  cyxla_file *file;
  CX_NEW(file, arena, 1);
  CX_TRY(cx_file_open(data, size, &file->sections));
  cx_reader rest = file->sections, entry;
  bool is_function;
  while (cx_next_entry(&rest, &entry, &is_function)) file->count++;
  CX_NEW(file->items, arena, file->count);
  rest = file->sections;
  for (item *next = file->items; cx_next_entry(&rest, &entry, &is_function); next++)
    CX_TRY(read_item(entry, is_function, arena, next));
  file->arena = *arena;
  *out = file;
  return CYXLA_OK;
}

cyxla_status cyxla_file_open_memory(const void *data, size_t size, cyxla_file **out) {
  CX_REQUIRE(out);
  *out = NULL;
  CX_REQUIRE(data);
  CX_TRY(cx_file_check_header(data, size, size));
  cx_arena arena = {0};
  const uint8_t *copy;
  CX_COPY(copy, &arena, data, size);
  cyxla_status status = list(copy, size, &arena, out);
  if (status != CYXLA_OK) cx_arena_free(arena);
  return status;
}

cyxla_status cyxla_file_open(const char *path, cyxla_file **out) {
  CX_REQUIRE(out);
  *out = NULL;
  CX_REQUIRE(path);
  cx_arena arena = {0};
  const uint8_t *data = NULL;
  size_t size = 0;
  cyxla_status status = cx_file_read(path, &arena, &data, &size);
  if (status == CYXLA_OK) status = list(data, size, &arena, out);
  if (status == CYXLA_OK) return status;
  cx_arena_free(arena);
  return cx_fail(status, "%s: %s", path, cyxla_last_error());
}

void cyxla_file_close(cyxla_file *file) {
  if (file) cx_arena_free(file->arena);
}

size_t cyxla_file_count(const cyxla_file *file) { return file ? file->count : 0; }

const cyxla_entry *cyxla_file_entry(const cyxla_file *file, size_t index) {
  return index < cyxla_file_count(file) ? &file->items[index].entry : NULL;
}

static cyxla_status find(const cyxla_file *file, const char *name, bool is_array,
                         const item **out) {
  for (*out = file->items; *out < file->items + file->count; ++*out) {
    if (strcmp((*out)->entry.name, name)) continue;
    if (((*out)->entry.array != NULL) == is_array) return CYXLA_OK;
    return cx_fail(CYXLA_INVALID_ARGUMENT, "'%.200s' is %s.", name,
                   is_array ? "a function. Use cyxla_file_load" : "an array. Use cyxla_file_array");
  }
  cx_say("The file has nothing named '%.200s'. It holds:", name);
  for (size_t index = 0; index < file->count && index < 20; index++)
    cx_say("%s%s '%.100s'", cyxla_last_error(), index ? "," : "", file->items[index].entry.name);
  return cx_fail(CYXLA_NOT_FOUND, "%s%s.", cyxla_last_error(),
                 file->count > 20 ? ", and more" : "");
}

cyxla_status cyxla_file_load(const cyxla_file *file, const char *name, const cyxla_options *options,
                             cyxla_executable **out) {
  CX_REQUIRE(out);
  *out = NULL;
  CX_REQUIRE(file);
  if (!name) return cx_load_first(file->sections, options, out);
  const item *found;
  CX_TRY(find(file, name, false, &found));
  return cx_load_function(&found->function, options, out);
}

cyxla_status cyxla_file_array(const cyxla_file *file, const char *name, const cyxla_entry **out) {
  CX_REQUIRE(out);
  *out = NULL;
  CX_REQUIRE(file);
  CX_REQUIRE(name);
  const item *found;
  CX_TRY(find(file, name, true, &found));
  *out = &found->entry;
  return CYXLA_OK;
}
