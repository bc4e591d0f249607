#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/call/composed.hpp"
#include "nccl_cpp/detail/compose/device_barrier.hpp"
#include "nccl_cpp/detail/compose/graph_launch.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The open captures of a graph's parts, which are dropped unless they are finished. Each call that
/// they capture adds its rank to the graph, on whatever device.
class StreamCapture {
 public:
  StreamCapture(GraphState& graph, const Vector<GraphPart>& parts, const Context& context)
      : graph_(graph),
        parts_(parts),
        backend_(parts.front().rank->backend),
        context_(context),
        captured_(parts.size()) {}
  StreamCapture(const StreamCapture&) = delete;
  StreamCapture& operator=(const StreamCapture&) = delete;
  ~StreamCapture() {
    for (std::size_t part = ended_; part < begun_; ++part) ignore_errors([&] { end(part, false); });
    for (std::size_t part = 0; part < begun_; ++part) {
      if (captured_[part] != nullptr) ignore_errors([&] { instantiate(part, false); });
    }
    // Even if a device is lost, since `graph_` is about to die.
    leave();
  }

  void begin() {
    context_.attempt([&] {
      for (const GraphPart& part : parts_) {
        const DeviceGuard guard(backend_, part.rank->device);
        const StreamState& origin = part.streams.front();
        graph_.runtime.begin_capture(backend_, origin.handle, graph_);
        ++begun_;
        for (std::size_t i = 1; i < part.streams.size(); ++i) order(origin, part.streams[i]);
      }
    });
    // Any rank may get calls in the capture.
    for (const RankPtr& rank : graph_.runtime.all_ranks())
      before_.push_back({rank, rank->recorder.collectives()});
  }

  void finish() {
    if (process::open_queue != nullptr) context_.refuse("the function left a Group open");
    // Instantiating a graph may wait for the whole GPU, and hold up other threads' launches.
    Vector<RankPtr> meeting;
    for (const RankPtr& rank : graph_.ranks) {
      if (collectives_before(*rank) != rank->recorder.collectives()) meeting.push_back(rank);
    }
    const bool has_met = meet_on_device(meeting, 0, false);
    context_.attempt([&] {
      // Instantiating allocates, which a thread must not do while it still has a capture open.
      for (std::size_t part = 0; part < begun_; ++part) end(part, true);
      for (std::size_t part = 0; part < begun_; ++part) instantiate(part, true);
    });
    leave();
    for (const RankPtr& rank : graph_.ranks) {
      const std::uint64_t before = collectives_before(*rank);
      graph_.shares.push_back({before + 1, rank->recorder.collectives() - before});
      for (const std::shared_ptr<GraphExec>& exec : graph_.execs) rank->attachments.add_graph(exec);
    }
    if (has_met) meet_on_device(meeting, 0, true);
    // The abort of a rank that has failed by now may have missed this graph.
    for (const RankPtr& rank : graph_.ranks) static_cast<void>(rank->live_handle(context_));
  }

 private:
  struct Before {
    RankPtr rank;
    std::uint64_t collectives;
  };

  [[nodiscard]] std::uint64_t collectives_before(const Rank& rank) const {
    const auto found =
        find_if(before_, [&](const Before& before) { return before.rank.get() == &rank; });
    return found != before_.end() ? found->collectives : 0;
  }

  /// Makes `to` wait for `from`.
  void order(const StreamState& from, const StreamState& to) const {
    const struct Event {
      Backend& backend;
      cudaEvent_t handle;
      ~Event() {
        ignore_errors([&] { backend.destroy_event(handle); });
      }
    } event{backend_, backend_.create_event(cudaEventDisableTiming)};
    backend_.record_event(event.handle, from.handle);
    // The runtime keeps other threads from querying a stream while it joins the capture.
    const EventState recorded{
        event.handle, &backend_, &graph_.runtime, backend_.current_device(), {}};
    graph_.runtime.order_after(to, recorded, context_);
  }

