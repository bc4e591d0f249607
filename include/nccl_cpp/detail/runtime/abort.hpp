#pragma once

#include <algorithm>
#include <mutex>
#include <thread>

#include "nccl_cpp/detail/base/threads.hpp"
#include "nccl_cpp/detail/debug/dump.hpp"
#include "nccl_cpp/detail/runtime/error_propagation.hpp"
#include "nccl_cpp/detail/runtime/watchdog_handler.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

enum class AbortMode : bool { abort, revoke };

/// Stops this process's ranks of one failed communicator, on a thread of its own: every step may
/// block for good, and then only that thread and the handles are lost.
///
/// Inside a group, NCCL's abort only sets the flags that end kernels and blocked calls, and the
/// group's end frees. Between the two, this waits until no thread can be inside NCCL with them.
class AbortTask {
 public:
  /// Takes on `rank` and its local peers, except those that another `AbortTask` already has.
  [[gnu::cold]] explicit AbortTask(const RankPtr& rank, AbortMode mode = AbortMode::abort)
      : AbortTask(rank->backend, mode) {
    // `rank` may be an owning pointer, and the last copy of that would close it on our thread.
    take_over(rank->shared_from_this());
    for (const RankPtr& other : process::registry().ranks()) {
      if (other->error_state == rank->error_state && !other->lifecycle.is_detached() &&
          !rank->lifecycle.is_borrowed())
        take_over(other);
    }
  }

  AbortTask(AbortTask&&) noexcept = default;
  AbortTask& operator=(AbortTask&&) = delete;
  /// If the task has not run, for lack of a thread or of memory, another may abort its ranks.
  [[gnu::cold]] ~AbortTask() {
    for (const RankPtr& rank : ranks_) rank->lifecycle.cancel_abort();
  }

  /// The communicator must have failed by now.
  [[gnu::cold]] void start() && {
    if (!ranks_.empty()) start_detached_thread([self = std::move(*this)]() mutable { self.run(); });
  }

  /// Whether the free of `rank` has to wait for something that its owner may do later: releasing a
  /// local peer, or ending other work on the device, for which `cudaFree` would wait.
  [[gnu::noinline, gnu::cold]] static bool must_defer_free(const Rank& rank, bool only_if_seen) {
    const auto is_still_owned = [&](const Rank& other) {
      return other.error_state == rank.error_state && !other.lifecycle.is_released();
    };
    return process::registry().any(is_still_owned) || has_other_work(rank, only_if_seen);
  }

 private:
  /// The public constructor delegates to this one, so that the destructor runs even if it throws.
  AbortTask(Backend& backend, AbortMode mode) : backend_(backend), mode_(mode) {}

  [[gnu::cold]] void take_over(const RankPtr& rank) {
    ranks_.push_back(rank);
    if (!rank->lifecycle.request_abort()) ranks_.pop_back();
  }

  [[gnu::cold]] void run() noexcept {
    bool is_revoked = false;
    ignore_errors([&] { is_revoked = stop_kernels() && mode_ == AbortMode::revoke; });
    for (const RankPtr& rank : ranks_) {
      // A handle that NCCL was told to abort is gone, even if a later step failed.
      if (mode_ == AbortMode::abort) rank->lifecycle.finish_abort();
      is_revoked ? rank->lifecycle.finish_revoke() : rank->lifecycle.abandon();
    }
    ranks_.clear();  // The destructor must not cancel a later task's abort of a revoked rank.
  }

  /// Returns whether NCCL was told to stop the ranks' kernels.
  [[gnu::cold]] bool stop_kernels() {
    backend_.init_helper_thread(ranks_.front()->device);
    // This comes before the kernels end, which would look like success to a thread that waits for
    // them.
    Vector<RankPtr> affected = propagate_errors();
    for (const RankPtr& rank : ranks_) dump_if_failed(*rank);
    for (const RankPtr& rank : ranks_) call_watchdog_handler(*rank);
    if (!ranks_.front()->can_abort()) {
      stop_waiting_kernels();
      return false;
    }
    if (!await_safe_to_abort(*ranks_.front())) return false;
    for (; !affected.empty(); affected = propagate_errors()) {
      for (const RankPtr& rank : affected) await_affected(rank);
    }
    stop_waiting_kernels();
    backend_.library().has(Feature::interrupt) ? interrupt() : abort_when_unlocked();
    return true;
  }

