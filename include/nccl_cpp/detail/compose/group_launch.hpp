#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/compose/group_order.hpp"
#include "nccl_cpp/detail/compose/staged_copies.hpp"
#include "nccl_cpp/detail/debug/profiling.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The backend's group that a `Group` has opened for raw calls. It is ended exactly once.
class OuterGroup {
 public:
  explicit OuterGroup(Backend& backend) noexcept : backend_(&backend) {}
  OuterGroup(const OuterGroup&) = delete;
  OuterGroup& operator=(const OuterGroup&) = delete;
  ~OuterGroup() {
    ignore_errors([&] { end(); });
  }

  [[nodiscard]] bool is_open_on(const Backend& backend) const noexcept {
    return backend_ == &backend;
  }

  Progress end() {
    return backend_ != nullptr ? std::exchange(backend_, nullptr)->group_end() : Progress::done;
  }

 private:
  Backend* backend_;
};

/// Hands a backend its calls of one phase. If one throws, `current` is left at it.
inline void launch_calls(const Queue& queue, Backend& backend, Phase phase, CurrentCall& current) {
  const CurrentCall group = current;
  for (const QueuedCall& queued : queue.calls) {
    if (&queued.rank->backend != &backend || queued.phase != phase) continue;
    current = {queued.rank, &queued.call.context};
    if (is_local(phase)) {
      const DeviceGuard guard(backend, queued.call.device);
      queue.tasks[queued.task](queued.call);
    } else if (queued.is_launched()) {
      launch_lowered(backend, queued.call);
    }
  }
  current = group;
}

/// Ends the outer group, and returns once the phase is on its streams.
inline void end_phase(const Queue& queue, OuterGroup& outer, bool is_pending) {
  is_pending |= outer.end() == Progress::pending;
  const Runtime& runtime = *queue.runtime;
  for (const RankStream& part : queue.streams) {
    if (is_pending) runtime.await_launch(*part.rank, part.comm, part.stream.handle);
    runtime.end_launch(*part.rank, part.stream, part.rank->device, part.last_call);
  }
}

/// Records and launches the calls of a group for which `can_launch_in_one_pass` is true.
[[gnu::flatten]] inline void launch_in_one_pass(const Queue& queue, Backend& backend,
                                                CurrentCall& current) {
  const CurrentCall group = current;
  for (const QueuedCall& queued : queue.calls) {
    current = {queued.rank, &queued.call.context};
    queued.rank->recorder.note(queued.call);
    launch_in_group(backend, queued.call, queued.is_direct);
  }
  current = group;
}

/// Launches one phase as a group of each backend.
inline void launch_phase(const Queue& queue, Phase phase, OuterGroup& outer, CurrentCall& current) {
  bool is_pending = false;
  for (const RankPtr& rank : queue.ranks) {
    Backend& backend = rank->backend;
    const auto same = [&](const RankPtr& other) { return &other->backend == &backend; };
    if (find_if(queue.ranks, same) != &rank) continue;
    const auto launch = [&] { launch_calls(queue, backend, phase, current); };
    if (outer.is_open_on(backend)) {
      launch();
    } else {
      is_pending |= grouped(backend, launch) == Progress::pending;
    }
  }
  end_phase(queue, outer, is_pending);
}

inline std::string title_of(const Queue& queue, const Context& context) {
  if (queue.is_one_operation) return concat(queue.calls.back().call);
  std::size_t operations = 0;
  for (const QueuedCall& queued : queue.calls) operations += std::size_t{queued.is_operation()};
  return concat("Group of ", operations, " (", context.site, ")");
}

inline void begin_launches(const Queue& queue) {
  for (const RankStream& part : queue.streams)
    queue.runtime->begin_launch(*part.rank, part.stream, part.rank->device, part.last_call);
}

/// Launches the phases up to `last`. Needs the call locks.
inline void launch_phases(const Queue& queue, Phase last, OuterGroup& outer, CurrentCall& current) {
  Phase phase = 0;
  try {
    launch_copies(queue, Role::copy_in);
    for (; phase <= last; ++phase) {
      for (const RankPtr& rank : queue.ranks) {
        if (phase > 0 && rank->has_failed()) throw Fault{};  // The rank has the cause.
      }
      launch_phase(queue, phase, outer, current);
    }
    launch_copies(queue, Role::copy_out);
  } catch (Fault& fault) {
    if (phase > 0 && fault.is_refusal()) fault.kind = Fault::Kind::error;
    throw;
  }
}

/// Runs `launch(current)` under the call locks, and ends the outer group under them too.
template <class Launch>
void launch_locked(const Queue& queue, OuterGroup& outer, const Context& context,
                   const Launch& launch) {
  launch_on(queue.ranks, context, [&](CurrentCall& current) {
    try {
      begin_launches(queue);
      launch(current);
    } catch (...) {
      ignore_errors([&] { outer.end(); });
      throw;
    }
  });
}

/// Whether the group has only calls that would take the fast path outside it.
inline bool can_launch_in_one_pass(const Queue& queue, const Backend& backend) noexcept {
  return !queue.has_special_calls && queue.configs.empty() && backend.nccl2_api() != nullptr &&
         all_of(queue.ranks, [&](const RankPtr& rank) {
           return &rank->backend == &backend && rank->fast_path.is_allowed();
         });
}

/// Checks, sorts and launches any group.
[[gnu::noinline]] inline void launch_general(Queue& queue, OuterGroup& outer,
                                             const Context& context) {
  // NCCL launches at the group's end, so a range covers that, and each call only gets a mark in it.
  // The profiler is the user's code, which must not run under the call locks.
  const Profiler& profiler = queue.ranks.front()->options.profiler;
  const ProfilerRange range(profiler, profiler.begin != nullptr ? title_of(queue, context) : "");
  for (const QueuedCall& queued : queue.calls) {
    if (queued.is_operation() && !queue.is_one_operation)
      const ProfilerRange mark(queued.rank->options.profiler, queued.call);
  }

  const Phase last = arrange(queue.calls);
  check_self_transfers(queue);
  if (!queue.configs.empty()) check_configured(queue);
  for (const RankStream& part : queue.streams)
    static_cast<void>(part.rank->live_handle(part.last_call));
  queue.runtime->record_and_compare(queue.calls, context);
  const bool is_mixed = any_of(queue.ranks, [&](const RankPtr& rank) {
    return rank->is_non_blocking != queue.ranks.front()->is_non_blocking;
  });
  if (is_mixed || (queue.has_special_calls && queue.ranks.size() > 1)) sort_by_rank(queue);
  launch_locked(queue, outer, context,
                [&](CurrentCall& current) { launch_phases(queue, last, outer, current); });
}

/// Launches a queue's calls and ends the group that is open on `backend`, whether or not it throws.
/// If a rank has failed, its kernels are stopped before the error is thrown.
inline void launch_group(Queue& queue, Backend& backend, const Context& group) {
  const Context context =
      queue.ranks.size() == 1 ? queue.ranks.front()->context(group.name, group.site) : group.copy();
  for (RankStream& part : queue.streams)
    part.last_call = queue.calls[part.last].call.context.copy();
  aborting_on_error(queue.ranks, [&] {
    OuterGroup outer(backend);
    if (can_launch_in_one_pass(queue, backend)) {
      launch_locked(queue, outer, context, [&](CurrentCall& current) {
        launch_in_one_pass(queue, backend, current);
        end_phase(queue, outer, false);
      });
    } else {
      launch_general(queue, outer, context);
    }
    queue.statuses.clear();
    if (queue.has_special_calls) queue.runtime->wait_for_barriers(queue);
  });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
