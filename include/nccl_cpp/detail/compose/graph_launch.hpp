#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "nccl_cpp/detail/compose/queue.hpp"
#include "nccl_cpp/detail/debug/profiling.hpp"
#include "nccl_cpp/detail/runtime/registry.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// What a `Graph` owns. Its pointers to ranks do not keep their communicators open.
struct GraphState : CaptureState {
  /// The collectives of one rank in the graph.
  struct Share {
    std::uint64_t first;
    std::size_t count;
  };

  explicit GraphState(const Rank& rank)
      : CaptureState{new_shared<GraphExec>(rank.backend)}, runtime(rank.runtime) {}
  GraphState(const GraphState&) = delete;
  GraphState& operator=(const GraphState&) = delete;
  ~GraphState() {
    if (!ranks.empty() && ranks.front()->is_inherited()) return;
    // As with memory, the release is deferred until no rank's kernel is running on the device.
    if (exec->handle != nullptr)
      runtime.defer_release(
          {&exec->backend, ranks.front()->device, nullptr, nullptr, 0, false, {}, {}, exec});
    if (CaptureState* other = process::open_capture)
      ignore_errors(
          [&] { other->owners.insert(other->owners.end(), owners.begin(), owners.end()); });
    owners.clear();
    for (const DeferredRelease& item : deferred) runtime.defer_release(item);
  }

  const Runtime& runtime;
  std::vector<RankPtr> ranks;
  std::vector<Share> shares;
};

/// Records and compares the launch as one collective of each rank that has any in the graph.
inline void record_graph_launch(const GraphState& graph, const StreamState& stream,
                                const Context& context) {
  ThreadCached<std::vector<QueuedCall>> records;
  records->clear();
  for (std::size_t i = 0; i < graph.ranks.size(); ++i) {
    Rank& rank = *graph.ranks[i];
    Call call{rank.context(context.name, context.site), Operation::graph};
    call.device = rank.device;
    call.stream = stream.handle;
    graph.runtime.ready_handle(rank, call.context);
    if (rank.is_checked) graph.runtime.inspect(rank.backend, call, stream);
    call.count = graph.shares[i].count;
    call.element = {Type::captured_call, graph.shares[i].first};
    if (call.count != 0) records->emplace_back(call, &rank, stream, Role::record, 0);
  }
  graph.runtime.record_and_compare(*records, context);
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
    if (locks.has_all()) graph.runtime.check_propagated_errors(*rank, stream.handle);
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
      if (rank->watchdog) graph.runtime.follow_launch(*rank, stream.handle, context);
    }
  } catch (const Fault& fault) {
    for (const RankPtr& rank : graph.ranks) graph.runtime.fail_rank(*rank, fault);
    first.raise_failure(context);
  }
} catch (...) {
  graph.runtime.abort_failed(graph.ranks);
  throw;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
