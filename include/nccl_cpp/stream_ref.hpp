#pragma once

#include "nccl_cpp/detail/base/traits.hpp"
#include "nccl_cpp/detail/call/stream_state.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// A view of a stream: a `Stream`, a `cudaStream_t` (the default streams too), or an object that
/// converts to one or returns one from `get()`, such as `cuda::stream_ref`.
class StreamRef {
 public:
  StreamRef(cudaStream_t stream, detail::NullStream null = detail::null_stream) noexcept
      : state_{stream != nullptr                        ? stream
               : null == detail::NullStream::per_thread ? cudaStreamPerThread
                                                        : cudaStreamLegacy} {}

  template <class View, class = detail::IfStreamView<View>>
  StreamRef(const View& stream, detail::NullStream null = detail::null_stream)
      : StreamRef(detail::handle_of(stream), null) {}

  template <class B>
  StreamRef(const Stream<B>& stream) noexcept : state_(detail::Access::state(stream)) {}

  /// A null stream comes back as `cudaStreamLegacy` or `cudaStreamPerThread`.
  [[nodiscard]] cudaStream_t native_handle() const noexcept { return state_.handle; }

 private:
  friend struct detail::Access;
  detail::StreamState state_;
};

NCCL_CPP_DETAIL_END_NAMESPACE
