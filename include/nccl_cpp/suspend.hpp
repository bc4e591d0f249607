#pragma once

#include <vector>

#include "nccl_cpp/communicator.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Waits for this rank's work, and then frees the GPU memory that NCCL can do without. Operations
/// throw `InvalidArgument` until `resume`. It wraps `ncclCommSuspend`, needs NCCL 2.29.7, and
/// blocks until all ranks have called it.
///
/// It throws `InvalidArgument` if the communicator is suspended already, and inside a `Group` or
/// the capture of a `Graph`. A `Timeout` or an `Error` fails the communicator.
template <class B>
void suspend(const Communicator<B>& comm, CallSite site = CallSite::current()) {
  detail::set_suspended(detail::only(comm), true, site);
}
/// Allocates again the memory that `suspend` freed. It wraps `ncclCommResume`, and blocks until all
/// ranks have called it. It throws `InvalidArgument` if the communicator is not suspended, and
/// otherwise what `suspend` throws.
template <class B>
void resume(const Communicator<B>& comm, CallSite site = CallSite::current()) {
  detail::set_suspended(detail::only(comm), false, site);
}

/// Suspends several ranks of one communicator at once, for one thread that drives them all.
template <class B>
void suspend(const std::vector<Communicator<B>>& comms, CallSite site = CallSite::current()) {
  detail::set_suspended(comms, true, site);
}
/// Resumes several ranks of one communicator at once, for one thread that drives them all.
template <class B>
void resume(const std::vector<Communicator<B>>& comms, CallSite site = CallSite::current()) {
  detail::set_suspended(comms, false, site);
}

/// Returns how much GPU memory NCCL holds for this rank. It wraps `ncclCommMemStats`, needs
/// NCCL 2.29.7, and involves no other rank. It throws the cause if the communicator has failed.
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
