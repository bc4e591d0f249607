#pragma once

#include <cstddef>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/call/composed.hpp"
#include "nccl_cpp/detail/call/peers.hpp"
#include "nccl_cpp/detail/compose/capture_state.hpp"
#include "nccl_cpp/detail/compose/queue.hpp"

// Refuses the launches that a capture cannot hold, when one thread drives several ranks.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

template <class... Parts>
[[noreturn]] void refuse_graph(const Context& context, Parts... cause) {
  context.refuse(cause..., if_one_thread, graph_advice);
}

inline bool is_partner(const Rank& rank, const Call& call, const Rank& other) {
  return are_peers(rank, other) && !call.is_one_sided() &&
         (call.is_collective() || call.to == other.rank || call.from == other.rank);
}

/// Refuses a call of `for_ranks` whose match is not in the same launch, which has calls of
/// `present`. It knows the ranks that were listed, and those that have calls in the graph already.
inline void refuse_ungrouped(const CaptureState& graph, const Rank& rank, const Call& call,
                             const Vector<const Rank*>& present) {
  if (graph.ids.size() == 1) return;
  for (const RankPtr& peer : graph.ranks) {
    // This compares rank numbers, since `peer` may belong to another borrowed communicator.
    const auto is_match = [&](const Rank* one) {
      return one->rank == peer->rank && are_peers(rank, *one);
    };
    if (is_partner(rank, call, *peer) && !any_of(present, is_match)) {
      refuse_graph(call.context, "the matching call of rank ", peer->rank,
                   " is not in one Group with this one");
    }
  }
}

/// The rules for the calls of one launch during a capture.
inline void admit_to_capture(const CaptureState& graph, const QueuedCall* first,
                             const QueuedCall* last) {
  Vector<const Rank*> present;
  Vector<const QueuedCall*> captured;
  Vector<const QueuedCall*> uncaptured;
  for (const QueuedCall* queued = first; queued != last; ++queued) {
    if (queued->role >= Role::step) continue;
    const Rank* rank = queued->rank;
    const Call& call = queued->call;
    if (!contains(present, rank)) present.push_back(rank);
    call.context.attempt([&] {
      const DeviceGuard guard(rank->backend, rank->device);
      const std::size_t part = graph.part_capturing(rank->backend, call.stream);
      if (part != CaptureState::no_part) {
        const std::size_t own = graph.part_of(*rank);
        if (own != CaptureState::no_part && own != part)
          call.context.refuse("the stream is being captured for another of the communicators");
        captured.push_back(queued);
      } else if (!rank->backend.is_capturing(call.stream)) {
        uncaptured.push_back(queued);
      }
    });
  }
  for (const QueuedCall* queued : captured) {
    const Rank& rank = *queued->rank;
    for (const QueuedCall* other : uncaptured) {
      // NCCL would leave the communicator unusable.
      if (are_peers(rank, *other->rank)) {
        refuse_graph(other->call.context, "the Graph captures the stream of rank ", rank.rank,
                     " but not this one");
      }
    }
    refuse_ungrouped(graph, rank, queued->call, present);
  }
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
