#pragma once

#include <algorithm>
#include <cstdio>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "nccl_cpp/detail/base/async_call.hpp"
#include "nccl_cpp/detail/runtime/handles.hpp"
#include "nccl_cpp/detail/runtime/monitor.hpp"
#include "nccl_cpp/detail/runtime/wait.hpp"

// How a rank ends: close, abort, revoke and detach.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline constexpr const char* slow_release =
    "NCCL has not released the communicator, for which it waits until each CUDA graph that "
    "captured it is destroyed, the GPU is idle and the other ranks close theirs";

inline void abort_rank(const RankPtr& rank, const char* reason, CallSite site) {
  rank->error_reported = true;
  rank->fail({Fault::Kind::error, concat(reason, " (", site, ")")});
  abort_failed({rank});
}

inline void revoke(const RankPtr& rank, const Context& context) {
  context.attempt([&] { rank->backend.library().require_with_header(Feature::revoke); });
  if (rank->borrowed) context.refuse("a borrowed handle is for its owner to revoke");
  AbortTask task(rank, AbortMode::revoke);
  rank->error_reported = true;
  rank->fail({Fault::Kind::error, concat("the communicator was revoked (", context.site, ")")});
  context.attempt([&] { std::move(task).start(); });
  abort_failed({rank});
}

/// Aborts a failed rank, even a revoked one. False if NCCL takes longer than `deadline` to free it.
/// A free that has to wait for the caller's next steps is left to happen after them.
inline bool dispose(const RankPtr& rank, const Deadline& deadline) {
  if (!rank->released) abort_failed({rank});
  const unsigned deferrals = rank->deferrals;
  return deadline.poll([&] {
    Stage stage = Stage::revoked;
    if (rank->stage.compare_exchange_strong(stage, Stage::live) || stage == Stage::live)
      abort_failed({rank});
    stage = rank->stage;
    if (stage == Stage::freed || stage == Stage::abandoned || process::registry().is_exiting)
      return true;
    // The first deferral may have been decided before the owner released the rank.
    return stage == Stage::aborting && rank->handle == nullptr &&
           (rank->deferrals - deferrals > 1 || AbortTask::must_defer_free(*rank, false));
  });
}

/// Removes the rank from the runtime. A handle that it still has lives on.
inline void detach(Rank& rank) noexcept {
  // NCCL's teardown would release the rank's resources, but we never see that of a borrowed handle.
  if (rank.borrowed && !rank.error_state->failed())
    ignore_errors(
        [&] { release_handles(rank, HandleScope::all, rank.context("~Communicator", {})); });
  rank.released = true;
  dump_if_failed(rank);
  ignore_errors([&] { rank.leave(); });
  const Stage stage = rank.stage;
  // A failed rank is still `live` if no thread could be started to abort it.
  bool lives_on = stage == Stage::abort_requested || stage == Stage::abandoned || rank.leaked ||
                  (stage == Stage::live && rank.error_state->failed());
  if (rank.borrowed) {
    const std::unique_lock<CallLock> inside = rank.enter();
    lives_on = rank.handle.exchange(nullptr) != nullptr;
  }
  process::registry().remove(rank, lives_on);
  if (rank.borrowed) process::registry().destroy_graphs(rank);
  if (rank.watchdog) ignore_errors([&] { rank.watchdog->release(); });
  if (void* byte = std::exchange(rank.barrier_byte, nullptr)) {
    defer_release({&rank.backend, rank.device, byte, nullptr});
  }
  for (ScratchBlock& block : rank.scratch) {
    // The graph that uses this block may live on with the handle.
    if ((block.is_in_user_graph || !block.graph.expired()) && lives_on) continue;
    if (void* memory = std::exchange(block.memory, nullptr))
      defer_release({&rank.backend, rank.device, memory, nullptr});
  }
  reclaim();
}

