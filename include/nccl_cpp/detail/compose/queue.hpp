#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <functional>
#include <memory>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/call/dispatch.hpp"
#include "nccl_cpp/detail/call/group.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// How the user's memory of a copy is divided into rows.
struct Spacing {
  std::size_t rows = 1;
  std::size_t pitch = 0;

  [[nodiscard]] Rows of(const void* data, std::size_t bytes) const noexcept {
    return rows == 1 || bytes == 0 ? Rows::contiguous(data, bytes)
                                   : Rows{data, rows, bytes / rows, pitch};
  }
};

struct QueuedCall {
  QueuedCall(const Call& its_call, Rank* its_rank, const StreamState& its_stream, Role its_role,
             Phase its_phase) noexcept
      : call(its_call), rank(its_rank), stream(its_stream), role(its_role), phase(its_phase) {}

  /// An ordinary call, which the caller fills in.
  QueuedCall(Rank* its_rank, StreamState its_stream, bool call_is_direct) noexcept
      : rank(its_rank),
        stream(its_stream.copy()),
        role(Role::whole),
        is_direct(call_is_direct),
        phase(0) {}

  /// Whether this entry stands for a whole operation. Each operation has exactly one such entry.
  [[nodiscard]] bool is_operation() const noexcept { return call.extras.operation_id == 0; }
  [[nodiscard]] bool is_launched() const noexcept {
    return role == Role::whole || role == Role::step;
  }
  [[nodiscard]] bool is_copy() const noexcept {
    return role == Role::copy_in || role == Role::copy_out;
  }

  [[nodiscard]] Rows input() const noexcept { return spacing.of(call.in, call.in_bytes()); }
  [[nodiscard]] Rows output() const noexcept { return spacing.of(call.out, call.out_bytes()); }
  [[nodiscard]] Rows factor() const noexcept {
    return Rows::contiguous(call.extras.factor.on_device, call.factor_bytes());
  }

  // The union lets the constructor above leave the call uninitialised.
  union {
    Call call;
  };
  Rank* rank;
  StreamState stream;
  Role role;
  /// What `is_direct_call` said when the call was queued, where the test is cheap because the
  /// operation is known at compile time. The slow path leaves it false.
  bool is_direct = false;
  Phase phase;
  std::uint32_t task = 0;  // For a local step, its index in `Queue::tasks`.
  Spacing spacing;
};

/// One rank's part of a group on one stream.
struct RankStream {
  Rank* rank;
  StreamState stream;
  ncclComm_t comm;
  std::size_t last;     // The index of its last call, until the calls are sorted.
  Context last_call{};  // That call's context, from the launch on.

  [[nodiscard]] bool is_of(const Rank* other, const StreamState& on) const noexcept {
    return rank == other && stream.handle == on.handle && stream.backend == on.backend;
  }
};

/// All ranks must close their communicators in one order, which is the one in which they died.
inline void release_in_order(Vector<std::shared_ptr<void>>& owners) noexcept {
  for (std::shared_ptr<void>& owner : owners) owner.reset();
  owners.clear();
}

/// The calls that one thread's open groups hold back. It serves every backend.
struct Queue {
  Vector<QueuedCall> calls;
  Vector<RankPtr> ranks;       // Each rank of `calls`, once.
  Vector<RankStream> streams;  // Each rank and stream of `calls`. The latest call's comes last.
  Vector<std::shared_ptr<void>> owners;  // What died inside the group.
  Vector<Scratch::Lease> leases;
  Vector<std::function<void(const Call&)>> tasks;
  Vector<std::shared_ptr<LaunchStatus>> statuses;
  std::forward_list<CallConfig> configs;
  const CallConfig* config = nullptr;  // For the collectives that are made now.
  bool is_one_operation = false;       // No `Group` of the user's is open.
  /// Whether a call may have to be moved, paired with another or waited for.
  bool has_special_calls = false;
  GroupLevel* innermost = nullptr;
  const Runtime* runtime = nullptr;  // Null until the group has a call, or something to reclaim.

  /// Notes the rank and stream of the call that is added next, and makes room for that call.
  /// If it throws, the queue is as it was.
  [[gnu::noinline]] void add_stream(const RankPtr& rank, const StreamState& stream) {
    calls.make_room();
    streams.make_room();
    const bool is_known = !streams.empty() && streams.back().rank == rank.get();
    if (!is_known && !contains(ranks, rank)) {
      ranks.push_back(rank);
      runtime = &rank->runtime;
      rank->queued.add(1);
    }
    note_stream(*rank, stream, calls.size());
  }

  Call& add(const RankPtr& rank, const Call& call, const StreamState& stream, Role role,
            Phase phase) {
    add_stream(rank, stream);
    has_special_calls = has_special_calls || role != Role::whole || is_special(call);
    return calls.emplace_back(call, rank.get(), stream, role, phase).call;
  }

  std::shared_ptr<LaunchStatus> track_launch() {
    return statuses.emplace_back(new_shared<LaunchStatus>(LaunchStatus{calls.size()}));
  }

  /// Forgets all that was added since the queue had these sizes.
  void truncate(std::size_t call_count, std::size_t rank_count, std::size_t lease_count) noexcept {
    for (; !statuses.empty() && statuses.back()->first_call >= call_count; statuses.pop_back())
      statuses.back()->is_dropped = true;
    leases.truncate(lease_count);
    calls.truncate(call_count);
    streams.clear();
    for (std::size_t i = 0; i < call_count; ++i) note_stream(*calls[i].rank, calls[i].stream, i);
    for (; ranks.size() > rank_count; ranks.pop_back()) ranks.back()->queued.add(-1);
  }

 private:
  void note_stream(Rank& rank, const StreamState& stream, std::size_t call) {
    // Only the latest entries are searched. An older match is listed twice, which does no harm.
    constexpr std::size_t most_compared = 16;
    const std::size_t first = streams.size() - std::min(streams.size(), most_compared);
    std::size_t found = streams.size();
    while (found > first && !streams[found - 1].is_of(&rank, stream)) --found;
    if (found > first) streams.erase(&streams[found - 1]);
    streams.push_back({&rank, stream.copy(), rank.lifecycle.handle(), call});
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
