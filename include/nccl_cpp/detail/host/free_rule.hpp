#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <map>
#include <memory>

#include "nccl_cpp/detail/host/worker.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::host {

/// Makes a free wait for running work, as CUDA does. A function may be waiting for the thread that
/// frees, which `Host` cannot see. So where a GPU would hang, this warns and goes on.
class FreeRule {
 public:
  /// `busy` has the work that CUDA would wait for, by device.
  void await(const std::map<int, std::shared_ptr<DeviceWork>>& busy) {
    // A function may own a buffer, and would wait for itself.
    if (process::is_host_worker) return;
    const auto end = Clock::now() + std::chrono::seconds(1);
    int stuck = -1;
    for (const auto& [device, work] : busy) {
      if (work->gives_up_at(end) && stuck < 0) stuck = device;
    }
    if (stuck < 0) return;
    ++blocked_;
    warn(concat("a free has waited 1 s for a function on device ", stuck,
                "; on GPUs it waits until that kernel ends, and so deadlocks if the kernel waits "
                "for this thread")
             .c_str());
  }

  [[nodiscard]] std::size_t blocked() const noexcept { return blocked_; }

 private:
  std::atomic<std::size_t> blocked_{0};
};

}  // namespace detail::host
NCCL_CPP_DETAIL_END_NAMESPACE
