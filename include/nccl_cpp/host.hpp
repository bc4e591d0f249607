#pragma once

#include "nccl_cpp.hpp"
#include "nccl_cpp/detail/host/instance.hpp"

#if NCCL_CPP_DETAIL_HEADER_ONLY
#include "nccl_cpp/detail/host/simulator.hpp"
#endif

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// The backend for tests: ranks and streams are CPU threads of one process, and device memory is
/// host memory. Any non-negative device index exists; `all_devices` gives four.
struct Host {};

/// Makes the rank's `nth_call` go wrong, counting operations and graph launches on `comm` from 1
/// and from now.
inline void inject_fault(const Communicator<Host>& comm, HostFault fault, long long nth_call = 1,
                         CallSite site = CallSite::current()) {
  detail::Rank& rank = detail::require(detail::Access::state(comm), "inject_fault", site);
  const detail::Context context = rank.context("inject_fault", site);
  if (nth_call < 1) context.refuse("calls count from 1, not from ", nth_call);
  const std::lock_guard<detail::CallLock> inside(rank.call_lock);
  static_cast<detail::CpuBackend&>(rank.backend)
      .inject(rank.live_handle(context), fault, static_cast<std::uint64_t>(nth_call));
}

NCCL_CPP_DETAIL_END_NAMESPACE
