/* The part of XLA's foreign function interface that cyxla uses, valid from FFI 0.2 on.
 * A struct xla_ffi_X mirrors XLA_FFI_X; a test compares every offset with jaxlib's header. */
#ifndef XLA_ABI_FFI_H
#define XLA_ABI_FFI_H

#include <stddef.h>
#include <stdint.h>

/* XLA's own numbers for element types. */
enum {
  XLA_PRED = 1,
  XLA_S8 = 2,
  XLA_S16 = 3,
  XLA_S32 = 4,
  XLA_S64 = 5,
  XLA_U8 = 6,
  XLA_U16 = 7,
  XLA_U32 = 8,
  XLA_U64 = 9,
  XLA_F16 = 10,
  XLA_F32 = 11,
  XLA_F64 = 12,
  XLA_C64 = 15,
  XLA_BF16 = 16,
  XLA_TOKEN = 17,
  XLA_C128 = 18
};

enum { XLA_FFI_BUFFER = 1 };
enum { XLA_FFI_ARRAY = 1, XLA_FFI_DICTIONARY = 2, XLA_FFI_SCALAR = 3, XLA_FFI_STRING = 4 };
enum { XLA_FFI_EXECUTE = 3 };
enum { XLA_FFI_METADATA_QUERY = 1 };
enum { XLA_FFI_UNKNOWN = 2, XLA_FFI_UNIMPLEMENTED = 12 };

/* Positions in xla_ffi_Api.functions. Later versions only append; the table is longer than any. */
enum {
  xla_ffi_Error_Create_slot = 0,
  xla_ffi_Error_GetDetails_slot = 1,
  xla_ffi_Error_Destroy_slot = 2,
  xla_ffi_State_Set_slot = 7,
  xla_ffi_State_Get_slot = 8,
  xla_ffi_ThreadPool_Schedule_slot = 11,
  xla_ffi_ThreadPool_NumThreads_slot = 12,
  xla_ffi_Future_Create_slot = 13,
  xla_ffi_Future_SetAvailable_slot = 14,
  xla_ffi_Future_SetError_slot = 15,
  xla_ffi_DeviceOrdinal_Get_slot = 17,
  xla_ffi_CustomOptions_Get_slot = 19, /* from FFI 0.5 */
  XLA_FFI_SLOTS = 64
};

#define XLA_FFI_HEAD \
  size_t struct_size; \
  void *extension_start

typedef struct xla_ffi_error xla_ffi_error;
typedef struct xla_ffi_future xla_ffi_future;
typedef xla_ffi_error *xla_ffi_function(void *arguments);

typedef struct {
  XLA_FFI_HEAD;
  int major_version;
  int minor_version;
} xla_ffi_Api_Version;

typedef struct {
  XLA_FFI_HEAD;
  xla_ffi_Api_Version api_version;
  const void *internal_api; /* functions for handlers that are built into XLA itself */
  xla_ffi_function *functions[XLA_FFI_SLOTS];
} xla_ffi_Api;

typedef struct {
  XLA_FFI_HEAD;
  int dtype;
  void *data;
  int64_t rank;
  const int64_t *dims;
} xla_ffi_Buffer;

typedef struct {
  const char *ptr;
  size_t len;
} xla_ffi_ByteSpan;

typedef struct {
  int dtype;
  const void *value;
} xla_ffi_Scalar;

typedef struct {
  int dtype;
  size_t size;
  const void *data;
} xla_ffi_Array;

typedef struct {
  XLA_FFI_HEAD;
  int64_t size;
  const int *types;
  xla_ffi_Buffer **args;
} xla_ffi_Args;

typedef struct {
  XLA_FFI_HEAD;
  int64_t size;
  const int *types;
  xla_ffi_Buffer **rets;
} xla_ffi_Rets;

/* Sorted by name. */
typedef struct {
  XLA_FFI_HEAD;
  int64_t size;
  int *types;
  xla_ffi_ByteSpan **names;
  void **attrs;
} xla_ffi_Attrs;

typedef struct {
  XLA_FFI_HEAD;
  const xla_ffi_Api *api;
  void *ctx;
  int stage;
  xla_ffi_Args args;
  xla_ffi_Rets rets;
  xla_ffi_Attrs attrs;
  xla_ffi_future *future; /* set by a handler that finishes later */
} xla_ffi_CallFrame;

/* Handlers insist on this struct_size, which leaves out the last field. */
#define XLA_FFI_CALL_FRAME_SIZE offsetof(xla_ffi_CallFrame, future)

typedef xla_ffi_error *xla_ffi_handler(xla_ffi_CallFrame *frame);

typedef struct {
  size_t struct_size;
  xla_ffi_Api_Version api_version;
  uint32_t traits;
} xla_ffi_Metadata;

/* Found at a frame's extension_start when the caller only asks for the handler's version. */
typedef struct {
  size_t struct_size;
  int type;
  void *next;
  xla_ffi_Metadata *metadata;
} xla_ffi_metadata_query;

typedef struct {
  XLA_FFI_HEAD;
  const char *message;
  int errc;
} xla_ffi_Error_Create_Args;

typedef struct {
  XLA_FFI_HEAD;
  xla_ffi_error *error;
  const char *message;
  int errc; /* absent before FFI 0.5 */
} xla_ffi_Error_GetDetails_Args;

typedef struct {
  XLA_FFI_HEAD;
  xla_ffi_error *error;
} xla_ffi_Error_Destroy_Args;

typedef struct {
  XLA_FFI_HEAD;
  void *ctx;
  void (*task)(void *data);
  void *data;
} xla_ffi_ThreadPool_Schedule_Args;

typedef struct {
  XLA_FFI_HEAD;
  void *ctx;
  int64_t *num_threads;
} xla_ffi_ThreadPool_NumThreads_Args;

typedef struct {
  XLA_FFI_HEAD;
  void *ctx;
  int32_t device_ordinal;
} xla_ffi_DeviceOrdinal_Get_Args;

typedef struct {
  XLA_FFI_HEAD;
  void *ctx;
  const xla_ffi_Attrs *attrs;
} xla_ffi_CustomOptions_Get_Args;

/* Creating a future and making it available take only the first of these two fields. */
typedef struct {
  XLA_FFI_HEAD;
  xla_ffi_future *future;
  xla_ffi_error *error;
} xla_ffi_Future_SetError_Args;

/* Makes the error that a handler returns. The message is copied. */
static inline xla_ffi_error *xla_ffi_fail(const xla_ffi_Api *api, int code, const char *message) {
  xla_ffi_Error_Create_Args arguments = {offsetof(xla_ffi_Error_Create_Args, errc) + sizeof(int),
                                         NULL, message, code};
  return api->functions[xla_ffi_Error_Create_slot](&arguments);
}

#endif
