#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "nccl_cpp/detail/compose/group_order.hpp"
#include "nccl_cpp/detail/debug/profiling.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Hands one phase to each backend as a group. If a call throws, `at_fault` is left at its context.
inline Progress launch_phase(const Queue& queue, Phase phase, const Context*& at_fault) {
  const auto launch_on = [&](Backend& backend) {
    const Context* group = at_fault;
    for (const QueuedCall& queued : queue.calls) {
      if (&queued.rank->backend != &backend || queued.phase != phase) continue;
      at_fault = &queued.call.context;
      const bool is_shown = queued.is_operation() && !queue.is_one_operation;
      const ProfilerRange range(is_shown ? queued.rank->options.profiler : Profiler{}, queued.call);
      if (is_local(phase)) {
        const DeviceGuard guard(backend, queued.call.device);
        queue.tasks[queued.task](queued.call);
      } else if (queued.is_launched()) {
        launch_lowered(backend, queued.call);
      }
    }
    at_fault = group;
  };
  bool pending = false;
  for (auto rank = queue.ranks.begin(); rank != queue.ranks.end(); ++rank) {
    Backend& backend = (*rank)->backend;
    const auto same = [&](const RankPtr& other) { return &other->backend == &backend; };
    if (find_if(queue.ranks, same) != rank) continue;
    pending |= grouped(backend, [&] { launch_on(backend); }) == Progress::pending;
  }
  return pending ? Progress::pending : Progress::done;
}

/// Returns once a phase is on its streams, and records that in their trackers.
inline void note_phase(const Queue& queue, Phase phase, bool is_pending) {
  const QueuedCall* previous = nullptr;
  for (const QueuedCall& queued : queue.calls) {
    if (queued.phase != phase || !queued.is_launched()) continue;
    const std::uint32_t operation_id = queued.call.extras.operation_id;
    if (operation_id != 0 && previous != nullptr &&
        previous->call.extras.operation_id == operation_id)
      continue;
    previous = &queued;
    Rank& rank = *queued.rank;
    if (is_pending) rank.runtime.await_launch(rank, queued.call.comm, queued.call.stream);
    note_launch(rank, track_call(rank, queued.stream, queued.call.context));
    if (rank.watchdog) rank.runtime.follow_launch(rank, queued.call.stream, queued.call.context);
  }
}

inline std::string title_of(const Queue& queue, const Context& context) {
  if (queue.is_one_operation) return concat(queue.calls.back().call);
  std::size_t operations = 0;
  for (const QueuedCall& queued : queue.calls) operations += std::size_t{queued.is_operation()};
  return concat("Group of ", operations, " (", context.site, ")");
}

/// Launches a queue's calls and ends the group that is open on `outer`, whether or not it throws.
inline void launch_queue(Queue& queue, Backend& outer, Context context) {
  const Runtime& runtime = *queue.runtime;
  if (queue.ranks.size() == 1) context = queue.ranks.front()->context(context.name, context.site);
  // NCCL launches at the group's end, outside the range of any one call.
  const Profiler profiler =
      queue.ranks.empty() ? Profiler{} : queue.ranks.front()->options.profiler;
  const ProfilerRange range(profiler, profiler.begin != nullptr ? title_of(queue, context) : "");
  std::optional<CallLocks> locks;
  Phase last = 0;
  try {
    last = arrange(queue.calls);
    check_self_transfers(queue);
    if (!queue.configs.empty()) check_configured(queue);
    const auto each_operation = [&](const auto& visit) {
      for (const QueuedCall& queued : queue.calls) {
        if (queued.is_operation()) visit(*queued.rank, queued.call, queued.stream);
      }
    };
    each_operation([](Rank& rank, const Call& call, const StreamState& /*stream*/) {
      static_cast<void>(rank.live_handle(call.context));
    });
    runtime.record_and_compare(queue.calls, context);
    locks.emplace(queue.ranks);
    each_operation([&](Rank& rank, const Call& call, const StreamState& stream) {
      if (locks->has_all()) runtime.check_propagated_errors(rank, stream.handle);
      static_cast<void>(rank.live_handle(call.context));
    });
    each_operation([](Rank& rank, const Call& call, const StreamState& stream) {
      track_call(rank, stream, call.context);
      rank.call_lock.begin_call(rank.launches, CallKind::call);
    });
  } catch (...) {
    ignore_errors([&] { outer.group_end(); });
    throw;
  }

  const Context* at_fault = &context;
  bool outer_is_open = true;
  bool has_begun = false;
  try {
    for (Phase phase = 0; phase <= last; ++phase) {
      for (const RankPtr& rank : queue.ranks) {
        if (has_begun && rank->error_state->failed()) throw Fault{};  // The rank has the cause.
      }
      bool is_pending = launch_phase(queue, phase, at_fault) == Progress::pending;
      if (std::exchange(outer_is_open, false)) is_pending |= outer.group_end() == Progress::pending;
      note_phase(queue, phase, is_pending);
      has_begun = true;
    }
  } catch (Fault& fault) {
    if (outer_is_open) ignore_errors([&] { outer.group_end(); });
    if (queue.ranks.empty()) context.raise(fault);
    if (has_begun && fault.is_refusal()) fault.kind = Fault::Kind::error;
    runtime.raise_group_fault(queue, fault, *at_fault);
  }
}

/// Ends an outermost group. If a rank has failed, its kernels are stopped before the error is
/// thrown.
inline void launch_group(Queue& queue, Backend& outer, const Context& context) try {
  launch_queue(queue, outer, context);
  queue.statuses.clear();
  queue.runtime->wait_for_barriers(queue);
} catch (...) {
  queue.runtime->abort_failed(queue.ranks);
  throw;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
