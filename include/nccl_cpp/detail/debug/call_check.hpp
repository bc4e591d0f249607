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

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// One checked rank's part in a launch: it sends its call signatures to the coordinator, and waits
/// for approval. A thread that launches for several ranks submits for all of them before it waits
/// for any.
class CallCheck {
 public:
  CallCheck(Rank& rank, const Context& context)
      : rank_(&rank), context_(context), earlier_(rank.recorder.collectives()) {}

  [[nodiscard]] bool is_of(const Rank* rank) const noexcept { return rank == rank_; }

  /// Records a call, and adds a signature for each entry that was recorded.
  void add(const Call& call) {
    Recorder& recorder = rank_->recorder;
    const std::uint64_t before = recorder.total();
    recorder.note(call);
    const bool is_captured = rank_->backend.is_capturing(call.stream);
    for (RecordedCall& recorded : recorder.last(recorder.total() - before)) {
      if (recorded.number == 0) continue;
      CallSignature signature{std::move(recorded), rank_->rank, rank_->signatures + 1, 0, false,
                              is_captured};
      (signature.is_collective() ? collectives_ : signatures_).push_back(std::move(signature));
    }
  }

  void submit() {
    if (signatures_.empty() && collectives_.empty()) return;
    // A message must fit a socket's buffer, so each is answered before the next is sent.
    constexpr std::size_t enough_bytes = 8192;
    // Transfers go first, so that the answer to the last collective is the last one.
    for (CallSignature& collective : collectives_) signatures_.push_back(std::move(collective));
    is_new_thread_ =
        rank_->calling_thread.exchange(process::thread_serial()) != process::thread_serial();
    signatures_.front().follows_wait =
        (std::lock_guard<std::mutex>(process::registry().mutex), !rank_->may_be_running());
    std::string bytes;
    for (std::size_t i = 0; i < signatures_.size(); ++i) {
      if (bytes.size() >= enough_bytes) {
        send(std::exchange(bytes, {}));
        await_approval(false);
      }
      signatures_[i].is_alone = signatures_.size() == 1;
      if (signatures_[i].is_collective()) signatures_[i].followers = signatures_.size() - 1 - i;
      pack(signatures_[i], bytes);
    }
    send(std::move(bytes));
  }

  /// Returns if the launch may go on, and otherwise throws the communicator's failure.
  void await() {
    if (!signatures_.empty()) await_approval(signatures_.back().is_collective());
  }

 private:
  void send(std::string bytes) const {
    Rank& rank = *rank_;
    if (has_lost_coordinator()) return;
    rank.coordinator->submit({Message::Kind::signatures, rank.error_state->name, rank.rank,
                              rank.size, ++rank.signatures, std::move(bytes)},
                             rank.approved);
  }

  [[nodiscard]] bool has_lost_coordinator() const noexcept {
    return rank_->coordinator->term != rank_->term;
  }

  void await_approval(bool needs_peers) const {
    Rank& rank = *rank_;
    const auto is_over = [&] {
      return *rank.approved >= rank.signatures || has_lost_coordinator() ||
             rank.error_state->failed();
    };
    const Deadline deadline(rank.timeout);
    // Spins while a sleep would show in the caller's timing.
    while (!is_over() && deadline.waited() < Seconds(0.0005)) {
      std::this_thread::yield();
    }
    Seconds asleep_at{-1};
    for (bool may_skip_wait = needs_peers; !is_over();) {
      const std::optional<Seconds> limit = may_skip_wait ? limit_for_local_peers() : std::nullopt;
      may_skip_wait = limit.has_value();
      if (limit && deadline.waited() > *limit) break;
      if (deadline.passed()) {
        const bool is_connected = needs_peers && rank.coordinator->is_current();
        rank.fail(is_connected ? deadline.fault(" waiting for the other ranks to make this call")
                               : deadline.fault(": ", no_answer));
      } else if (limit) {
        back_off(deadline.waited());
      } else {
        const Seconds waited = deadline.waited();
        if (asleep_at < Seconds(0)) asleep_at = waited;
        try {
          rank.backend.await_peers({waited - asleep_at, deadline.end(), false});
        } catch (const Fault& deadlock) {
          rank.fail(deadlock);
        }
      }
    }
    // Read this first, since whatever ended the coordinator may also fail the rank.
    const bool is_unchecked = has_lost_coordinator();
    if (rank.error_state->failed()) rank.raise_failure(context_);
    if (is_unchecked && !std::exchange(rank.has_warned_unchecked, true)) {
      warn(context_,
           "the rendezvous has ended, so this communicator's calls are no longer compared");
    }
  }

  /// How long to wait for local peers that have yet to make the call; empty for no limit. This very
  /// thread may be about to make it for them, inside a raw NCCL group. Then the last of them waits
  /// for the approval instead.
  [[nodiscard]] std::optional<Seconds> limit_for_local_peers() const {
    std::optional<Seconds> limit;
    Registry& registry = process::registry();
    const std::lock_guard<std::mutex> lock(registry.mutex);
    for (const RankPtr& local_peer : registry.ranks) {
      if (local_peer->error_state->name != rank_->error_state->name || local_peer->detached ||
          local_peer->recorder.collectives() >= rank_->recorder.collectives()) {
        continue;
      }
      const bool is_ahead_of_peer = local_peer->recorder.collectives() < earlier_;
      if (is_ahead_of_peer ||
          (!is_new_thread_ && local_peer->calling_thread == process::thread_serial()))
        return Seconds(0);
      if (is_new_thread_) limit = std::min(Seconds(1), rank_->timeout.load() / 4);
    }
    return limit;
  }

  Rank* rank_;
  Context context_;
  std::uint64_t earlier_;  // How many collectives the rank made before this launch.
  std::vector<CallSignature> signatures_;
  std::vector<CallSignature> collectives_;  // Until `submit` appends them to the others.
  bool is_new_thread_ = false;
};
}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
