#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <thread>
#include <utility>

#include "nccl_cpp/detail/debug/same_thread.hpp"
#include "nccl_cpp/detail/runtime/abort.hpp"
#include "nccl_cpp/detail/runtime/diagnosis.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The thread that times what cannot time itself: a call that blocks inside NCCL or `cudaFree`, and
/// the operations that a watchdog follows. It samples, so that no call has to read a clock, and it
/// runs while the process has a rank.
class Monitor {
 public:
  [[gnu::cold]] static void run() {
    Registry& registry = process::registry();
    for (;;) {
      std::this_thread::sleep_for(Seconds(0.025));
      if (!registry.needs_monitor()) return;
      if (process::failures != 0 && !process::is_exiting())
        ignore_errors([] { propagate_errors(); });
      for (const RankPtr& rank : registry.ranks()) ignore_errors([&] { sample(rank); });
    }
  }

 private:
  [[gnu::cold]] static void sample(const RankPtr& rank) {
    dump_if_failed(*rank);
    if (rank->lifecycle.is_detached() && !rank->lifecycle.is_borrowed() && !process::is_exiting()) {
      if (awaits_abort(*rank)) AbortTask(rank).start();
      rank->backend.init_helper_thread(rank->device);
      drop_if_done(rank);
    }
    if (rank->lifecycle.stage() != Stage::live) return;
    const bool blocked = time_call_in_flight(*rank);
    if (blocked) rank->attachments.unblock_graphs();
    const bool pending = rank->watchdog && !process::is_exiting() && time_operations(*rank);
    if (!(poll_kernels(*rank) || blocked || pending) || !rank->has_failed()) return;
    if (blocked) warn_if_uninterruptible(*rank);
    AbortTask(rank).start();
  }

  /// Fails the rank if its call in flight has timed out. Returns whether the same call was in
  /// flight at the last sample.
  [[gnu::cold]] static bool time_call_in_flight(Rank& rank) {
    const std::uint64_t call_id = rank.call_lock.call_id();
    const bool is_idle_free = rank.call_lock.is_in(CallKind::idle_free);
    if (is_idle_free && (rank.size == 1 || !rank.can_abort())) return false;
    const bool stays = call_id != 0 && call_id == rank.sample.call_id;
    if (!stays) rank.sample = {call_id, Clock::now()};
    const Seconds timeout = rank.timeout;
    const Seconds blocked = Clock::now() - rank.sample.since;
    const bool is_call = rank.call_lock.is_in(CallKind::call);
    if (stays && is_call && blocked > Seconds(1) && !std::exchange(rank.sample.has_warned, true))
      warn_if_ungrouped(rank);
    if (stays && !is_idle_free) check_departures(rank, blocked);
    if (!stays || blocked <= timeout) return stays;
    if (rank.call_lock.call_id() != call_id) return false;
    if (!is_idle_free) {
      rank.fail(
          {Fault::Kind::timeout,
           concat(timed_out(timeout), " inside ", call_text(rank), ", which waits for other ranks",
                  is_call ? find_idle_peer(rank).advice(rank.one_thread_advice.text()) : "")});
      return true;
    }
    const std::string text = concat(timed_out(timeout), " in a free, which waits for the GPU's ",
                                    "kernels, such as those of a CUDA graph or a raw NCCL call");
    // While all ranks are there, that may just be a long kernel of the user's.
    if (!rank.is_whole || !rank.coordinator->is_current() ||
        rank.coordinator->exited(*rank.error_state).rank >= 0) {
      rank.fail({Fault::Kind::timeout, text});
    } else if (!std::exchange(rank.sample.has_warned, true)) {
      warn(concat("rank ", rank.rank, " ", text, "; no rank is lost, so it waits on").c_str());
    }
    return true;
  }

  static void warn_if_ungrouped(const Rank& rank) {
    const IdlePeer peer = find_idle_peer(rank);
    if (!peer.is_same_thread) return;
    const Context call = process::streams().call_in_flight(rank);
    warn(rank.context(call.name, call.site),
         "still blocked after 1 s" + peer.advice(rank.one_thread_advice.text()));
  }

  static std::string call_text(const Rank& rank) {
    return name_and_site(process::streams().call_in_flight(rank));
  }

  /// Fails the rank if an operation that its watchdog follows has timed out. Returns whether one is
  /// pending.
  [[gnu::cold]] static bool time_operations(Rank& rank) {
    try {
      rank.backend.init_helper_thread(rank.device);
      rank.watchdog->advance([&] {
        rank.poll();
        return rank.coordinator->is_current() && !rank.has_failed();
      });
    } catch (const Fault& fault) {
      rank.fail(fault);
    }
    const auto pending = rank.watchdog->oldest();
    if (!pending) return false;
    rank.poll();
    check_departures(rank, Clock::now() - pending->since);
    const Seconds timeout = rank.timeout;
    if (Clock::now() - pending->since > timeout) {
      rank.fail({Fault::Kind::timeout, concat(timed_out(timeout), "; the pending call is ",
                                              name_and_site(pending->call))});
    }
    return true;
  }

  [[gnu::cold]] static void warn_if_uninterruptible(const Rank& rank) {
    if (rank.can_interrupt()) return;
    std::fprintf(stderr, "nccl_cpp: rank %d is blocked in %s and cannot be released: %s\n",
                 rank.rank, call_text(rank).c_str(), rank.failure().text.c_str());
  }
};
}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
