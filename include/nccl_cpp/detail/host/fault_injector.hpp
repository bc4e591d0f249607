#pragma once

#include <cstdint>

#include "nccl_cpp/detail/base/fault.hpp"
#include "nccl_cpp/host_fault.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::host {

/// Makes one of a rank's future calls fail, die or stall.
class FaultInjector {
 public:
  void arm(HostFault fault, std::uint64_t nth_call) noexcept {
    fault_ = fault;
    calls_left_ = nth_call;
  }

  /// Counts a call, and throws if it is the one.
  void count_call() {
    if (calls_left_ == 0 || --calls_left_ != 0) return;
    if (fault_ == HostFault::dies) throw Fault{Fault::Kind::death, "it died of an injected fault"};
    if (fault_ == HostFault::fails)
      throw Fault{Fault::Kind::error, "an injected fault", ncclSystemError};
    is_stalled_ = true;
  }

  [[nodiscard]] bool is_stalled() const noexcept { return is_stalled_; }

 private:
  HostFault fault_ = HostFault::fails;
  std::uint64_t calls_left_ = 0;
  bool is_stalled_ = false;
};

}  // namespace detail::host
NCCL_CPP_DETAIL_END_NAMESPACE
