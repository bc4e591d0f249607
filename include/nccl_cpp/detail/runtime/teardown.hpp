#pragma once

#include <algorithm>
#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/base/async_call.hpp"
#include "nccl_cpp/detail/runtime/resources.hpp"
#include "nccl_cpp/detail/runtime/scratch.hpp"

// How a rank ends: close, abort, revoke and detach.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline constexpr const char* slow_release =
    "NCCL has not released the communicator, for which it waits until each CUDA graph that "
    "captured it is destroyed, the GPU is idle and the other ranks close theirs";

[[gnu::cold]] inline void abort_rank(const RankPtr& rank, const char* reason, CallSite site) {
  abort_with(rank, {Fault::Kind::error, concat(reason, " (", site, ")")});
}

[[gnu::cold]] inline void revoke(const RankPtr& rank, const Context& context) {
  context.attempt([&] { rank->backend.library().require_with_header(Feature::revoke); });
  if (rank->lifecycle.is_borrowed()) context.refuse("a borrowed handle is for its owner to revoke");
  AbortTask task(rank, AbortMode::revoke);
  rank->lifecycle.report_error();
  rank->fail({Fault::Kind::error, concat("the communicator was revoked (", context.site, ")")});
  context.attempt([&] { std::move(task).start(); });
  abort_failed(rank);
}

/// Whether a rank on another device has work, for which a free would wait.
inline bool has_busy_peer_device(const Rank& rank) {
  return process::registry().any([&](const Rank& other) {
    return &other.backend == &rank.backend && other.device != rank.device &&
           !other.lifecycle.is_stopped() && process::streams().may_be_running(other);
  });
}

/// Aborts a failed rank, even a revoked one. False if NCCL takes longer than `deadline` to free it.
/// A free that has to wait for the caller's next steps is left to happen after them.
[[gnu::cold]] inline bool dispose(const RankPtr& rank, const Deadline& deadline) {
  if (!rank->lifecycle.is_released()) abort_failed(rank);
  Lifecycle& lifecycle = rank->lifecycle;
  const unsigned deferrals = lifecycle.deferred_frees();
  return deadline.poll([&] {
    lifecycle.reopen();
    if (lifecycle.stage() == Stage::live) abort_failed(rank);
    const Stage stage = lifecycle.stage();
    if (stage == Stage::freed || stage == Stage::abandoned || process::is_exiting()) return true;
    // The first deferral may have been decided before the owner released the rank.
    return stage == Stage::aborting && rank->lifecycle.handle() == nullptr &&
           (lifecycle.deferred_frees() - deferrals > 1 ||
            AbortTask::must_defer_free(*rank, false) || has_busy_peer_device(*rank));
  });
}

/// Removes the rank from the runtime. A handle that it still has lives on.
[[gnu::cold]] inline void detach(Rank& rank) noexcept {
  // NCCL's teardown would release the rank's resources, but we never see that of a borrowed handle.
  if (rank.lifecycle.is_borrowed() && !rank.has_failed())
    ignore_errors(
        [&] { release_resources_of(rank, ResourceScope::all, rank.context("~Communicator", {})); });
  rank.lifecycle.release();
  dump_if_failed(rank);
  ignore_errors([&] { rank.leave(); });
  rank.children.reforming = nullptr;
  const Stage stage = rank.lifecycle.stage();
  // A failed rank is still `live` if no thread could be started to abort it.
  bool lives_on = stage == Stage::abort_requested || stage == Stage::abandoned ||
                  rank.lifecycle.is_leaked() || (stage == Stage::live && rank.has_failed());
  if (rank.lifecycle.is_borrowed()) {
    const std::unique_lock<CallLock> inside = rank.enter();
    lives_on = rank.lifecycle.take_handle() != nullptr;
  }
  if (rank.lifecycle.detach()) {
    // Work that goes on keeps its deadline, and still holds back the release of memory.
    const bool may_be_stuck = std::uncaught_exceptions() > 0 || rank.has_failed();
    process::streams().finish(rank, lives_on, lives_on && may_be_stuck);
    ignore_errors([&] {
      process::registry().add_detached(rank.shared_from_this());
      drop_detached();
    });
  }
  if (rank.lifecycle.is_borrowed()) rank.attachments.destroy_graphs();
  if (rank.watchdog) ignore_errors([&] { rank.watchdog->release(); });
  rank.scratch.release(rank, lives_on);
  if (!lives_on && rank.attachments.kernels() != nullptr) rank.attachments.kernels()->release();
  reclaim();
}