  /// The abort would corrupt this rank's work too, so its peers and its watchdog must learn of the
  /// failure first.
  [[gnu::cold]] static void await_affected(const RankPtr& rank) {
    if (rank->watchdog) AbortTask(rank).start();
    await_safe_to_abort(*rank);
    until([&] { return !rank->watchdog || rank->lifecycle.stage() != Stage::abort_requested; });
  }

  /// Waits until the other ranks can know of the failure. False if they never will.
  static bool await_safe_to_abort(const Rank& rank) {
    AbortSafety abort_safety{};
    until([&] {
      return (abort_safety = rank.coordinator->abort_safety(*rank.error_state)) !=
             AbortSafety::not_yet;
    });
    return abort_safety == AbortSafety::safe;
  }

  /// Aborts or revokes the ranks even while threads are blocked inside NCCL with them.
  [[gnu::cold]] void interrupt() {
    // A thread that only polls leaves by itself, and NCCL's abort would race with its poll.
    Deadline(Seconds(0.05)).poll([&] { return all(is_unlocked); });
    backend_.group_start();
    until([&] {
      // A rank that is being created gets its handle late.
      const bool all_unlocked = all(is_unlocked);
      for (const RankPtr& rank : ranks_) set_abort_flag(*rank);
      return all_unlocked;
    });
    for (const RankPtr& rank : ranks_) rank->attachments.destroy_graphs();
    if (mode_ == AbortMode::abort) {
      until([&] {
        if (all([](Rank& rank) { return !must_defer_free(rank, true); })) return true;
        for (const RankPtr& rank : ranks_) rank->lifecycle.defer_free();
        return false;
      });
      for (const RankPtr& rank : ranks_) await_waiting_kernels(*rank);
    }
    until([&] { return exit_.unless_exiting([&] { backend_.group_end(); }); });
    for (const RankPtr& rank : ranks_) {
      ncclComm_t revoked = rank->lifecycle.handle();
      if (revoked != nullptr) until([&] { return backend_.poll(revoked) == Progress::done; });
    }
  }

  void stop_waiting_kernels() const noexcept {
    for (const RankPtr& rank : ranks_) {
      if (WaitingKernels* kernels = rank->attachments.kernels()) kernels->stop();
    }
  }

  /// NCCL is about to unmap the windows, to which a kernel that has yet to start would write.
  void await_waiting_kernels(const Rank& rank) {
    if (rank.attachments.kernels() == nullptr) return;
    until([] { return process::state().captures == 0; });
    ignore_errors([&] {
      exit_.unless_exiting([&] {
        backend_.init_helper_thread(rank.device);
        backend_.await_device();
      });
    });
  }

  /// Calls NCCL's abort or revoke for the rank, unless that has been done.
  [[gnu::cold]] void set_abort_flag(Rank& rank) {
    if (mode_ == AbortMode::abort) {
      if (ncclComm_t comm = rank.lifecycle.take_handle())
        ignore_errors([&] { backend_.abort(comm); });
    } else if (rank.lifecycle.stage() == Stage::abort_requested) {
      backend_.revoke(rank.lifecycle.handle());
    }
    rank.lifecycle.begin_abort();
  }

  /// Aborts each rank once no thread is inside NCCL with it, for releases whose abort frees at
  /// once.
  [[gnu::cold]] void abort_when_unlocked() {
    until([&] { return abort_unlocked_ranks(); });
  }

