#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include "nccl_cpp/detail/runtime/scratch.hpp"
#include "nccl_cpp/group.hpp"
#include "nccl_cpp/parts.hpp"
#include "nccl_cpp/span.hpp"

namespace nccl_cpp::detail {

/// Queues an operation that NCCL lacks, in a group of its own: all of it, or none.
class Composite {
 public:
  /// `whole` is what the user called, and gives each step its context and element type.
  Composite(const RankPtr& rank, Call& whole, const StreamState& stream)
      : rank_(rank), whole_(whole), stream_(stream), level_(rank->backend, whole.context.site) {
    // This stands for all steps, so that a refusal does not depend on which ones a rank has.
    whole.extras.config = queue_.config;
    admit(*rank, whole, stream);
  }

  /// It is leased until the group has launched.
  char* scratch(std::size_t bytes) {
    return queue_.leases.emplace_back(lease_scratch(*rank_, bytes, stream_.handle, whole_.context))
        .memory();
  }

  /// Queues a collective on `count` elements, for the caller to complete.
  Call& step(Operation operation, const void* in, void* out, std::size_t count, Phase phase = 0) {
    Call& call = add(Role::step, phase, in, out, count);
    call.operation = operation;
    call.extras.continues = std::exchange(has_step_, true);
    if (operation > Operation::reduce && operation != Operation::reduce_scatter)
      call.reduction = ReductionCode::none;
    if (operation > Operation::barrier) call.extras.config = nullptr;
    return call;
  }

  // Both sides leave out a transfer that is empty.

  void send(const void* data, std::size_t count, int peer, Phase phase = 0) {
    if (count != 0) step(Operation::send, data, nullptr, count, phase).to = peer;
  }
  void recv(void* data, std::size_t count, int peer, Phase phase = 0) {
    if (count != 0) step(Operation::recv, nullptr, data, count, phase).from = peer;
  }

  /// `launch(call)` runs in an odd `phase`, with the device selected.
  Call& local_step(const void* in, void* out, std::size_t count, Phase phase,
                   std::function<void(const Call&)> launch) {
    queue_.tasks.push_back(std::move(launch));
    Call& call = add(Role::step, phase, in, out, count);
    queue_.calls.back().task = static_cast<std::uint32_t>(queue_.tasks.size() - 1);
    return call;
  }

  /// Whether anything looks at what `use` is told.
  [[nodiscard]] bool checks_uses() const noexcept {
    return rank_->is_checked || !level_.is_outermost();
  }
  /// Names memory that a local step reads or writes, though its call does not say so.
  void use(const Region& region, bool writes) {
    add(Role::use, 0, writes ? nullptr : region.data, writes ? region.data : nullptr, region.count)
        .element = region.element;
  }

  /// Says how many elements go to `to`, or else come from `from`, even if none do.
  void record(std::size_t count, int to, int from) {
    Call& call = add(Role::record, 0, nullptr, nullptr, count);
    call.reduction = ReductionCode::none;
    call.in_count = call.out_count = count;
    call.to = to;
    call.from = from;
  }

  /// Launches it, unless it is inside a `Group`. It is recorded as `operation` of `count`.
  /// `last` is even, and the same on all ranks, whichever steps they have.
  void finish(Operation operation, std::size_t count, Phase last = 0) {
    for (std::size_t i = first_; i < queue_.calls.size(); ++i) {
      const QueuedCall& queued = queue_.calls[i];
      if (queued.role == Role::record) continue;
      if (rank_->is_checked) inspect(rank_->backend, queued.call, stream_);
      if (queued.is_launched())
        check_against_group(queue_, i, queued.call, queued.phase, rank_->backend.library());
    }
    Call& call = queue_.add(rank_, whole_, stream_, Role::record, last);
    call.operation = operation;
    call.count = count;
    if (level_.is_outermost()) queue_.is_one_operation = true;
    level_.end(whole_.context);
  }

 private:
  Call& add(Role role, Phase phase, const void* in, void* out, std::size_t count) {
    Call& call = queue_.add(rank_, whole_, stream_, role, phase);
    call.in = in;
    call.out = out;
    call.in_count = in != nullptr ? count : 0;
    call.out_count = out != nullptr ? count : 0;
    call.count = count;
    call.root = -1;
    call.extras.operation_id = static_cast<std::uint32_t>(first_) + 1;
    return call;
  }

  const RankPtr& rank_;
  const Call& whole_;
  const StreamState& stream_;
  GroupLevel level_;
  Queue& queue_ = *process::open_queue;
  std::size_t first_ = queue_.calls.size();
  bool has_step_ = false;
};
/// Runs `build(composite)`. If the rank has failed, its kernels are stopped before that is thrown.
template <class Build>
void compose(const RankPtr& rank, Call& whole, const StreamState& stream, const Build& build) try {
  Composite composite(rank, whole, stream);
  build(composite);
} catch (...) {
  abort_failed({rank});
  throw;
}

}  // namespace nccl_cpp::detail