  void end(std::size_t part, bool is_wanted) {
    const Vector<StreamState>& streams = parts_[part].streams;
    const DeviceGuard guard(backend_, parts_[part].rank->device);
    // Anything that fails here has invalidated the capture, which `end_capture` then reports.
    for (std::size_t i = 1; i < streams.size(); ++i)
      ignore_errors([&] { order(streams[i], streams.front()); });
    ended_ = part + 1;
    captured_[part] = backend_.end_capture(streams.front().handle, is_wanted);
  }

  void instantiate(std::size_t part, bool is_wanted) {
    const DeviceGuard guard(backend_, parts_[part].rank->device);
    graph_.execs[part]->handle = backend_.instantiate(
        std::exchange(captured_[part], nullptr), parts_[part].streams.front().handle, is_wanted);
  }

  void leave() noexcept {
    for (; begun_ != 0; --begun_) graph_.runtime.end_capture();
  }

  GraphState& graph_;
  const Vector<GraphPart>& parts_;
  Backend& backend_;
  Context context_;
  Vector<Before> before_;
  Vector<void*> captured_;  // What each part's capture gave, until it is instantiated.
  std::size_t begun_ = 0;
  std::size_t ended_ = 0;
};

/// Refuses a part that cannot be captured.
inline void admit_part(const GraphState& graph, const Vector<GraphPart>& parts, std::size_t index,
                       const Context& context) {
  const GraphPart& part = parts[index];
  Rank& rank = *part.rank;
  context.attempt([&] { rank.backend.library().require(Feature::graphs); });
  rank.runtime.ready_handle(rank, context);
  if (part.streams.empty()) context.refuse("the list of streams is empty");
  for (const StreamState& stream : part.streams) {
    if (part.streams.size() > 1 && stream.backend == &rank.backend && stream.device != rank.device)
      refuse_graph(context, Misplaced{"stream", stream.device, rank.device});
    stream.check(rank.backend, rank.device, context);
    if (stream.handle == cudaStreamLegacy)
      context.refuse("the legacy default stream cannot be captured");
    if (rank.backend.is_capturing(stream.handle)) context.refuse(refusals::captured_twice);
  }
  if (parts.size() == 1) return;
  check_part_stream(
      graph, index, part.streams.front(),
      [&](std::size_t other) { return parts[other].streams.front(); }, context);
}

NCCL_CPP_DETAIL_API std::shared_ptr<GraphState> capture_graph(const Vector<GraphPart>& parts,
                                                              const std::function<void()>& body,
                                                              const Context& context) {
  refuse_inside_capture(context, if_one_thread, graph_advice);
  refuse_inside_group(context, if_one_thread, graph_advice);
  auto graph = new_shared<GraphState>(parts);
  for (std::size_t part = 0; part < parts.size(); ++part)
    admit_part(*graph, parts, part, parts[part].rank->context(context.name, context.site));
  const OneThreadAdvice::Scope advice(parts.front().rank->one_thread_advice, graph_advice);
  StreamCapture capture(*graph, parts, context);
  capture.begin();
  body();
  capture.finish();
  return graph;
}

NCCL_CPP_DETAIL_API bool is_alive(const GraphState& graph) noexcept {
  return graph.execs.front()->handle != nullptr;
}

NCCL_CPP_DETAIL_API void replay(const GraphState& graph, const StreamState* streams,
                                std::size_t count, const char* name, CallSite site) {
  const Context first = context_of(graph.ranks.front(), name, site);
  launch_graph(graph, streams, count, graph.execs.size() == 1 ? first : Context{name, site});
}

NCCL_CPP_DETAIL_API void* graph_handle(const GraphState& graph, const std::size_t* part,
                                       const Context& context) {
  const std::size_t parts = graph.execs.size();
  if (part == nullptr && parts != 1)
    context.refuse("there is a graph for each of ", parts, " ranks; call native_handle(index)");
  if (part != nullptr && *part >= parts)
    context.refuse("index ", *part, " is not in 0..", parts - 1);
  // Raw launches are not recorded.
  for (const RankPtr& rank : graph.ranks) rank->recorder.note_inexact();
  return graph.execs[part != nullptr ? *part : 0]->handle;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
