#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/threads.hpp"
#include "nccl_cpp/detail/debug/dump.hpp"
#include "nccl_cpp/detail/runtime/error_propagation.hpp"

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
  explicit AbortTask(const RankPtr& rank, AbortMode mode = AbortMode::abort)
      : backend_(rank->backend), mode_(mode) {
    const std::lock_guard<std::mutex> lock(registry_.mutex);
    // `rank` may be an owning pointer, and the last copy of that would close it on our thread.
    take_over(rank->shared_from_this());
    for (const RankPtr& other : registry_.ranks) {
      if (other->error_state == rank->error_state && !other->detached && !rank->borrowed)
        take_over(other);
    }
  }

  /// The communicator must have failed by now.
  void start() && {
    if (ranks_.empty()) return;
    try {
      start_thread([self = *this]() mutable { self.run(); }).detach();
    } catch (const Fault&) {
      for (const RankPtr& rank : ranks_) rank->stage = Stage::live;  // Another task may try.
      throw;
    }
  }

  /// Whether the free of `rank` has to wait for something that its owner may do later: releasing a
  /// local peer, or ending other work on the device, for which `cudaFree` would wait.
  static bool must_defer_free(const Rank& rank, bool only_if_seen) {
    Registry& registry = process::registry();
    const std::lock_guard<std::mutex> lock(registry.mutex);
    const auto is_still_owned = [&](const RankPtr& other) {
      return other->error_state == rank.error_state && !other->released;
    };
    return any_of(registry.ranks, is_still_owned) || registry.has_other_work(rank, only_if_seen);
  }

 private:
  void take_over(const RankPtr& rank) {
    Stage live = Stage::live;
    if (rank->stage.compare_exchange_strong(live, Stage::abort_requested)) ranks_.push_back(rank);
  }

  void run() noexcept {
    Stage outcome = Stage::abandoned;
    ignore_errors([&] {
      backend_.init_helper_thread(ranks_.front()->device);
      // This comes before the kernels end, which would look like success to a thread that waits for
      // them.
      std::vector<RankPtr> affected = propagate_errors();
      for (const RankPtr& rank : ranks_) dump_if_failed(*rank);
      for (const RankPtr& rank : ranks_) call_watchdog_handler(*rank);
      if (!ranks_.front()->can_abort() || !await_safe_to_abort(*ranks_.front())) return;
      for (; !affected.empty(); affected = propagate_errors()) {
        for (const RankPtr& rank : affected) await_affected(rank);
      }
      backend_.library().has(Feature::interrupt) ? interrupt() : abort_when_unlocked();
      outcome = mode_ == AbortMode::revoke ? Stage::revoked : Stage::freed;
    });
    for (const RankPtr& rank : ranks_) {
      const bool kernels_end = rank->is_stopped() && outcome == Stage::abandoned;
      rank->stage = kernels_end && mode_ == AbortMode::abort ? Stage::freed : outcome;
    }
  }

  /// Calls the watchdog's handler, unless the rank's thread is about to get an exception.
  void call_watchdog_handler(Rank& rank) const {
    if (!rank.watchdog || rank.error_reported || rank.released || rank.watchdog->waiters > 0)
      return;
    const bool is_blocked = rank.call_lock.is_in_call();
    if (is_blocked && rank.can_interrupt()) return;
    const auto pending = rank.watchdog->oldest();
    if (!pending && !is_blocked) return;
    const Context call = pending ? pending->call : rank.call_in_flight().get();
    ignore_errors([&] {
      try {
        rank.context(call.name, call.site).raise(rank.with_history(rank.failure()));
      } catch (const Error& error) {
        if (rank.options.watchdog_handler) return rank.options.watchdog_handler(error);
        // The lock's holder may be the thread that hangs.
        if (ftrylockfile(stdout) == 0) std::fflush(stdout);
        std::fprintf(stderr, "nccl_cpp: %s\nnccl_cpp: the watchdog ends the process\n",
                     error.what());
        std::_Exit(EXIT_FAILURE);
      }
    });
  }

  /// The abort would corrupt this rank's work too, so its peers and its watchdog must learn of the
  /// failure first.
  static void await_affected(const RankPtr& rank) {
    if (rank->watchdog) AbortTask(rank).start();
    await_safe_to_abort(*rank);
    until([&] { return !rank->watchdog || rank->stage != Stage::abort_requested; });
  }

  static bool await_safe_to_abort(const Rank& rank) {
    AbortSafety abort_safety{};
    until([&] {
      return (abort_safety = rank.coordinator->abort_safety(*rank.error_state)) !=
             AbortSafety::not_yet;
    });
    return abort_safety == AbortSafety::safe;
  }

  void interrupt() {
    // A thread that only polls leaves by itself, and NCCL's abort would race with its poll.
    Deadline(Seconds(0.05)).poll([&] { return all(is_unlocked); });
    backend_.group_start();
    until([&] {
      // A rank that is being created gets its handle late.
      const bool all_unlocked = all(is_unlocked);
      for (const RankPtr& rank : ranks_) flag(*rank);
      return all_unlocked;
    });
    for (const RankPtr& rank : ranks_) registry_.destroy_graphs(*rank);
    if (mode_ == AbortMode::abort) {
      until([&] {
        if (all([](Rank& rank) { return !must_defer_free(rank, true); })) return true;
        for (const RankPtr& rank : ranks_) ++rank->deferrals;
        return false;
      });
    }
    until([&] { return registry_.unless_exiting([&] { backend_.group_end(); }); });
    for (const RankPtr& rank : ranks_) {
      ncclComm_t revoked = rank->handle;
      if (revoked != nullptr) until([&] { return backend_.poll(revoked) == Progress::done; });
    }
  }

  void flag(Rank& rank) {
    if (mode_ == AbortMode::abort) {
      if (ncclComm_t comm = rank.handle.exchange(nullptr))
        ignore_errors([&] { backend_.abort(comm); });
    } else if (rank.stage == Stage::abort_requested) {
      backend_.revoke(rank.handle);
    }
    rank.stage = Stage::aborting;
  }

  /// Aborts each rank once no thread is inside NCCL with it, for releases whose abort frees at
  /// once.
  void abort_when_unlocked() {
    until([&] {
      for (const RankPtr& rank : ranks_) {
        if (rank->stage != Stage::abort_requested || !is_unlocked(*rank)) continue;
        rank->stage = Stage::aborting;
        registry_.destroy_graphs(*rank);
        registry_.unless_exiting([&] { flag(*rank); });
        rank->stage = Stage::freed;
      }
      return all([](Rank& rank) { return rank.stage == Stage::freed; });
    });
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
  static void until(const Predicate& done) {
    const auto start = Clock::now();
    while (!done()) {
      const Seconds waited = Clock::now() - start;
      waited < Seconds(1) ? back_off(waited) : std::this_thread::sleep_for(Seconds(0.02));
    }
  }

  Registry& registry_ = process::registry();
  Backend& backend_;
  AbortMode mode_;
  std::vector<RankPtr> ranks_;
};

/// Aborts those of the caller's `ranks` that have failed, and returns once their kernels have ended
/// or are found to be leaked. The kernels must not spin on while an exception unwinds, since a
/// destructor that calls `cudaFree` would wait for them for ever.
[[gnu::cold, gnu::noinline]] inline void abort_failed(std::vector<RankPtr> ranks) noexcept {
  const auto healthy = [](const RankPtr& rank) { return !rank->error_state->failed(); };
  erase_where(ranks, healthy);
  for (const RankPtr& rank : ranks) rank->released = true;
  ignore_errors([&] {
    for (const RankPtr& rank : ranks) AbortTask(rank).start();
    const Deadline deadline(Seconds(0.75));
    for (const RankPtr& rank : ranks) {
      dump_if_failed(*rank);
      bool running = false;
      deadline.poll([&] {
        const Stage stage = rank->stage;
        const std::lock_guard<std::mutex> lock(process::registry().mutex);
        // Captured work would look as if it ran for ever.
        running =
            process::open_capture == nullptr &&
            (Registry::is_seen_running(*rank) || (!rank->is_stopped() && rank->may_be_running()));
        return stage == Stage::abandoned || (stage != Stage::abort_requested && !running);
      });
      rank->leaked = running;
    }
  });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
