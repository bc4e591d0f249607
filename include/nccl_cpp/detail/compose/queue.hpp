#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/call/capture.hpp"

namespace nccl_cpp::detail {

class GroupLevel;

/// Keeps a block of a rank's scratch memory from being given out again.
class ScratchLease {
 public:
  ScratchLease(Rank& rank, std::size_t block) noexcept : rank_(&rank), block_(block) {
    rank.scratch[block].is_leased = true;
  }
  ScratchLease(ScratchLease&& other) noexcept
      : rank_(std::exchange(other.rank_, nullptr)), block_(other.block_) {}
  ScratchLease& operator=(ScratchLease&&) = delete;
  ~ScratchLease() {
    if (rank_ != nullptr) rank_->scratch[block_].is_leased = false;
  }

  [[nodiscard]] char* memory() const noexcept {
    return static_cast<char*>(rank_->scratch[block_].memory);
  }

 private:
  Rank* rank_;
  std::size_t block_;
};

/// An operation that NCCL lacks is queued as claims, which are recorded and compared, and as steps,
/// which are launched. Any other is both in one. A use only names memory that a step writes.
enum class Role : std::uint8_t { whole, record, step, use };

/// A group launches its phases in turn from 0, each for all of its ranks. The even ones have NCCL's
/// calls, and the odd ones our kernels.
using Phase = std::uint32_t;
constexpr bool is_local(Phase phase) noexcept { return phase % 2 == 1; }

struct QueuedCall {
  QueuedCall(const Call& its_call, Rank* its_rank, const StreamState& its_stream, Role its_role,
             Phase its_phase) noexcept
      : call(its_call), rank(its_rank), stream(its_stream), role(its_role), phase(its_phase) {}

  /// Each operation has exactly one such entry.
  [[nodiscard]] bool is_operation() const noexcept { return call.extras.operation_id == 0; }
  [[nodiscard]] bool is_launched() const noexcept {
    return role == Role::whole || role == Role::step;
  }

  Call call;
  Rank* rank;
  StreamState stream;
  Role role;
  Phase phase;
  std::uint32_t task = 0;  // Of a local step.
};

/// Tells later whether the calls from `first_call` on were dropped instead of launched.
struct LaunchStatus {
  std::size_t first_call;
  bool is_dropped = false;
};

/// The calls that one thread's open groups hold back. It serves every backend.
struct Queue {
  std::vector<QueuedCall> calls;
  std::vector<RankPtr> ranks;  // Each rank of `calls`, once.
  std::vector<RankPtr> kept;   // Communicators that died inside the group.
  std::vector<ScratchLease> leases;
  std::vector<std::function<void(const Call&)>> tasks;
  std::vector<std::shared_ptr<LaunchStatus>> statuses;
  std::forward_list<CallConfig> configs;
  const CallConfig* config = nullptr;  // For the collectives that are made now.
  bool is_one_operation = false;       // No `Group` of the user's is open.
  GroupLevel* innermost = nullptr;

  Call& add(const RankPtr& rank, const Call& call, const StreamState& stream, Role role,
            Phase phase) {
    const bool is_known = !calls.empty() && calls.back().rank == rank.get();
    if (!is_known && std::find(ranks.begin(), ranks.end(), rank) == ranks.end()) {
      ranks.push_back(rank);
      ++rank->queued;
    }
    return calls.emplace_back(call, rank.get(), stream, role, phase).call;
  }

  std::shared_ptr<LaunchStatus> track_launch() {
    return statuses.emplace_back(std::make_shared<LaunchStatus>(LaunchStatus{calls.size()}));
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

namespace process {
/// Null unless the thread has a `Group` open.
NCCL_CPP_DETAIL_SHARED inline thread_local Queue* open_queue = nullptr;
}  // namespace process

inline void refuse_inside_group(const Context& context) {
  if (process::open_queue != nullptr) {
    context.refuse("not allowed inside an open Group, whose calls start only when it ends");
  }
}

/// Refuses what waits, or takes effect at once.
inline void refuse_inside_group_or_capture(const Context& context) {
  refuse_inside_capture(context);
  refuse_inside_group(context);
}

/// Refuses work that would overtake a call that the open group holds back, if `conflicts` with it.
template <class Predicate>
void refuse_to_overtake(const Context& context, const Predicate& conflicts) {
  if (process::open_queue == nullptr) return;
  for (const QueuedCall& queued : process::open_queue->calls) {
    if (conflicts(queued.call)) {
      context.refuse("this would run before the open Group's ", queued.call,
                     "; end the Group first");
    }
  }
}

inline void refuse_to_overtake(const Context& context, cudaStream_t stream) {
  refuse_to_overtake(context, [&](const Call& call) { return call.stream == stream; });
}

/// For a write to these bytes.
inline void refuse_to_overtake(const Context& context, const void* data, std::size_t bytes) {
  refuse_to_overtake(context, [&](const Call& call) {
    return overlap(data, bytes, call.in, call.in_bytes()) ||
           overlap(data, bytes, call.out, call.out_bytes()) ||
           overlap(data, bytes, call.extras.factor.on_device, call.factor_bytes());
  });
}

}  // namespace nccl_cpp::detail