/// NCCL 2.32's destroy waits for the machine's other ranks to call theirs, which a lost rank never
/// does.
inline void await_destroy(const AsyncCall& destroy, Rank& rank, const Context& context,
                          const Deadline& deadline) {
  Seconds give_up_at = Seconds::max();  // Set once a rank is known to be lost.
  for (bool has_warned = false; !context.attempt([&] { return destroy.await(); });) {
    if (deadline.passed()) context.raise(deadline.fault(": ", slow_release, "; it is leaked"));
    const int exited_rank = rank.coordinator->exited_rank(*rank.error_state);
    if (exited_rank >= 0 || rank.error_state->failed())
      give_up_at = std::min(give_up_at, deadline.waited() + Seconds(2));
    if (deadline.waited() > give_up_at) {
      if (rank.error_state->failed())
        context.raise({Fault::Kind::error, rank.failure().text + "; the communicator is leaked"});
      return warn(context, concat("rank ", exited_rank,
                                  " exited without closing the communicator; it is leaked"));
    }
    if (deadline.waited() > Seconds(60) && !std::exchange(has_warned, true))
      warn(context, slow_release);
  }
}

/// Destroys the handle of a rank, unless it has failed.
inline void destroy_handle(const RankPtr& rank, const Context& context, const Deadline& deadline) {
  if (rank->error_state->failed()) return;
  // NCCL refuses to destroy a communicator that has an error, and frees nothing.
  if (!process::registry().is_exiting) rank->poll();
  if (rank->error_state->failed()) rank->raise_failure(context);
  Stage live = Stage::live;
  if (!rank->stage.compare_exchange_strong(live, Stage::freed)) return;
  rank->leave();
  const auto destroy = [self = rank->shared_from_this()] {
    ncclComm_t comm = (std::lock_guard<CallLock>(self->call_lock), self->handle.exchange(nullptr));
    process::registry().unless_exiting([&] {
      self->backend.init_helper_thread(self->device);
      process::registry().destroy_graphs(*self);
      self->backend.destroy(comm);
    });
  };
  await_destroy(context.attempt([&] { return AsyncCall(destroy); }), *rank, context, deadline);
}

/// Flushes and releases. The rank is released, or leaked, even if this throws.
inline void close_rank(const RankPtr& rank, const Context& context) {
  const Deadline whole(rank->timeout);
  const auto rest = [&] { return std::max(whole.left(), Seconds(0.2)); };
  std::exception_ptr error;
  try {
    const bool is_over =
        rank->error_reported ||
        flush(rank, context, rank->borrowed ? FlushScope::our_streams : FlushScope::all_streams);
    if (!rank->borrowed) destroy_handle(rank, context, Deadline(rest()));
    if (!is_over && rank->stage == Stage::freed && rank->error_state->failed())
      rank->raise_failure(context);
  } catch (const Error&) {
    error = std::current_exception();
  }
  std::string leak;
  if (!rank->borrowed && rank->error_state->failed() && rank->stage != Stage::freed) {
    // An abort needs no other rank, so this wait is short. What the abort waits for, such as a
    // graph, may be the next thing that the caller destroys.
    if (!dispose(rank, Deadline(std::min(rest(), Seconds(5))))) leak = slow_release;
    if (rank->stage == Stage::abandoned) leak = "it has failed and cannot be aborted";
  }
  detach(*rank);
  if (error) std::rethrow_exception(error);
  if (!leak.empty()) warn(context, leak + "; it is leaked");
}

/// Registers a rank and returns the pointer through which it is owned. The `Communicator` and any
/// open group that holds its calls share that pointer; the last of them closes the rank.
inline RankPtr register_rank(const RankPtr& rank, const Context& context) {
  rank->dump_folder = dump_folder();
  context.attempt([&] { Monitor::add_rank(rank); });
  const int exceptions = std::uncaught_exceptions();
  const auto close = [rank, created = context.site, exceptions](Rank* /*same*/) noexcept {
    try {
      if (rank->is_inherited()) return process::registry().leak_after_fork(rank);
      if (rank->detached) return;
      if (rank->borrowed) return detach(*rank);
      // Its peers may never make the calls that its work is waiting for.
      if (std::uncaught_exceptions() > exceptions) {
        abort_rank(rank, "an exception destroyed the communicator", created);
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
