#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/runtime/slow_path.hpp"

namespace nccl_cpp::detail {

/// What a `Graph` owns. The ranks do not keep their communicators open.
struct GraphState : Captured {
  /// The collectives that it has of one rank.
  struct Share {
    std::uint64_t first;
    std::size_t count;
  };

  explicit GraphState(Backend& backend) : Captured{std::make_shared<Replay>(backend)} {}
  GraphState(const GraphState&) = delete;
  GraphState& operator=(const GraphState&) = delete;
  ~GraphState() {
    if (!ranks.empty() && ranks.front()->is_inherited()) return;
    // As for memory, that is left until no rank's kernel is running on the device.
    if (replay->handle != nullptr)
      retire({&replay->backend, ranks.front()->device, nullptr, nullptr, 0, false, {}, {}, replay});
    if (Captured* other = process::open_capture)
      quietly([&] { other->owners.insert(other->owners.end(), owners.begin(), owners.end()); });
    owners.clear();
    for (const Retired& item : kept) retire(item);
  }

  std::vector<RankPtr> ranks;
  std::vector<Share> shares;
};
/// An open capture, which is dropped unless it is finished. Calls take their usual path meanwhile,
/// so what was captured is read from the ranks' lanes afterwards.
class Capturing {
 public:
  Capturing(GraphState& graph, Rank& rank, std::vector<StreamState> streams, const Context& context)
      : graph_(graph), rank_(rank), streams_(std::move(streams)), context_(context) {
    const std::lock_guard<std::mutex> lock(registry_.mutex);
    for (const RankPtr& other : registry_.ranks) {
      if (!other->is_on(rank.backend, rank.device)) continue;
      Before& before = before_.emplace_back(
          Before{other, other->recorder.total(), other->recorder.collectives(), {}});
      for (const auto& lane : other->lanes) before.launched.push_back(lane->launched);
    }
  }
  Capturing(const Capturing&) = delete;
  Capturing& operator=(const Capturing&) = delete;
  ~Capturing() {
    if (process::open_capture != &graph_) return;
    quietly([&] { end(false); });
    process::open_capture = nullptr;  // Even if the device is lost, since `graph_` is about to die.
  }

  void begin() {
    context_.attempt([&] {
      const DeviceGuard guard(rank_.backend, rank_.device);
      // Another thread's query of a stream that has just begun would spoil the capture.
      const std::lock_guard<std::mutex> lock(registry_.mutex);
      rank_.backend.begin_capture(streams_.front().handle);
      process::open_capture = &graph_;
      id_ = rank_.backend.capture_of(streams_.front().handle);
      for (std::size_t i = 1; i < streams_.size(); ++i) link(streams_.front(), streams_[i]);
    });
  }

  void finish() {
    if (process::open_queue != nullptr) context_.refuse("the function left a Group open");
    const bool has_met = meet_fellows(0);
    context_.attempt([&] { end(true); });
    {
      const std::lock_guard<std::mutex> lock(registry_.mutex);
      for (const RankPtr& rank : graph_.ranks) {
        auto& all = rank->graphs;
        const auto is_gone = [](const std::weak_ptr<Replay>& other) { return other.expired(); };
        all.erase(std::remove_if(all.begin(), all.end(), is_gone), all.end());
        all.emplace_back(graph_.replay);
      }
    }
    if (has_met) meet_fellows(1);
    // One that has failed by now may have missed this graph.
    for (const RankPtr& rank : graph_.ranks) static_cast<void>(rank->live_handle(context_));
  }

 private:
  struct Before {
    RankPtr rank;
    std::uint64_t calls;
    std::uint64_t collectives;
    std::vector<std::uint64_t> launched;  // By lane.

    [[nodiscard]] std::uint64_t of(std::size_t lane) const {
      return lane < launched.size() ? launched[lane] : 0;
    }
  };

  /// Making a graph ready may wait for the whole GPU, and hold up other threads' launches
  /// meanwhile. So ranks that share one meet before and after it, and then no kernel is waiting for
  /// any of them. This gives up on a rank that does not come, which may be for this thread to
  /// capture next.
  bool meet_fellows(unsigned meeting) const {
    const std::uint64_t collectives = rank_.recorder.collectives();
    const auto is_own = [&](const Before& before) { return before.rank.get() == &rank_; };
    if (std::find_if(before_.begin(), before_.end(), is_own)->collectives == collectives)
      return false;
    rank_.capture_meeting = 2 * collectives + meeting;
    const auto is_late = [&](const Before& before) {
      const Rank& other = *before.rank;
      return other.fate->name == rank_.fate->name && !other.departed && !other.fate->failed() &&
             other.capture_meeting < rank_.capture_meeting;
    };
    return Deadline(std::min(rank_.timeout.load(), Seconds(10))).poll([&] {
      return std::none_of(before_.begin(), before_.end(), is_late);
    });
  }

  /// Makes `to` wait for `from`.
  void link(const StreamState& from, const StreamState& to) const {
    Backend& backend = rank_.backend;
    const auto destroy = [&](cudaEvent_t event) { quietly([&] { backend.destroy_event(event); }); };
    const std::unique_ptr<CUevent_st, decltype(destroy)> event(
        backend.create_event(cudaEventDisableTiming), destroy);
    backend.record_event(event.get(), from.handle);
    backend.order_after(to.handle, event.get());
  }

  void end(bool is_wanted) {
    const DeviceGuard guard(rank_.backend, rank_.device);
    // What fails here has spoilt the capture, and its end says so.
    for (std::size_t i = 1; i < streams_.size(); ++i)
      quietly([&] { link(streams_[i], streams_.front()); });
    for (const Before& before : before_) take_back(before);
    process::open_capture = nullptr;
    graph_.replay->handle = rank_.backend.end_capture(streams_.front().handle, is_wanted);
  }

  /// Only a `Stream` with work is sure to exist still, and so can be asked.
  [[nodiscard]] bool is_captured(const Lane& lane) const {
    const auto is_it = [&](const StreamState& stream) { return key_of(stream.handle) == lane.key; };
    if (std::any_of(streams_.begin(), streams_.end(), is_it)) return true;
    return lane.can_query() && lane.running() &&
           rank_.backend.capture_of(lane.stream.handle) == id_;
  }

  /// Adds a rank to the graph if it has work there, which then no longer counts as running.
  void take_back(const Before& before) {
    Rank& rank = *before.rank;
    const std::lock_guard<std::mutex> lock(registry_.mutex);
    bool has_lane = false;
    for (std::size_t i = 0; i < rank.lanes.size(); ++i) {
      Lane& lane = *rank.lanes[i];
      if (lane.launched == before.of(i) || !is_captured(lane)) continue;
      lane.launched = before.of(i);
      has_lane = true;
    }
    // An event also gives a lane to a rank whose work came before the capture.
    if (&rank != &rank_ && (!has_lane || rank.recorder.total() == before.calls)) return;
    graph_.ranks.push_back(before.rank);
    graph_.shares.push_back(
        {before.collectives + 1, rank.recorder.collectives() - before.collectives});
  }

  Registry& registry_ = process::registry();
  GraphState& graph_;
  Rank& rank_;
  std::vector<StreamState> streams_;
  Context context_;
  std::vector<Before> before_;
  std::uint64_t id_ = 0;
};
}  // namespace nccl_cpp::detail
