#pragma once

#include "nccl_cpp/detail/backend/backend.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// A stream on the current device that waits for no other, for work of the library's own.
class TemporaryStream {
 public:
  [[gnu::cold]] explicit TemporaryStream(Backend& backend)
      : backend_(backend), handle_(backend.create_stream(0, cudaStreamNonBlocking)) {}
  TemporaryStream(const TemporaryStream&) = delete;
  TemporaryStream& operator=(const TemporaryStream&) = delete;
  /// This does not wait. CUDA finishes the stream's work after its destruction.
  [[gnu::cold]] ~TemporaryStream() {
    ignore_errors([&] { backend_.destroy_stream(handle_); });
  }

  [[nodiscard]] cudaStream_t handle() const noexcept { return handle_; }

 private:
  Backend& backend_;
  cudaStream_t handle_;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