  /// Returns whether all ranks are now freed.
  [[gnu::cold]] bool abort_unlocked_ranks() {
    for (const RankPtr& rank : ranks_) {
      if (rank->lifecycle.stage() != Stage::abort_requested || !is_unlocked(*rank)) continue;
      rank->lifecycle.begin_abort();
      rank->attachments.destroy_graphs();
      exit_.unless_exiting([&] { set_abort_flag(*rank); });
      rank->lifecycle.finish_abort();
    }
    return all([](Rank& rank) { return rank.lifecycle.stage() == Stage::freed; });
  }

  /// A thread that takes the call lock after this finds the failure, and stays out of NCCL.
  static bool is_unlocked(Rank& rank) {
    return std::unique_lock<CallLock>(rank.call_lock, std::try_to_lock).owns_lock();
  }

  template <class Predicate>
  [[nodiscard]] bool all(const Predicate& holds) const {
    return all_of(ranks_, [&](const RankPtr& rank) { return holds(*rank); });
  }

  template <class Predicate>
  [[gnu::cold]] static void until(const Predicate& done) {
    const auto start = Clock::now();
    while (!done()) {
      const Seconds waited = Clock::now() - start;
      waited < Seconds(1) ? back_off(waited) : std::this_thread::sleep_for(Seconds(0.02));
    }
  }

  ExitGuard& exit_ = process::state().exit;
  Backend& backend_;
  AbortMode mode_;
  Vector<RankPtr> ranks_;
};

/// Aborts those of the caller's `ranks` that have failed, and returns once their kernels have ended
/// or are found to be leaked. The kernels must not spin on while an exception unwinds, since a
/// destructor that calls `cudaFree` would wait for them for ever.
[[gnu::cold, gnu::noinline]] inline void abort_failed(RankList ranks) noexcept {
  ignore_errors([&] {
    Vector<RankPtr> failed;
    for (const RankPtr& rank : ranks) {
      if (rank->has_failed()) failed.push_back(rank);
    }
    for (const RankPtr& rank : failed) rank->lifecycle.release();
    for (const RankPtr& rank : failed) AbortTask(rank).start();
    StreamTable& streams = process::streams();
    Seconds limit(0.75);
    for (const RankPtr& rank : failed)
      limit = std::max(limit, rank->coordinator->grace() + Seconds(0.35));
    const Deadline deadline(limit);
    for (const RankPtr& rank : failed) {
      dump_if_failed(*rank);
      bool running = false;
      deadline.poll([&] {
        const Stage stage = rank->lifecycle.stage();
        // A stream that is being captured would look as if it ran for ever.
        running = process::open_capture == nullptr &&
                  (streams.is_seen_running(*rank) ||
                   (!rank->lifecycle.is_stopped() && streams.may_be_running(*rank)));
        return stage == Stage::abandoned || (stage != Stage::abort_requested && !running);
      });
      rank->lifecycle.set_leaked(running);
    }
  });
}

/// Fails the ranks with a cause that their owner is about to learn, and aborts them.
[[gnu::cold]] inline void abort_with(RankList ranks, const Fault& cause) {
  for (const RankPtr& rank : ranks) {
    rank->lifecycle.report_error();
    rank->fail(cause);
  }
  abort_failed(ranks);
}

/// Every fault inside a call on `ranks` ends here, without their call locks. A refusal is only
/// thrown. Anything else fails and aborts them all, since NCCL drops a whole group that fails and
/// only an abort ends a call that is blocked.
[[noreturn, gnu::cold]] inline void fail_ranks(RankList ranks, Rank& at_fault, const Fault& fault,
                                               const Context& context) {
  const RankPtr* failed = find_if(ranks, [](const RankPtr& rank) { return rank->has_failed(); });
  if (failed == ranks.end() && fault.is_refusal()) {
    for (const RankPtr& rank : ranks) {
      if (fault.nccl != ncclSuccess) rank->recorder.note_inexact();
    }
    context.raise(fault);
  }
  // If a rank had already failed, the fault is only a consequence of the abort.
  const Fault cause = failed != ranks.end() ? (*failed)->failure() : fault;
  at_fault.fail(cause);
  abort_with(ranks, cause);
  at_fault.raise_failure(context);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
