#pragma once

#include <type_traits>
#include <utility>

#include "nccl_cpp/detail/base/checks.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

class Backend;

/// What a null stream means depends on how the caller's file is compiled, and NCCL cannot know.
/// `null_stream` is used only as a default argument, so that each file gets its own answer.
enum class NullStream : bool { legacy, per_thread };
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
constexpr NullStream null_stream = NullStream::per_thread;
#else
constexpr NullStream null_stream = NullStream::legacy;
#endif

struct StreamState {
  cudaStream_t handle = nullptr;  // Null only for an empty `Stream`.
  Backend* backend = nullptr;     // Null for a stream that no `Stream` owns.
  int device = -1;                // Likewise -1 for such a stream.
  // Without this, GCC passes the struct by writing 4 bytes and reading 8, which stalls the
  // processor.
  int padding = 0;

  /// Copies member by member, for the reason given at `Context::copy`.
  [[nodiscard]] StreamState copy() const noexcept { return {handle, backend, device}; }

  [[nodiscard]] bool is_default() const noexcept {
    return handle == cudaStreamLegacy || handle == cudaStreamPerThread;
  }

  /// Refuses a stream that is empty, or known not to be one of `expected` on `on_device`.
  void check(const Backend& expected, int on_device, const Context& context) const {
    if (handle == nullptr) context.refuse(refusals::empty_stream);
    if (backend == nullptr) return;
    if (backend != &expected) context.refuse("the stream belongs to another backend");
    check_same_device("stream", device, on_device, context);
  }
};

template <class View, std::enable_if_t<std::is_convertible_v<const View&, cudaStream_t>, int> = 0>
cudaStream_t handle_of(const View& view) {
  return view;
}
template <class View, std::enable_if_t<!std::is_convertible_v<const View&, cudaStream_t>, int> = 0>
auto handle_of(const View& view) -> decltype(cudaStream_t{view.get()}) {
  return view.get();
}

/// Another library's stream class.
template <class View>
using IfStreamView =
    std::enable_if_t<std::is_class_v<View>, decltype(handle_of(std::declval<const View&>()))>;

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
