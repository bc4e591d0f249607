#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/threads.hpp"
#include "nccl_cpp/detail/call/capture.hpp"
#include "nccl_cpp/detail/debug/dump.hpp"
#include "nccl_cpp/detail/runtime/error_propagation.hpp"

namespace nccl_cpp::detail {

enum class Remedy : bool { abort, revoke };

/// Stops this process's ranks of one failed communicator, on a thread of its own: every step may
/// block for good, and then only that thread and the handles are lost.
///
/// Inside a group, NCCL's abort only sets the flags that end kernels and blocked calls, and the
/// group's end frees. Between the two, this waits until no thread can be inside NCCL with them.
class Stop {
 public:
  /// Takes on `rank` and its fellows, but not those that another `Stop` has.
  explicit Stop(const RankPtr& rank, Remedy remedy = Remedy::abort)
      : backend_(rank->backend), remedy_(remedy) {
    const std::lock_guard<std::mutex> lock(registry_.mutex);
    claim(rank->shared_from_this());  // Not through an owner, which this thread would then close.
    for (const RankPtr& other : registry_.ranks) {
      if (other->fate == rank->fate && !other->departed && !rank->borrowed) claim(other);
    }
  }

  /// The communicator must have failed by now.
  void start() && {
    if (ranks_.empty()) return;
    try {
      start_thread([self = *this]() mutable { self.run(); }).detach();
    } catch (const Fault&) {
      for (const RankPtr& rank : ranks_) rank->stage = Stage::live;  // For another to try.
      throw;
    }
  }

  /// Whether the free of `rank` waits for something that its owner may do later: giving up a
  /// fellow rank, or ending other work on the device, for which `cudaFree` would wait.
  static bool is_held_up(const Rank& rank, bool only_if_seen) {
    Registry& registry = process::registry();
    const std::lock_guard<std::mutex> lock(registry.mutex);
    const auto is_kept = [&](const RankPtr& other) {
      return other->fate == rank.fate && !other->let_go;
    };
    return std::any_of(registry.ranks.begin(), registry.ranks.end(), is_kept) ||
           registry.has_other_work(rank, only_if_seen);
  }

 private:
  void claim(const RankPtr& rank) {
    Stage live = Stage::live;
    if (rank->stage.compare_exchange_strong(live, Stage::ordered)) ranks_.push_back(rank);
  }

  void run() noexcept {
    Stage outcome = Stage::abandoned;
    quietly([&] {
      backend_.serve(ranks_.front()->device);
      // Before the kernels end, which would look like success to a thread that waits for them.
      std::vector<RankPtr> infected = spread_failures();
      for (const RankPtr& rank : ranks_) dump_if_failed(*rank);
      for (const RankPtr& rank : ranks_) raise_alarm(*rank);
      if (!ranks_.front()->can_abort() || !await_clearance(*ranks_.front())) return;
      for (; !infected.empty(); infected = spread_failures()) {
        for (const RankPtr& rank : infected) await_infected(rank);
      }
      backend_.library().has(Feature::interrupt) ? interrupt() : abort_when_left();
      outcome = remedy_ == Remedy::revoke ? Stage::revoked : Stage::freed;
    });
    for (const RankPtr& rank : ranks_) {
      const bool kernels_end = rank->is_stopped() && outcome == Stage::abandoned;
      rank->stage = kernels_end && remedy_ == Remedy::abort ? Stage::freed : outcome;
    }
  }

  /// Calls the watchdog's handler, unless the rank's thread is about to get an exception.
  void raise_alarm(Rank& rank) const {
    if (!rank.watchdog || rank.given_up || rank.let_go || rank.watchdog->waiters > 0) return;
    const bool is_blocked = rank.gate.is_in_call();
    if (is_blocked && rank.can_interrupt()) return;
    const auto pending = rank.watchdog->oldest();
    if (!pending && !is_blocked) return;
    const Context call = pending ? pending->call : rank.visitor().get();
    quietly([&] {
      try {
        rank.context(call.name, call.site).raise(rank.with_history(rank.failure()));
      } catch (const Error& error) {
        if (rank.options.watchdog_handler) return rank.options.watchdog_handler(error);
        if (ftrylockfile(stdout) == 0)
          std::fflush(stdout);  // Its holder may be the one that hangs.
        std::fprintf(stderr, "nccl_cpp: %s\nnccl_cpp: the watchdog ends the process\n",
                     error.what());
        std::_Exit(EXIT_FAILURE);
      }
    });
  }

