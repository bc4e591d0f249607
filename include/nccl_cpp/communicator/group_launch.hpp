#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "nccl_cpp/communicator/dispatch.hpp"
#include "nccl_cpp/core/independence.hpp"

namespace nccl_cpp::detail {

/// Pairs each rank's sends to itself with its receives from itself, in order.
template <class = void>
void check_self_transfers(const Queue& queue) {
  const auto end = queue.calls.end();
  const auto either = [](const QueuedCall& queued) {
    return sends_to_self(queued.call) || receives_from_self(queued.call);
  };
  if (std::none_of(queue.calls.begin(), end, either)) return;
  for (const RankPtr& rank : queue.ranks) {
    const auto next = [&](auto from, bool (*is_half)(const Call&) noexcept) {
      return std::find_if(from, end, [&](const QueuedCall& queued) {
        return queued.rank == rank.get() && is_half(queued.call);
      });
    };
    auto send = next(queue.calls.begin(), sends_to_self);
    auto recv = next(queue.calls.begin(), receives_from_self);
    for (; send != end || recv != end;
         send = next(send + 1, sends_to_self), recv = next(recv + 1, receives_from_self)) {
      check_self_transfer(send != end ? &send->call : nullptr, recv != end ? &recv->call : nullptr);
    }
  }
}

/// Records a queue's calls. Those of checked ranks are refused if they depend on each other, and
/// are compared with the other ranks'.
template <class = void>
void record_and_compare(const Queue& queue, const Context& context) {
  std::vector<Call> checked;
  for (const QueuedCall& queued : queue.calls) {
    if (queued.rank->is_checked || queued.rank->backend.is_strict()) checked.push_back(queued.call);
  }
  context.attempt([&] { check_independent(checked); });
  std::vector<Comparison> comparisons;
  for (const QueuedCall& queued : queue.calls) {
    if (!queued.rank->is_compared()) {
      queued.rank->recorder.note(queued.call);
      continue;
    }
    const auto own = std::find_if(comparisons.rbegin(), comparisons.rend(),
                                  [&](const Comparison& one) { return one.is_of(queued.rank); });
    (own != comparisons.rend()
         ? *own
         : comparisons.emplace_back(*queued.rank, queued.rank->context(context.name, context.site)))
        .add(queued.call);
  }
  for (Comparison& comparison : comparisons) comparison.submit();
  for (Comparison& comparison : comparisons) comparison.await();
}

/// NCCL drops a whole group that fails, so all of its ranks fail.
template <class = void>
[[noreturn]] void raise_group_fault(const Queue& queue, const Fault& fault,
                                    const Context& context) {
  const auto failed = [](const RankPtr& rank) { return rank->fate->failed(); };
  const auto found = std::find_if(queue.ranks.begin(), queue.ranks.end(), failed);
  if (found == queue.ranks.end() && fault.is_refusal()) context.raise(fault);
  // After an interruption, NCCL's error is only its echo.
  const Fault cause = found != queue.ranks.end() ? (*found)->failure() : fault;
  const auto at_fault = [&](const QueuedCall& queued) { return &queued.call.context == &context; };
  const auto call = std::find_if(queue.calls.begin(), queue.calls.end(), at_fault);
  if (call != queue.calls.end()) call->rank->fail(cause);
  for (const RankPtr& rank : queue.ranks) {
    rank->fail(cause);
    rank->given_up = true;
  }
  const Rank& first = call != queue.calls.end() ? *call->rank : *queue.ranks.front();
  context.raise(first.with_history(first.failure()));
}

/// Launches a queue's calls and ends the group that is open on `outer`, whether or not it throws.
template <class = void>
void launch_queue(const Queue& queue, Backend& outer, Context context) {
  if (queue.ranks.size() == 1) context = queue.ranks.front()->context(context.name, context.site);
  // NCCL launches at the group's end, outside the range of any one call.
  const ProfilerRange range(
      queue.ranks.empty() ? Profiler{} : queue.ranks.front()->options.profiler, "Group of ",
      queue.calls.size(), " (", context.site, ")");
  std::optional<Gates> gates;
  try {
    check_self_transfers(queue);
    for (const QueuedCall& queued : queue.calls) {
      static_cast<void>(queued.rank->live_handle(queued.call.context));
    }
    record_and_compare(queue, context);
    gates.emplace(queue.ranks);
    for (const QueuedCall& queued : queue.calls) {
      if (gates->has_all()) check_for_contagion(*queued.rank, queued.call.stream);
      static_cast<void>(queued.rank->live_handle(queued.call.context));
    }
    for (const QueuedCall& queued : queue.calls) {
      label_lane(*queued.rank, queued.stream, queued.call.context);
      queued.rank->gate.begin_visit(queued.rank->launches, Visit::call);
    }
  } catch (...) {
    quietly([&] { outer.group_end(); });
    throw;
  }

  const Context* at_fault = &context;
  bool pending = false;
  bool outer_is_open = true;
  const auto launch_on = [&](Backend& backend) {
    for (const QueuedCall& queued : queue.calls) {
      if (&queued.rank->backend != &backend) continue;
      at_fault = &queued.call.context;
      const ProfilerRange own_range(queued.rank->options.profiler, queued.call);
      backend.launch(queued.call);
    }
    at_fault = &context;
  };
  try {
    for (auto rank = queue.ranks.begin(); rank != queue.ranks.end(); ++rank) {
      Backend& backend = (*rank)->backend;
      const auto same = [&](const RankPtr& other) { return &other->backend == &backend; };
      if (std::any_of(queue.ranks.begin(), rank, same)) continue;
      pending |= grouped(backend, [&] { launch_on(backend); }) == Progress::pending;
    }
    outer_is_open = false;
    pending |= outer.group_end() == Progress::pending;
    for (const QueuedCall& queued : queue.calls) {
      Rank& rank = *queued.rank;
      if (pending) settle_launch(rank, queued.call.comm, queued.call.stream);
      note_launch(rank, label_lane(rank, queued.stream, queued.call.context));
      if (rank.watchdog) rank.watchdog->follow(queued.call.stream, queued.call.context);
    }
  } catch (const Fault& fault) {
    if (outer_is_open) quietly([&] { outer.group_end(); });
    if (queue.ranks.empty()) context.raise(fault);
    raise_group_fault(queue, fault, *at_fault);
  }
}

}  // namespace nccl_cpp::detail
