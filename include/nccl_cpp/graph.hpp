#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

#include "nccl_cpp/communicator.hpp"
#include "nccl_cpp/detail/base/refusals.hpp"
#include "nccl_cpp/detail/compose/group_launch.hpp"
#include "nccl_cpp/detail/compose/stream_capture.hpp"

namespace nccl_cpp {
namespace detail {

/// Refuses a capture that cannot be made.
inline void admit_capture(Rank& rank, const std::vector<StreamState>& streams,
                          const Context& context) {
  refuse_inside_group_or_capture(context);
  context.attempt([&] { rank.backend.library().require(Feature::graphs); });
  ready_handle(rank, context);
  if (streams.empty()) context.refuse("the list of streams is empty");
  for (const StreamState& stream : streams) {
    stream.check(rank.backend, rank.device, context);
    if (stream.handle == cudaStreamLegacy)
      context.refuse("the legacy default stream cannot be captured");
    if (rank.backend.is_capturing(stream.handle)) context.refuse(refusals::captured_twice);
  }
}

/// A launch is one collective of each rank that has any in the graph.
inline void record_graph_launch(const GraphState& graph, const StreamState& stream,
                                const Context& context) {
  ThreadCached<std::vector<QueuedCall>> records;
  records->clear();
  for (std::size_t i = 0; i < graph.ranks.size(); ++i) {
    Rank& rank = *graph.ranks[i];
    Call call{rank.context(context.name, context.site), Operation::graph};
    call.device = rank.device;
    call.stream = stream.handle;
    ready_handle(rank, call.context);
    if (rank.is_checked) inspect(rank.backend, call, stream);
    call.count = graph.shares[i].count;
    call.element = {Type::captured_call, graph.shares[i].first};
    if (call.count != 0) records->emplace_back(call, &rank, stream, Role::record, 0);
  }
  record_and_compare(*records, context);
}

inline void launch_graph(const GraphState& graph, const StreamState& stream,
                         const Context& context) try {
  Rank& first = *graph.ranks.front();
  refuse_inside_group_or_capture(context);
  stream.check(first.backend, first.device, context);
  const ProfilerRange range(first.options.profiler, context.name, " (", context.site, ")");
  record_graph_launch(graph, stream, context);
  const CallLocks locks(graph.ranks);
  for (const RankPtr& rank : graph.ranks) {
    if (locks.has_all()) check_propagated_errors(*rank, stream.handle);
    static_cast<void>(rank->live_handle(context));
  }
  for (const RankPtr& rank : graph.ranks) {
    track_call(*rank, stream, context);
    rank->call_lock.begin_call(rank->launches, CallKind::call);
  }
  try {
    const DeviceGuard guard(first.backend, first.device);
    for (const RankPtr& rank : graph.ranks) rank->backend.note_graph_launch(rank->handle);
    first.backend.launch_graph(graph.exec->handle, stream.handle);
    for (const RankPtr& rank : graph.ranks) {
      note_launch(*rank, track_call(*rank, stream, context));
      if (rank->watchdog) rank->watchdog->follow(stream.handle, context);
    }
  } catch (const Fault& fault) {
    for (const RankPtr& rank : graph.ranks) rank->fail(fault);
    first.raise_failure(context);
  }
} catch (...) {
  abort_failed(graph.ranks);
  throw;
}

}  // namespace detail

/// Operations and kernels that are captured once and launched as one. All ranks capture their
/// collectives alike, each on a thread of its own. A communicator that closes or fails takes its
/// graphs with it.
template <class B = Linked>
class Graph {
 public:
  Graph() noexcept = default;

  /// Calls `body()` and captures, without running it, what that enqueues on `stream` and on the
  /// streams that it orders after `stream` and joins to it again. If `body` throws, nothing is
  /// kept.
  template <class Body>
  Graph(const Communicator<B>& comm, detail::StreamOn<B> stream, Body&& body,
        CallSite site = CallSite::current()) {
    capture(comm, {stream}, body, site);
  }

  /// Captures `streams` side by side: all start together, and the graph ends when all have.
  template <class Body>
  Graph(const Communicator<B>& comm, std::initializer_list<detail::StreamOn<B>> streams,
        Body&& body, CallSite site = CallSite::current()) {
    capture(comm, {streams.begin(), streams.end()}, body, site);
  }

  /// False if default-constructed or moved-from, or once it has gone with a communicator.
  explicit operator bool() const noexcept { return state_ && state_->exec->handle != nullptr; }

  /// Enqueues the work on any stream of the device. Waits cover it as they do an operation.
  void launch(detail::StreamOn<B> stream, CallSite site = CallSite::current()) const {
    constexpr const char* name = "Graph::launch";
    if (!state_) detail::Context{name, site}.refuse("the graph is empty or moved-from");
    detail::launch_graph(*state_, stream, detail::context_of(state_->ranks.front(), name, site));
  }

 private:
  template <class Body>
  void capture(const Communicator<B>& comm, std::vector<detail::StreamState> streams, Body& body,
               CallSite site) {
    static_assert(detail::if_used<features::graphs, B>,
                  "nccl_cpp: Graph needs NCCL 2.9 and CUDA 11.7");
    detail::Rank& rank = detail::require(detail::Access::state(comm), "Graph", site);
    const detail::Context context = rank.context("Graph", site);
    detail::admit_capture(rank, streams, context);
    state_ = std::make_unique<detail::GraphState>(rank.backend);
    detail::StreamCapture stream_capture(*state_, rank, std::move(streams), context);
    stream_capture.begin();
    body();
    stream_capture.finish();
  }

  std::unique_ptr<detail::GraphState> state_;
};

}  // namespace nccl_cpp