/// NCCL 2.32's destroy waits for the machine's other ranks to call theirs, which a lost rank never
/// does.
[[gnu::cold]] inline void await_destroy(const AsyncCall& destroy, Rank& rank,
                                        const Context& context, const Deadline& deadline) {
  Seconds give_up_at = Seconds::max();  // Set once a rank is known to be lost.
  for (bool has_warned = false; !context.attempt([&] { return destroy.await(); });) {
    if (deadline.passed()) {
      if (rank.size == 1 ||
          (rank.is_whole && rank.coordinator->is_closed_by_all(*rank.error_state)))
        context.raise(deadline.fault(": ", slow_release, "; it is leaked"));
      // This rank's work is over, and another may take as long as it likes to close.
      rank.coordinator->abandon_close(*rank.error_state, rank.rank);
      return warn(context, concat("not waiting any longer: ", slow_release));
    }
    // The destroy frees memory. A local peer that has closed already may have launched work on
    // another communicator, which waits for this thread. The destroy then ends in the background.
    if (deadline.waited() > Seconds(0.5) && has_busy_peer_device(rank)) return;
    const RankName exited = rank.coordinator->exited(*rank.error_state);
    if (exited.rank >= 0 || rank.has_failed())
      give_up_at = std::min(give_up_at, deadline.waited() + Seconds(2));
    if (deadline.waited() > give_up_at) {
      if (rank.has_failed())
        context.raise({Fault::Kind::error, rank.failure().text + "; the communicator is leaked"});
      return warn(context, concat(exited.text(),
                                  " has exited, or has stopped waiting for the others to close the "
                                  "communicator; it is leaked"));
    }
    if (deadline.waited() > Seconds(60) && !std::exchange(has_warned, true))
      warn(context, slow_release);
  }
}

/// The user's own graphs and raw calls can leave kernels that we do not see. A destroy would wait
/// for them, and could not be aborted any more. So this waits first, and fails the rank at the
/// deadline.
[[gnu::cold]] inline void await_unseen_work(const RankPtr& rank, const Deadline& deadline) {
  // `Host` can have no such work, and NCCL 1 no abort.
  if (rank->size == 1 || rank->backend.nccl2_api() == nullptr || !rank->can_abort() ||
      process::state().captures > 0 || has_other_work(*rank, false))
    return;
  const AsyncCall device = await_device_async(rank->backend, rank->device);
  while (!device.await() && !rank->has_failed()) {
    rank->poll();
    if (deadline.passed()) {
      rank->fail(deadline.fault(
          " waiting for the GPU's kernels, such as those of a CUDA graph or a raw NCCL call"));
    }
  }
}

/// Destroys the handle of a rank, unless it has failed.
[[gnu::cold]] inline void destroy_handle(const RankPtr& rank, const Context& context,
                                         const Deadline& deadline) {
  if (rank->has_failed()) return;
  const auto destroy = [self = rank->shared_from_this()] {
    ncclComm_t comm = [&] {
      const std::lock_guard<CallLock> lock(self->call_lock);
      return self->lifecycle.take_handle();
    }();
    process::state().exit.unless_exiting([&] {
      self->backend.init_helper_thread(self->device);
      self->attachments.destroy_graphs();
      self->backend.destroy(comm);
    });
  };
  std::optional<AsyncCall> destroying;
  try {
    if (!process::is_exiting()) {
      await_unseen_work(rank, deadline);
      // NCCL refuses to destroy a communicator that has an error, and frees nothing.
      rank->poll();
    }
    if (rank->has_failed()) rank->raise_failure(context);
    if (!rank->lifecycle.begin_destroy()) return;
    destroying.emplace(destroy);
  } catch (const Fault& fault) {
    // No thread could be started, so the handle is left to an abort, which is tried until it can.
    rank->lifecycle.cancel_destroy();
    fail_ranks(rank, *rank, fault, context);
  }
  rank->leave();
  await_destroy(*destroying, *rank, context, deadline);
}

