#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>

#include "nccl_cpp/detail/host/worker.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::host {

/// The unfinished work of some devices, by device.
using BusyDevices = std::map<int, std::shared_ptr<DeviceWork>>;

/// Makes a free wait for running work, as CUDA does. A function may be waiting for the thread that
/// frees, which `Host` cannot see. So where a GPU would hang, this warns and goes on.
class FreeRule {
 public:
  void await(const BusyDevices& busy, FunctionRef<bool()> must_stop) {
    // A function may own a buffer, and would wait for itself.
    if (process::is_host_worker) return;
    int stuck = -1;
    for (const auto& [device, work] : busy) {
      if (!work->await_or_give_up(must_stop) && stuck < 0) stuck = device;
    }
    if (stuck < 0) return;
    ++blocked_;
    warn(concat("a free has stopped waiting for a function on device ", stuck,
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
