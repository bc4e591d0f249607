#pragma once

#include "nccl_cpp/detail/base/push_macros.hpp"

#include "nccl_cpp.hpp"
#include "nccl_cpp/detail/host/instance.hpp"

#if NCCL_CPP_DETAIL_HEADER_ONLY
#include "nccl_cpp/detail/host/simulator.hpp"
#endif

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Selects the backend for tests, which simulates NCCL and CUDA without a GPU. Ranks and streams
/// are CPU threads of one process, and device memory is host memory. Any non-negative device index
/// exists, and `all_devices` gives four.
struct Host {};

/// Makes this rank's `nth_call` from now go wrong in the way that `fault` says. It counts the
/// operations and graph launches on `comm` from 1, and throws `InvalidArgument` for a lower number.
inline void inject_fault(const Communicator<Host>& comm, HostFault fault, long long nth_call = 1,
                         CallSite site = CallSite::current()) {
  detail::Rank& rank = detail::require(detail::Access::state(comm), "inject_fault", site);
  const detail::Context context = rank.context("inject_fault", site);
  if (nth_call < 1) context.refuse("calls count from 1, not from ", nth_call);
  const std::lock_guard<detail::CallLock> inside(rank.call_lock);
  static_cast<detail::HostInterface&>(rank.backend)
      .inject(rank.live_handle(context), fault, static_cast<std::uint64_t>(nth_call));
}

/// Returns what the whole process has done on `Host` so far, for a test to check.
inline HostStats host_stats() {
  return static_cast<detail::HostInterface&>(detail::host_backend()).stats();
}

NCCL_CPP_DETAIL_END_NAMESPACE

#include "nccl_cpp/detail/base/pop_macros.hpp"
