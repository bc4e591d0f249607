#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include "nccl_cpp/communicator/group.hpp"
#include "nccl_cpp/core/parts.hpp"
#include "nccl_cpp/gpu/scratch.hpp"

namespace nccl_cpp::detail {

/// Queues an operation that NCCL lacks, in a group of its own: all of it, or none.
template <class = void>
class LazyComposite {
 public:
  /// `whole` is what the user called, and gives each step its context and element type.
  LazyComposite(const RankPtr& rank, const Call& whole, const StreamState& stream)
      : rank_(rank), whole_(whole), stream_(stream), level_(rank->backend, whole.context.site) {
    // A refusal must not depend on whether this rank has any step.
    admit(*rank, whole_, stream, Role::claim);
    whole_.context.attempt([&] { rank->backend.library().require(Feature::send_recv); });
  }

  /// It is leased until the group has launched.
  char* scratch(std::size_t bytes) {
    return queue_.leases.emplace_back(lease_scratch(*rank_, bytes, stream_.handle, whole_.context))
        .memory();
  }

  /// A call that moves or reduces `count` elements.
  [[nodiscard]] Call step(Operation operation, const void* in, void* out, std::size_t count) const {
    Call call = whole_;
    call.operation = operation;
    call.in = in;
    call.out = out;
    call.count = count;
    call.in_count = in != nullptr ? count : 0;
    call.out_count = out != nullptr ? count : 0;
    call.root = -1;
    call.extras.family = family_;
    if (operation != Operation::reduce && operation != Operation::reduce_scatter &&
        operation != Operation::all_reduce) {
      call.reduction = ReductionCode::none;
    }
    return call;
  }

  /// Both sides leave out what is empty.
  void add(Call call, Phase phase = Phase::first) {
    if (call.count == 0) return;
    call.extras.continues = std::exchange(has_step_, true);
    hold_back(queue_, rank_, call, stream_, Role::step, phase);
  }
  void send(const void* data, std::size_t count, int peer, Phase phase = Phase::first) {
    Call call = step(Operation::send, data, nullptr, count);
    call.to = peer;
    add(call, phase);
  }
  void recv(void* data, std::size_t count, int peer, Phase phase = Phase::first) {
    Call call = step(Operation::recv, nullptr, data, count);
    call.from = peer;
    add(call, phase);
  }

  /// `launch(call)` runs between the first and the last phase, with the device selected.
  void add_local(Call call, std::function<void(const Call&)> launch) {
    if (call.count == 0) return;
    if (rank_->is_checked) inspect(rank_->backend, call, stream_);
    queue_.add(rank_, call, stream_, Role::step, Phase::local);
    queue_.calls.back().task = std::move(launch);
  }

  /// Says how many elements go to `to`, or else come from `from`, even if none do.
  void claim(std::size_t count, int to, int from) {
    Call call = step(whole_.operation, nullptr, nullptr, count);
    call.in_count = call.out_count = count;
    call.to = to;
    call.from = from;
    queue_.add(rank_, call, stream_, Role::claim, Phase::first);
  }

  /// Launches it, unless it is inside a `Group`. It is recorded as `operation` of `count`.
  void finish(Operation operation, std::size_t count) {
    whole_.operation = operation;
    whole_.count = count;
    queue_.add(rank_, whole_, stream_, Role::claim, Phase::first);
    if (level_.is_outermost()) queue_.is_one_operation = true;
    level_.end(whole_.context);
  }

 private:
  const RankPtr& rank_;
  Call whole_;
  const StreamState& stream_;
  GroupLevel level_;
  Queue& queue_ = *process::open_queue;
  std::uint32_t family_ = static_cast<std::uint32_t>(queue_.calls.size()) + 1;
  bool has_step_ = false;
};
using Composite = LazyComposite<>;

/// Runs `build(composite)`. If the rank has failed, its kernels are stopped before that is thrown.
template <class Build>
void compose(const RankPtr& rank, const Call& whole, const StreamState& stream,
             const Build& build) try {
  Composite composite(rank, whole, stream);
  build(composite);
} catch (...) {
  stop_failed({rank});
  throw;
}

}  // namespace nccl_cpp::detail
