#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "nccl_cpp/gpu/rank.hpp"

namespace nccl_cpp::detail {

template <class>
class LazyGroupLevel;

struct QueuedCall {
  Call call;
  Rank* rank;
  StreamState stream;
};

/// The calls that one thread's open groups hold back. It serves every backend.
struct Queue {
  std::vector<QueuedCall> calls;
  std::vector<RankPtr> ranks;  // Each rank of `calls`, once.
  std::vector<RankPtr> kept;   // Communicators that died inside the group.
  LazyGroupLevel<void>* innermost = nullptr;

  template <class = void>
  void add(const RankPtr& rank, const Call& call, const StreamState& stream) {
    if (std::find(ranks.rbegin(), ranks.rend(), rank) == ranks.rend()) {
      ranks.push_back(rank);
      ++rank->queued;
    }
    calls.push_back({call, rank.get(), stream});
  }

  /// Forgets all that was added since the queue had these sizes.
  void truncate(std::size_t call_count, std::size_t rank_count) noexcept {
    while (calls.size() > call_count) calls.pop_back();
    for (; ranks.size() > rank_count; ranks.pop_back()) --ranks.back()->queued;
  }
};

namespace process {
/// Null unless the thread has a `Group` open.
NCCL_CPP_DETAIL_SHARED inline thread_local Queue* open_queue = nullptr;
}  // namespace process

inline void refuse_inside_group(const Context& context) {
  if (process::open_queue != nullptr) {
    context.refuse("not allowed inside an open Group, whose calls start only when it ends");
  }
}

/// Refuses work that would overtake a call that the open group holds back, if `conflicts` with it.
template <class Predicate>
void refuse_to_overtake(const Context& context, const Predicate& conflicts) {
  if (process::open_queue == nullptr) return;
  for (const QueuedCall& queued : process::open_queue->calls) {
    if (conflicts(queued.call)) {
      context.refuse("this would run before the open Group's ", queued.call,
                     "; end the Group first");
    }
  }
}

inline void refuse_to_overtake(const Context& context, cudaStream_t stream) {
  refuse_to_overtake(context, [&](const Call& call) { return call.stream == stream; });
}

}  // namespace nccl_cpp::detail
