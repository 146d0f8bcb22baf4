// Custom calls as another library would write them, against jaxlib's own header.
#include <chrono>
#include <cstring>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Vector = ffi::Buffer<ffi::F64>;
using Result = ffi::ResultBuffer<ffi::F64>;

// Uses an attribute of every kind, and fails on a negative first element.
static ffi::Error Affine(Vector x, Result y, double scale, int32_t shift, bool negate,
                         std::string_view label, ffi::Span<const int64_t> offsets,
                         ffi::Dictionary nested) {
  if (x.typed_data()[0] < 0)
    return ffi::Error::InvalidArgument(std::string(label) + " got " +
                                       std::to_string(int(x.typed_data()[0])));
  for (size_t at = 0; at < x.element_count(); at++)
    y->typed_data()[at] = (negate ? -scale : scale) * x.typed_data()[at] + shift +
                          offsets[at % offsets.size()] + *nested.get<float>("extra");
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(affine, Affine,
                              ffi::Ffi::Bind()
                                  .Arg<Vector>()
                                  .Ret<Vector>()
                                  .Attr<double>("scale")
                                  .Attr<int32_t>("shift")
                                  .Attr<bool>("negate")
                                  .Attr<std::string_view>("label")
                                  .Attr<ffi::Span<const int64_t>>("offsets")
                                  .Attr<ffi::Dictionary>("nested"));

// Finishes later, on a thread of its own.
static ffi::Future Late(Vector x, Result y) {
  ffi::Promise promise;
  ffi::Future future(promise);
  std::thread([x, y, promise]() mutable {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    y->typed_data()[0] = x.typed_data()[0] + 1;
    if (x.typed_data()[0] < 0)
      promise.SetError(ffi::Error::Internal("too late"));
    else
      promise.SetAvailable();
  }).detach();
  return future;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(late, Late, ffi::Ffi::Bind().Arg<Vector>().Ret<Vector>());

// Copies its argument by way of two megabytes of stack.
static ffi::Error Deep(Vector x, Result y) {
  volatile double room[1 << 18];
  for (size_t at = 1 << 18; at--;) room[at] = x.typed_data()[0];
  y->typed_data()[0] = room[0];
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(deep, Deep, ffi::Ffi::Bind().Arg<Vector>().Ret<Vector>());

// Reaches for an entry of the API that no released version has.
extern "C" XLA_FFI_Error *futuristic(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start) return deep(frame);
  auto entries =
      reinterpret_cast<XLA_FFI_Error *(*const *)(void *)>(&frame->api->XLA_FFI_Error_Create);
  return entries[40](nullptr);
}

// Asks for the state that its instantiate stage would have left.
extern "C" XLA_FFI_Error *stateful(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start) return deep(frame);
  if (frame->stage != XLA_FFI_ExecutionStage_EXECUTE) return nullptr;
  XLA_FFI_TypeId type = {1};
  XLA_FFI_State_Get_Args arguments = {XLA_FFI_State_Get_Args_STRUCT_SIZE, nullptr, frame->ctx,
                                      XLA_FFI_ExecutionStage_INSTANTIATE, &type};
  return frame->api->XLA_FFI_State_Get(&arguments);
}

// Returns how many options this execution has. Older headers lack XLA_FFI_CustomOptions_Get.
extern "C" XLA_FFI_Error *count_options(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start) return deep(frame);
  auto *result = static_cast<double *>(static_cast<XLA_FFI_Buffer *>(frame->rets.rets[0])->data);
  struct {
    size_t struct_size;
    void *extension_start, *ctx;
    const XLA_FFI_Attrs *attrs;
  } arguments = {sizeof arguments, nullptr, frame->ctx};
  auto entries =
      reinterpret_cast<XLA_FFI_Error *(*const *)(void *)>(&frame->api->XLA_FFI_Error_Create);
  if (XLA_FFI_Error *error = entries[19](&arguments)) return error;
  *result = arguments.attrs->size;
  return nullptr;
}
