#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/runtime/registry.hpp"

// What a failed operation leaves in its buffers must not reach other ranks through a healthy
// communicator whose work follows it on a stream.
namespace nccl_cpp::detail {

/// Whether the lane of `rank` and the stream `key` of `other` are one stream.
inline bool is_same_stream(const Rank& rank, const Lane& lane, const Rank& other,
                           const void* key) noexcept {
  return lane.key == key && (!lane.stream.is_default() || rank.is_on(other.backend, other.device));
}

/// Whether `healthy` is exposed to the abort of `failed`. Needs the registry's mutex.
inline bool is_exposed(const Rank& healthy, const Rank& failed) {
  if (healthy.abort_flag == failed.abort_flag) return true;
  if (failed.is_stopped()) return false;
  for (const auto& lane : failed.lanes) {
    for (const auto& own : healthy.lanes) {
      if (!lane->running() || !own->running() || !is_same_stream(failed, *lane, healthy, own->key))
        continue;
      Registry::is_seen_running(failed);
      if (lane->running()) return true;
    }
  }
  return false;
}

/// Fails the ranks that are exposed to a failed one, and so on. Returns them.
inline std::vector<RankPtr> spread_failures() {
  Registry& registry = process::registry();
  const auto next = [&]() -> std::pair<RankPtr, RankPtr> {
    const std::lock_guard<std::mutex> lock(registry.mutex);
    std::vector<RankPtr> failed;
    for (const RankPtr& rank : registry.ranks) {
      if (rank->fate->failed() && !rank->borrowed) failed.push_back(rank);
    }
    for (const RankPtr& rank : registry.ranks) {
      if (rank->fate->failed()) continue;
      for (const RankPtr& cause : failed) {
        if (is_exposed(*rank, *cause)) return {rank, cause};
      }
    }
    return {};
  };
  std::vector<RankPtr> infected;
  for (auto found = next(); found.first; found = next()) {
    found.first->fail(found.second->failure_for_dependants());
    infected.push_back(found.first);
  }
  return infected;
}

/// Fails `rank` if a failure that no wait has reported precedes its next launch, on `stream`.
[[gnu::cold, gnu::noinline]] inline void look_for_failures(Rank& rank, cudaStream_t stream) {
  const unsigned failures = process::failures;
  Registry& registry = process::registry();
  RankPtr cause;
  bool any = false;
  {
    const std::lock_guard<std::mutex> lock(registry.mutex);
    for (const RankPtr& failed : registry.ranks) {
      if (!failed->fate->failed() || failed->given_up) continue;
      for (const auto& lane : failed->lanes) {
        if (!lane->unreported() || lane->orphaned >= lane->launched) continue;
        any = true;
        if (is_same_stream(*failed, *lane, rank, key_of(stream))) cause = failed;
      }
    }
  }
  if (!any) rank.failures_seen = failures;
  if (cause) rank.fail(cause->failure_for_dependants());
}

/// Comes before each launch. Needs the gate.
inline void check_for_contagion(Rank& rank, cudaStream_t stream) {
  if (rank.failures_seen != process::failures.load(std::memory_order_relaxed))
    look_for_failures(rank, stream);
}

}  // namespace nccl_cpp::detail