  /// The abort would harm this rank's work too, so its peers and its watchdog come first.
  static void await_infected(const RankPtr& rank) {
    if (rank->watchdog) Stop(rank).start();
    await_clearance(*rank);
    until([&] { return !rank->watchdog || rank->stage != Stage::ordered; });
  }

  static bool await_clearance(const Rank& rank) {
    Clearance clearance{};
    until([&] { return (clearance = rank.circle->clearance(*rank.fate)) != Clearance::not_yet; });
    return clearance == Clearance::granted;
  }

  void interrupt() {
    // A thread that only polls leaves by itself, and NCCL's abort would race with its poll.
    Deadline(std::chrono::milliseconds(50)).poll([&] { return all(is_vacant); });
    backend_.group_start();
    until([&] {
      // A rank that is being created gets its handle late.
      const bool left = all(is_vacant);
      for (const RankPtr& rank : ranks_) flag(*rank);
      return left;
    });
    for (const RankPtr& rank : ranks_) registry_.destroy_graphs(*rank);
    if (remedy_ == Remedy::abort) {
      until([&] {
        if (all([](Rank& rank) { return !is_held_up(rank, true); })) return true;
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
    if (remedy_ == Remedy::abort) {
      if (ncclComm_t comm = rank.handle.exchange(nullptr)) quietly([&] { backend_.abort(comm); });
    } else if (rank.stage == Stage::ordered) {
      backend_.revoke(rank.handle);
    }
    rank.stage = Stage::flagged;
  }

  /// For releases whose abort frees at once.
  void abort_when_left() {
    until([&] {
      for (const RankPtr& rank : ranks_) {
        if (rank->stage != Stage::ordered || !is_vacant(*rank)) continue;
        rank->stage = Stage::flagged;
        registry_.destroy_graphs(*rank);
        registry_.unless_exiting([&] { flag(*rank); });
        rank->stage = Stage::freed;
      }
      return all([](Rank& rank) { return rank.stage == Stage::freed; });
    });
  }

  /// Whoever takes the gate after this finds the failure, and stays out of NCCL.
  static bool is_vacant(Rank& rank) {
    return std::unique_lock<Gate>(rank.gate, std::try_to_lock).owns_lock();
  }

  template <class Predicate>
  [[nodiscard]] bool all(const Predicate& holds) const {
    return std::all_of(ranks_.begin(), ranks_.end(),
                       [&](const RankPtr& rank) { return holds(*rank); });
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
  Remedy remedy_;
  std::vector<RankPtr> ranks_;
};
/// For the owner of ranks, of which some have failed: stops those, and returns once their kernels
/// have ended or are found to be leaked. They must not spin on while an exception unwinds, since
/// a destructor that calls `cudaFree` would wait for them for ever.
[[gnu::cold, gnu::noinline]] inline void stop_failed(std::vector<RankPtr> ranks) noexcept {
  const auto healthy = [](const RankPtr& rank) { return !rank->fate->failed(); };
  ranks.erase(std::remove_if(ranks.begin(), ranks.end(), healthy), ranks.end());
  for (const RankPtr& rank : ranks) rank->let_go = true;
  quietly([&] {
    for (const RankPtr& rank : ranks) Stop(rank).start();
    const Deadline deadline(std::chrono::milliseconds(750));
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
        return stage == Stage::abandoned || (stage != Stage::ordered && !running);
      });
      rank->leaked = running;
    }
  });
}

}  // namespace nccl_cpp::detail
