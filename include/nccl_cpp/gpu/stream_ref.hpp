#pragma once

#include <type_traits>
#include <utility>

#include "nccl_cpp/backend/backend.hpp"
#include "nccl_cpp/core/access.hpp"

namespace nccl_cpp {

template <class B>
class Stream;

namespace detail {

/// What a null stream means depends on how the caller's file is compiled, and NCCL cannot know.
/// This is used only as a default argument, so that each file gets its own answer.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
constexpr bool null_is_per_thread = true;
#else
constexpr bool null_is_per_thread = false;
#endif

struct StreamState {
  cudaStream_t handle = nullptr;  // Null only for an empty `Stream`.
  Backend* backend = nullptr;     // Null for a stream that no `Stream` owns.
  int device = -1;                // Likewise -1.

  /// As `Context::copy`.
  [[nodiscard]] StreamState copy() const noexcept { return {handle, backend, device}; }

  [[nodiscard]] bool is_default() const noexcept {
    return handle == cudaStreamLegacy || handle == cudaStreamPerThread;
  }

  /// Refuses a stream that is empty, or known not to be one of `expected` on `on_device`.
  void check(const Backend& expected, int on_device, const Context& context) const {
    if (handle == nullptr) context.refuse("the stream is empty or moved-from");
    if (backend == nullptr) return;
    if (backend != &expected) context.refuse("the stream belongs to another backend");
    if (device != on_device) {
      context.refuse("the stream is on device ", device, ", not on device ", on_device);
    }
  }
};

template <class T>
using IfGetsStream =
    std::enable_if_t<std::is_same_v<decltype(std::declval<const T&>().get()), cudaStream_t>, int>;

}  // namespace detail

/// A view of a stream: a `Stream`, a `cudaStream_t` (the default streams too), or anything whose
/// `get()` returns one, such as `cuda::stream_ref`.
class StreamRef {
 public:
  StreamRef(cudaStream_t stream, bool null_is_per_thread = detail::null_is_per_thread) noexcept
      : state_{stream != nullptr    ? stream
               : null_is_per_thread ? cudaStreamPerThread
                                    : cudaStreamLegacy} {}

  template <class View, detail::IfGetsStream<View> = 0>
  StreamRef(const View& stream, bool null_is_per_thread = detail::null_is_per_thread)
      : StreamRef(stream.get(), null_is_per_thread) {}

  template <class B>
  StreamRef(const Stream<B>& stream) noexcept : state_(detail::Access::state(stream)) {}

  /// A null stream comes back as `cudaStreamLegacy` or `cudaStreamPerThread`.
  [[nodiscard]] cudaStream_t native_handle() const noexcept { return state_.handle; }

 private:
  friend struct detail::Access;
  detail::StreamState state_;
};

namespace detail {

/// A stream parameter: a `StreamRef` that refuses another backend's `Stream` at compile time.
template <class B>
struct StreamArgument : StreamState {
  StreamArgument(StreamRef stream) noexcept : StreamState(Access::state(stream)) {}
  StreamArgument(cudaStream_t stream, bool per_thread = null_is_per_thread) noexcept
      : StreamArgument(StreamRef(stream, per_thread)) {}

  template <class View, IfGetsStream<View> = 0>
  StreamArgument(const View& stream, bool per_thread = null_is_per_thread)
      : StreamArgument(stream.get(), per_thread) {}

  template <class Other>
  StreamArgument(const Stream<Other>& stream) noexcept : StreamState(Access::state(stream)) {
    static_assert(std::is_same_v<Other, B>, "nccl_cpp: the stream belongs to another backend");
  }

  using Self = StreamArgument;
};

/// Spelled so that `B` is deduced from the communicator alone.
template <class B>
using StreamOn = typename StreamArgument<B>::Self;

}  // namespace detail
}  // namespace nccl_cpp
