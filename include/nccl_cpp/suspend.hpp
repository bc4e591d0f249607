#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "nccl_cpp/detail/compose/resources.hpp"

namespace nccl_cpp {
namespace detail {

template <class Communicators>
void set_suspended(const Communicators& comms, bool suspends, CallSite site) {
  static_assert(if_used<features::suspend, Communicators>,
                "nccl_cpp: suspend and resume need NCCL 2.29.7");
  const Operation operation = suspends ? Operation::suspend : Operation::resume;
  const auto ranks = ranks_for(Feature::suspend, comms, {name(operation), site});
  const Context context = context_for(ranks, {name(operation), site});
  std::vector<std::shared_ptr<ResourceOp>> resources;
  for (const RankPtr& rank : ranks) {
    if (!suspends && !rank->is_suspended) context.refuse("the communicator is not suspended");
    if (suspends) flush(rank, context, FlushScope::all_streams);
    resources.push_back(std::make_shared<ResourceOp>(
        ResourceOp{suspends ? ResourceOp::Kind::suspend : ResourceOp::Kind::resume}));
  }
  record_collective(ranks, operation, context);
  run_resource_ops(ranks, resources, context);
  for (const RankPtr& rank : ranks) {
    rank->is_suspended = suspends;
    rank->fast_path_epoch = UINT64_MAX;
  }
}

}  // namespace detail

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

}  // namespace nccl_cpp
