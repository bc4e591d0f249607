#pragma once

#include <memory>
#include <vector>

#include "nccl_cpp/detail/runtime/registry.hpp"

namespace nccl_cpp::detail {

/// What the capture of a `Graph` gathers besides its work.
struct CaptureState {
  std::shared_ptr<GraphExec> exec;
  /// Dies with the `Graph`, which its replay may outlive.
  std::shared_ptr<const void> life = std::make_shared<char>();
  // What died meanwhile: buffers and streams, and the owners of communicators and their handles.
  std::vector<DeferredRelease> kept{};
  std::vector<std::shared_ptr<void>> owners{};
};

namespace process {
/// Null unless the thread is capturing a `Graph`.
NCCL_CPP_DETAIL_SHARED inline thread_local CaptureState* open_capture = nullptr;
}  // namespace process

inline void refuse_inside_capture(const Context& context) {
  if (process::open_capture != nullptr)
    context.refuse(
        "not allowed while a Graph is captured, whose work runs only when it is launched");
}

/// For a call that waits for `stream`, which the user may also be capturing by hand.
inline void refuse_any_capture(Backend& backend, cudaStream_t stream, const Context& context) {
  refuse_inside_capture(context);
  if (backend.is_capturing(stream))
    context.refuse("it waits for its stream, and so cannot be captured");
}

}  // namespace nccl_cpp::detail
