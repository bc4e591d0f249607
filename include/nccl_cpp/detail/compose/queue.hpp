#pragma once

#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <functional>
#include <memory>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/call/group.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

struct QueuedCall {
  QueuedCall(const Call& its_call, Rank* its_rank, const StreamState& its_stream, Role its_role,
             Phase its_phase) noexcept
      : call(its_call), rank(its_rank), stream(its_stream), role(its_role), phase(its_phase) {}

  /// Whether this entry stands for a whole operation. Each operation has exactly one such entry.
  [[nodiscard]] bool is_operation() const noexcept { return call.extras.operation_id == 0; }
  [[nodiscard]] bool is_launched() const noexcept {
    return role == Role::whole || role == Role::step;
  }

  Call call;
  Rank* rank;
  StreamState stream;
  Role role;
  Phase phase;
  std::uint32_t task = 0;  // For a local step, its index in `Queue::tasks`.
};

/// The calls that one thread's open groups hold back. It serves every backend.
struct Queue {
  std::vector<QueuedCall> calls;
  std::vector<RankPtr> ranks;   // Each rank of `calls`, once.
  std::vector<RankPtr> owners;  // Communicators that died inside the group.
  std::vector<ScratchLease> leases;
  std::vector<std::function<void(const Call&)>> tasks;
  std::vector<std::shared_ptr<LaunchStatus>> statuses;
  std::forward_list<CallConfig> configs;
  const CallConfig* config = nullptr;  // For the collectives that are made now.
  bool is_one_operation = false;       // No `Group` of the user's is open.
  GroupLevel* innermost = nullptr;
  const Runtime* runtime = nullptr;  // Null until the group has a call, or something to reclaim.

  Call& add(const RankPtr& rank, const Call& call, const StreamState& stream, Role role,
            Phase phase) {
    const bool is_known = !calls.empty() && calls.back().rank == rank.get();
    if (!is_known && !contains(ranks, rank)) {
      ranks.push_back(rank);
      runtime = &rank->runtime;
      ++rank->queued;
    }
    return calls.emplace_back(call, rank.get(), stream, role, phase).call;
  }

  std::shared_ptr<LaunchStatus> track_launch() {
    return statuses.emplace_back(new_shared<LaunchStatus>(LaunchStatus{calls.size()}));
  }

  /// Forgets all that was added since the queue had these sizes.
  void truncate(std::size_t call_count, std::size_t rank_count, std::size_t lease_count) noexcept {
    for (; !statuses.empty() && statuses.back()->first_call >= call_count; statuses.pop_back())
      statuses.back()->is_dropped = true;
    while (leases.size() > lease_count) leases.pop_back();
    calls.erase(calls.begin() + static_cast<std::ptrdiff_t>(call_count), calls.end());
    for (; ranks.size() > rank_count; ranks.pop_back()) --ranks.back()->queued;
  }
};

/// Refuses a transfer from a rank to itself unless both halves are there and agree.
inline void check_self_transfer(const Call* send, const Call* recv) {
  if (send == nullptr || recv == nullptr) {
    const Call& call = send != nullptr ? *send : *recv;
    call.context.refuse("peer ", call.context.rank, " is this rank itself, which needs a matching ",
                        send != nullptr ? "recv" : "send", " in the same Group");
  }
  if (send->in_count != recv->out_count || send->element != recv->element) {
    recv->context.refuse("this rank sends itself ", send->in_count, " x ", send->element,
                         " but receives ", recv->out_count, " x ", recv->element);
  }
}

/// Refuses a call that this library cannot group with the first `count` of the queue.
inline void check_against_group(const Queue& queue, std::size_t count, const Call& call,
                                Phase phase, const Library& library) {
  for (std::size_t i = 0; library.limits_groups() && i < count; ++i) {
    const QueuedCall& earlier = queue.calls[i];
    if (!earlier.is_launched()) continue;
    call.context.attempt(
        [&] { library.require_for_group(earlier.call, call, earlier.phase == phase); });
  }
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
