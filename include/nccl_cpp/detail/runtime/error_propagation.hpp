#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/runtime/registry.hpp"

// What a failed operation leaves in its buffers must not reach other ranks through a healthy
// communicator whose work follows it on a stream.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Whether a tracker of `rank` is for the stream that `other` knows by `key`.
inline bool is_same_stream(const Rank& rank, const StreamTracker& tracker, const Rank& other,
                           const void* key) noexcept {
  return tracker.key == key &&
         (!tracker.stream.is_default() || rank.is_on(other.backend, other.device));
}

/// Whether the abort of `failed` would affect the work of `healthy`. Needs the registry's mutex.
inline bool depends_on_abort(const Rank& healthy, const Rank& failed) {
  if (healthy.abort_flag == failed.abort_flag) return true;
  if (failed.is_stopped()) return false;
  for (const auto& tracker : failed.trackers) {
    for (const auto& own : healthy.trackers) {
      if (!tracker->running() || !own->running() ||
          !is_same_stream(failed, *tracker, healthy, own->key))
        continue;
      Registry::is_seen_running(failed);
      if (tracker->running()) return true;
    }
  }
  return false;
}

/// Fails the ranks that the abort of a failed one would affect, transitively, and returns them.
inline std::vector<RankPtr> propagate_errors() {
  Registry& registry = process::registry();
  const auto next = [&]() -> std::pair<RankPtr, RankPtr> {
    const std::lock_guard<std::mutex> lock(registry.mutex);
    std::vector<RankPtr> failed;
    for (const RankPtr& rank : registry.ranks) {
      if (rank->error_state->failed() && !rank->borrowed) failed.push_back(rank);
    }
    for (const RankPtr& rank : registry.ranks) {
      if (rank->error_state->failed()) continue;
      for (const RankPtr& cause : failed) {
        if (depends_on_abort(*rank, *cause)) return {rank, cause};
      }
    }
    return {};
  };
  std::vector<RankPtr> affected;
  for (auto found = next(); found.first; found = next()) {
    found.first->fail(found.second->failure_for_dependants());
    affected.push_back(found.first);
  }
  return affected;
}

/// Fails `rank` if a failure that no wait has reported precedes its next launch, on `stream`.
[[gnu::cold, gnu::noinline]] inline void find_propagated_error(Rank& rank, cudaStream_t stream) {
  const unsigned failures = process::failures;
  Registry& registry = process::registry();
  RankPtr cause;
  bool any = false;
  {
    const std::lock_guard<std::mutex> lock(registry.mutex);
    for (const RankPtr& failed : registry.ranks) {
      if (!failed->error_state->failed() || failed->error_reported) continue;
      for (const auto& tracker : failed->trackers) {
        if (!tracker->unreported() || tracker->orphaned >= tracker->launched) continue;
        any = true;
        if (is_same_stream(*failed, *tracker, rank, key_of(stream))) cause = failed;
      }
    }
  }
  if (!any) rank.failures_seen = failures;
  if (cause) rank.fail(cause->failure_for_dependants());
}

/// Runs before each launch that leaves the fast path. Needs the call lock.
inline void check_propagated_errors(Rank& rank, cudaStream_t stream) {
  if (rank.failures_seen != process::failures.load(std::memory_order_relaxed))
    find_propagated_error(rank, stream);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
