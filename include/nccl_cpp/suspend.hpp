#pragma once

#include <vector>

#include "nccl_cpp/communicator.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Waits for this rank's work, then gives back the GPU memory that NCCL can do without. All ranks
/// call it. Operations are refused until `resume`.
template <class B>
void suspend(const Communicator<B>& comm, CallSite site = CallSite::current()) {
  detail::set_suspended(detail::only(comm), true, site);
}
/// Takes that memory again. All ranks call it.
template <class B>
void resume(const Communicator<B>& comm, CallSite site = CallSite::current()) {
  detail::set_suspended(detail::only(comm), false, site);
}

/// The same for one thread that drives several ranks.
template <class B>
void suspend(const std::vector<Communicator<B>>& comms, CallSite site = CallSite::current()) {
  detail::set_suspended(comms, true, site);
}
template <class B>
void resume(const std::vector<Communicator<B>>& comms, CallSite site = CallSite::current()) {
  detail::set_suspended(comms, false, site);
}

/// How much GPU memory NCCL holds for this rank.
template <class B>
[[nodiscard]] MemoryStats memory_stats(const Communicator<B>& comm,
                                       CallSite site = CallSite::current()) {
  static_assert(detail::if_used<features::suspend, B>, "nccl_cpp: memory_stats needs NCCL 2.29.7");
  detail::Rank& rank = detail::require(detail::Access::state(comm), "memory_stats", site);
  return detail::query(
      rank, Feature::suspend, rank.context("memory_stats", site),
      [](detail::Backend& backend, ncclComm_t handle) { return backend.memory_stats(handle); });
}

NCCL_CPP_DETAIL_END_NAMESPACE
