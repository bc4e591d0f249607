#pragma once

#include <atomic>

#include "nccl_cpp/detail/backend/backend.hpp"

namespace nccl_cpp::detail {

/// A captured graph. NCCL's teardown waits until it is destroyed, so any of its ranks may do that.
struct GraphExec {
  explicit GraphExec(Backend& its_backend) noexcept : backend(its_backend) {}

  void destroy() noexcept {
    if (void* graph = handle.exchange(nullptr))
      ignore_errors([&] { backend.destroy_graph(graph); });
  }

  Backend& backend;
  std::atomic<void*> handle{nullptr};
};

}  // namespace nccl_cpp::detail