/// Flushes and releases. The rank is released, or leaked, even if this throws.
[[gnu::cold]] inline void close_rank(const RankPtr& rank, const Context& context) {
  const Deadline whole(rank->timeout);
  const auto rest = [&] { return std::max(whole.left(), Seconds(0.2)); };
  std::exception_ptr error;
  try {
    const bool is_over =
        rank->lifecycle.is_error_reported() ||
        flush(rank, context,
              rank->lifecycle.is_borrowed() ? FlushScope::our_streams : FlushScope::all_streams);
    if (!rank->lifecycle.is_borrowed()) destroy_handle(rank, context, Deadline(rest()));
    if (!is_over && rank->lifecycle.stage() == Stage::freed && rank->has_failed())
      rank->raise_failure(context);
  } catch (const Error&) {
    error = std::current_exception();
  }
  std::string leak;
  if (!rank->lifecycle.is_borrowed() && rank->has_failed() &&
      rank->lifecycle.stage() != Stage::freed) {
    // An abort needs no other rank, so this wait is short. What the abort waits for, such as a
    // graph, may be the next thing that the caller destroys.
    if (!dispose(rank, Deadline(std::min(rest(), Seconds(5))))) leak = slow_release;
    if (rank->lifecycle.stage() == Stage::abandoned) leak = "it has failed and cannot be aborted";
  }
  detach(*rank);
  if (error) std::rethrow_exception(error);
  if (!leak.empty()) warn(context, leak + "; it is leaked");
}

[[gnu::cold]] inline void await_at_exit(Rank& rank, const Deadline& grace) {
  StreamTable& streams = process::streams();
  const DeviceGuard guard(rank.backend, rank.device);
  const auto is_over = [&] { return rank.has_failed() || !streams.is_seen_running(rank); };
  if (Deadline(std::min(grace.left(), rank.timeout.load())).poll(is_over)) return;
  rank.recorder.note_cut_off();
  warn(rank.context("exit", streams.call_in_flight(rank).site),
       "its work is still running, so other ranks may fail; wait for it first");
}

/// Waits for running work at exit. CUDA's shutdown would cut off work that other ranks may need,
/// and it comes before a static object's destructor. The wait is short, since the program may be
/// exiting because that work is stuck.
[[gnu::cold]] inline void prepare_exit() noexcept {
  process::state().exit.begin_exit();
  const Deadline grace(Seconds(5));
  for (const RankPtr& rank : process::registry().ranks()) {
    if (process::streams().may_be_running(*rank))
      ignore_errors([&] { await_at_exit(*rank, grace); });
  }
}

/// Registers a rank and returns the pointer through which it is owned. The `Communicator` and any
/// open group that holds its calls share that pointer; the last of them closes the rank.
[[gnu::cold]] inline RankPtr register_rank(const RankPtr& rank, const Context& context) {
  process::registry().add(rank);
  // CUDA and NCCL have started by now, so this runs before their own exit handlers.
  process::state().exit.install(prepare_exit);
  const int exceptions = std::uncaught_exceptions();
  const auto close = [rank, created = context.site, exceptions](Rank* /*same*/) noexcept {
    try {
      if (rank->is_inherited()) return process::registry().leak_after_fork(rank);
      if (rank->lifecycle.is_detached()) return;
      if (rank->lifecycle.is_borrowed()) return detach(*rank);
      // Its peers may never make the calls that its work is waiting for.
      if (std::uncaught_exceptions() > exceptions) {
        abort_rank(rank, destroyed_by_exception, created);
      }
      close_rank(rank, rank->context("~Communicator", created));
    } catch (const std::exception& error) {
      warn(error.what());
    }
  };
  return {rank.get(), close};
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
