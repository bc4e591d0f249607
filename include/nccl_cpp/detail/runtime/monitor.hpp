#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/threads.hpp"
#include "nccl_cpp/detail/runtime/abort.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The thread that times what cannot time itself: a call that blocks inside NCCL or `cudaFree`, and
/// the operations that a watchdog follows. It samples, so that no call has to read a clock, and it
/// runs while the process has a rank.
class Monitor {
 public:
  /// Registers a rank whose handle has been made.
  static void add_rank(const RankPtr& rank) {
    Registry& registry = process::registry();
    const std::lock_guard<std::mutex> lock(registry.mutex);
    if (!registry.is_monitored) start_thread([] { run(); }).detach();
    registry.is_monitored = true;
    // CUDA and NCCL have started by now, so this runs before their own exit handlers.
    if (!std::exchange(registry.awaits_exit, true)) {
      std::atexit([] { process::registry().prepare_exit(); });
    }
    registry.ranks.push_back(rank);
  }

 private:
  static void run() {
    Registry& registry = process::registry();
    for (std::vector<RankPtr> ranks;; ranks.clear()) {
      std::this_thread::sleep_for(Seconds(0.025));
      {
        const std::lock_guard<std::mutex> lock(registry.mutex);
        registry.is_monitored = !registry.ranks.empty();
        if (!registry.is_monitored) return;
        ranks = registry.ranks;
      }
      if (process::failures != 0 && !registry.is_exiting) ignore_errors([] { propagate_errors(); });

      for (const RankPtr& rank : ranks) {
        dump_if_failed(*rank);
        if (rank->stage != Stage::live) continue;
        ignore_errors([&] {
          const bool blocked = time_call_in_flight(*rank);
          const bool pending = rank->watchdog && !registry.is_exiting && time_operations(*rank);
          if (!(blocked || pending) || !rank->error_state->failed()) return;
          if (blocked) warn_if_stuck_for_good(*rank);
          AbortTask(rank).start();
        });
      }
    }
  }

  /// Fails the rank if its call in flight has timed out. Returns whether the same call was in
  /// flight at the last sample.
  static bool time_call_in_flight(Rank& rank) {
    const std::uint64_t call_id = rank.call_lock.call_id();
    const bool stays = call_id != 0 && call_id == rank.sample.call_id;
    if (!stays) rank.sample = {call_id, Clock::now()};
    const Seconds timeout = rank.timeout;
    if (stays && Clock::now() - rank.sample.since > timeout) {
      rank.fail({Fault::Kind::timeout,
                 concat(timed_out(timeout), " inside ", rank.call_in_flight().text(),
                        ", which waits for other ranks")});
    }
    return stays;
  }

  /// Fails the rank if an operation that its watchdog follows has timed out. Returns whether one is
  /// pending.
  static bool time_operations(Rank& rank) {
    try {
      rank.backend.init_helper_thread(rank.device);
      rank.watchdog->advance([&] {
        rank.poll();
        return rank.coordinator->is_current() && !rank.error_state->failed();
      });
    } catch (const Fault& fault) {
      rank.fail(fault);
    }
    const auto pending = rank.watchdog->oldest();
    if (!pending) return false;
    rank.poll();
    const Seconds timeout = rank.timeout;
    if (Clock::now() - pending->since > timeout) {
      rank.fail({Fault::Kind::timeout, concat(timed_out(timeout), "; the pending call is ",
                                              pending->call.name, " (", pending->call.site, ")")});
    }
    return true;
  }

  static void warn_if_stuck_for_good(const Rank& rank) {
    if (rank.can_interrupt()) return;
    std::fprintf(stderr, "nccl_cpp: rank %d is blocked in %s and cannot be released: %s\n",
                 rank.rank, rank.call_in_flight().text().c_str(), rank.failure().text.c_str());
  }
};
}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
