#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/call/composed.hpp"
#include "nccl_cpp/detail/compose/graph_launch.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// An open capture, which is dropped unless it is finished. Calls take their usual path meanwhile,
/// so what was captured is read from the ranks' stream trackers afterwards.
class StreamCapture {
 public:
  StreamCapture(GraphState& graph, Rank& rank, std::vector<StreamState> streams,
                const Context& context)
      : graph_(graph), rank_(rank), streams_(std::move(streams)), context_(context) {
    const std::lock_guard<std::mutex> lock(registry_.mutex);
    for (const RankPtr& other : registry_.ranks) {
      if (!other->is_on(rank.backend, rank.device)) continue;
      Before& before = before_.emplace_back(
          Before{other, other->recorder.total(), other->recorder.collectives(), {}});
      for (const auto& tracker : other->trackers) before.launched.push_back(tracker->launched);
    }
  }
  StreamCapture(const StreamCapture&) = delete;
  StreamCapture& operator=(const StreamCapture&) = delete;
  ~StreamCapture() {
    if (process::open_capture != &graph_) return;
    ignore_errors([&] { end(false); });
    process::open_capture = nullptr;  // Even if the device is lost, since `graph_` is about to die.
  }

  void begin() {
    context_.attempt([&] {
      const DeviceGuard guard(rank_.backend, rank_.device);
      // Another thread's query of a stream whose capture has just begun would invalidate it.
      const std::lock_guard<std::mutex> lock(registry_.mutex);
      rank_.backend.begin_capture(streams_.front().handle);
      process::open_capture = &graph_;
      id_ = rank_.backend.capture_of(streams_.front().handle);
      for (std::size_t i = 1; i < streams_.size(); ++i) order(streams_.front(), streams_[i]);
    });
  }

  void finish() {
    if (process::open_queue != nullptr) context_.refuse("the function left a Group open");
    const bool has_synced = sync_local_peers(0);
    context_.attempt([&] { end(true); });
    {
      const std::lock_guard<std::mutex> lock(registry_.mutex);
      for (const RankPtr& rank : graph_.ranks) {
        auto& all = rank->graphs;
        const auto is_gone = [](const std::weak_ptr<GraphExec>& other) { return other.expired(); };
        erase_where(all, is_gone);
        all.emplace_back(graph_.exec);
      }
    }
    if (has_synced) sync_local_peers(1);
    // The abort of a rank that has failed by now may have missed this graph.
    for (const RankPtr& rank : graph_.ranks) static_cast<void>(rank->live_handle(context_));
  }

 private:
  struct Before {
    RankPtr rank;
    std::uint64_t calls;
    std::uint64_t collectives;
    std::vector<std::uint64_t> launched;  // Indexed by tracker.

    [[nodiscard]] std::uint64_t of(std::size_t tracker) const {
      return tracker < launched.size() ? launched[tracker] : 0;
    }
  };

  /// Instantiating a graph may wait for the whole GPU, and hold up other threads' launches
  /// meanwhile. So ranks that share a GPU meet in a barrier before and after it, and then no kernel
  /// is waiting for any of them. The barrier times out on a rank that does not come, since this
  /// very thread may be about to capture it next.
  bool sync_local_peers(unsigned barrier) const {
    const std::uint64_t collectives = rank_.recorder.collectives();
    const auto is_own = [&](const Before& before) { return before.rank.get() == &rank_; };
    if (find_if(before_, is_own)->collectives == collectives) return false;
    rank_.capture_barrier = 2 * collectives + barrier;
    const auto is_late = [&](const Before& before) {
      const Rank& other = *before.rank;
      return other.error_state->name == rank_.error_state->name && !other.detached &&
             !other.error_state->failed() && other.capture_barrier < rank_.capture_barrier;
    };
    return Deadline(std::min(rank_.timeout.load(), Seconds(10))).poll([&] {
      return !any_of(before_, is_late);
    });
  }

  /// Makes `to` wait for `from`.
  void order(const StreamState& from, const StreamState& to) const {
    Backend& backend = rank_.backend;
    const struct Event {
      Backend& backend;
      cudaEvent_t handle;
      ~Event() {
        ignore_errors([&] { backend.destroy_event(handle); });
      }
    } event{backend, backend.create_event(cudaEventDisableTiming)};
    backend.record_event(event.handle, from.handle);
    backend.order_after(to.handle, event.handle);
  }

  void end(bool is_wanted) {
    const DeviceGuard guard(rank_.backend, rank_.device);
    // Anything that fails here has invalidated the capture, which `end_capture` then reports.
    for (std::size_t i = 1; i < streams_.size(); ++i)
      ignore_errors([&] { order(streams_[i], streams_.front()); });
    for (const Before& before : before_) add_if_captured(before);
    process::open_capture = nullptr;
    graph_.exec->handle = rank_.backend.end_capture(streams_.front().handle, is_wanted);
  }

  /// Only a `Stream` with work is sure to exist still, and so can be queried.
  [[nodiscard]] bool is_captured(const StreamTracker& tracker) const {
    const auto is_it = [&](const StreamState& stream) {
      return key_of(stream.handle) == tracker.key;
    };
    if (any_of(streams_, is_it)) return true;
    return tracker.can_query() && tracker.running() &&
           rank_.backend.capture_of(tracker.stream.handle) == id_;
  }

  /// Adds a rank to the graph if it has work there, which then no longer counts as running.
  void add_if_captured(const Before& before) {
    Rank& rank = *before.rank;
    const std::lock_guard<std::mutex> lock(registry_.mutex);
    bool has_tracker = false;
    for (std::size_t i = 0; i < rank.trackers.size(); ++i) {
      StreamTracker& tracker = *rank.trackers[i];
      if (tracker.launched == before.of(i) || !is_captured(tracker)) continue;
      tracker.launched = before.of(i);
      has_tracker = true;
    }
    // A wait for an event also adds a tracker to a rank whose work came before the capture.
    if (&rank != &rank_ && (!has_tracker || rank.recorder.total() == before.calls)) return;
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

/// Refuses a capture that cannot be made.
inline void admit_capture(Rank& rank, const std::vector<StreamState>& streams,
                          const Context& context) {
  refuse_inside_group_or_capture(context);
  context.attempt([&] { rank.backend.library().require(Feature::graphs); });
  rank.runtime.ready_handle(rank, context);
  if (streams.empty()) context.refuse("the list of streams is empty");
  for (const StreamState& stream : streams) {
    stream.check(rank.backend, rank.device, context);
    if (stream.handle == cudaStreamLegacy)
      context.refuse("the legacy default stream cannot be captured");
    if (rank.backend.is_capturing(stream.handle)) context.refuse(refusals::captured_twice);
  }
}

NCCL_CPP_DETAIL_API void DeleteGraph::operator()(GraphState* graph) const noexcept { delete graph; }

NCCL_CPP_DETAIL_API GraphPtr capture_graph(Rank& rank, std::vector<StreamState> streams,
                                           const std::function<void()>& body,
                                           const Context& context) {
  admit_capture(rank, streams, context);
  GraphPtr graph(new GraphState(rank));
  StreamCapture capture(*graph, rank, std::move(streams), context);
  capture.begin();
  body();
  capture.finish();
  return graph;
}

NCCL_CPP_DETAIL_API bool is_alive(const GraphState& graph) noexcept {
  return graph.exec->handle != nullptr;
}

NCCL_CPP_DETAIL_API void replay(const GraphState& graph, const StreamState& stream,
                                const char* name, CallSite site) {
  launch_graph(graph, stream, context_of(graph.ranks.front(), name, site));
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
