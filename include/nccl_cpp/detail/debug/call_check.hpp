#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/debug/call_signature.hpp"
#include "nccl_cpp/detail/runtime/registry.hpp"

namespace nccl_cpp::detail {

/// One checked rank's part in a launch: its claims go to the desk, and it waits for the verdict.
/// A thread that launches for several ranks submits for all of them before it waits for any.
class Comparison {
 public:
  Comparison(Rank& rank, const Context& context)
      : rank_(&rank), context_(context), earlier_(rank.recorder.collectives()) {}

  [[nodiscard]] bool is_of(const Rank* rank) const noexcept { return rank == rank_; }

  /// Records a call, and claims what was recorded.
  void add(const Call& call) {
    Recorder& recorder = rank_->recorder;
    const std::uint64_t before = recorder.total();
    recorder.note(call);
    const bool is_captured = rank_->backend.is_capturing(call.stream);
    for (RecordedCall& recorded : recorder.last(recorder.total() - before)) {
      if (recorded.number == 0) continue;
      claims_.push_back(
          {std::move(recorded), rank_->rank, rank_->claims + 1, 0, false, is_captured});
    }
  }

  void submit() {
    if (claims_.empty()) return;
    // A message must fit a socket's buffer, so each is answered before the next is sent.
    constexpr std::size_t enough_bytes = 8192;
    std::stable_partition(claims_.begin(), claims_.end(),
                          [](const Claim& claim) { return !claim.is_collective(); });
    is_new_driver_ = rank_->driver.exchange(process::thread_serial()) != process::thread_serial();
    claims_.front().follows_wait =
        (std::lock_guard<std::mutex>(process::registry().mutex), !rank_->may_be_running());
    std::string bytes;
    for (std::size_t i = 0; i < claims_.size(); ++i) {
      if (bytes.size() >= enough_bytes) {
        send(std::exchange(bytes, {}));
        await_verdict(false);
      }
      claims_[i].is_alone = claims_.size() == 1;
      if (claims_[i].is_collective()) claims_[i].followers = claims_.size() - 1 - i;
      pack(claims_[i], bytes);
    }
    send(std::move(bytes));
  }

  /// Returns if the launch may go on, and otherwise throws the communicator's failure.
  void await() {
    if (!claims_.empty()) await_verdict(claims_.back().is_collective());
  }

 private:
  void send(std::string bytes) const {
    Rank& rank = *rank_;
    if (has_lost_desk()) return;
    rank.circle->submit({Message::Kind::claims, rank.fate->name, rank.rank, rank.size,
                         ++rank.claims, std::move(bytes)},
                        rank.passed);
  }

  [[nodiscard]] bool has_lost_desk() const noexcept { return rank_->circle->term != rank_->term; }

  void await_verdict(bool needs_peers) const {
    Rank& rank = *rank_;
    const auto is_over = [&] {
      return *rank.passed >= rank.claims || has_lost_desk() || rank.fate->failed();
    };
    const Deadline deadline(rank.timeout);
    // Spins while a sleep would show in the caller's timing.
    while (!is_over() && deadline.waited() < std::chrono::microseconds(500)) {
      std::this_thread::yield();
    }
    std::optional<Deadline> asleep;
    for (bool may_give_way = needs_peers; !is_over();) {
      const std::optional<Seconds> patience = may_give_way ? patience_with_fellows() : std::nullopt;
      may_give_way = patience.has_value();
      if (patience && deadline.waited() > *patience) break;
      if (deadline.passed()) {
        const bool is_heard = needs_peers && rank.circle->is_current();
        rank.fail(is_heard ? deadline.fault(" waiting for the other ranks to make this call")
                           : deadline.fault(": ", no_answer));
      } else if (patience) {
        back_off(deadline.waited());
      } else {
        const Seconds slept = asleep ? asleep->waited() : Seconds(0);
        if (!asleep) asleep.emplace(Seconds::max());
        try {
          rank.backend.await_peers({slept, deadline.end(), false});
        } catch (const Fault& deadlock) {
          rank.fail(deadlock);
        }
      }
    }
    // Read first: what ended the desk may fail the rank.
    const bool is_unchecked = has_lost_desk();
    if (rank.fate->failed()) rank.raise_failure(context_);
    if (is_unchecked && !std::exchange(rank.knows_desk_is_lost, true)) {
      warn(context_,
           "the rendezvous has ended, so this communicator's calls are no longer compared");
    }
  }

  /// How long to wait for ranks of this process that have yet to make the call; empty for no limit.
  /// This very thread may be about to make it for them, inside a raw NCCL group. Then the last of
  /// them waits for the verdict instead.
  [[nodiscard]] std::optional<Seconds> patience_with_fellows() const {
    std::optional<Seconds> patience;
    Registry& registry = process::registry();
    const std::lock_guard<std::mutex> lock(registry.mutex);
    for (const RankPtr& fellow : registry.ranks) {
      if (fellow->fate->name != rank_->fate->name || fellow->departed ||
          fellow->recorder.collectives() >= rank_->recorder.collectives()) {
        continue;
      }
      const bool has_gone_ahead = fellow->recorder.collectives() < earlier_;
      if (has_gone_ahead || (!is_new_driver_ && fellow->driver == process::thread_serial()))
        return Seconds(0);
      if (is_new_driver_) patience = std::min(Seconds(1), rank_->timeout.load() / 4);
    }
    return patience;
  }

  Rank* rank_;
  Context context_;
  std::uint64_t earlier_;  // How many collectives the rank made before this launch.
  std::vector<Claim> claims_;
  bool is_new_driver_ = false;
};
}  // namespace nccl_cpp::detail
