#pragma once

#include <algorithm>
#include <mutex>
#include <optional>
#include <vector>

#include "nccl_cpp/gpu/rank.hpp"

namespace nccl_cpp::detail {

/// Stops the kernels of failed ranks of one backend and frees their handles; those that
/// cannot be aborted are left. `meanwhile` runs once the kernels have been told to stop.
template <class Action>
void abort_ranks(const std::vector<RankPtr>& ranks, const Action& meanwhile) noexcept {
  Backend& backend = ranks.front()->backend;
  const auto abort = [&](Rank& rank) {
    if (!rank.can_abort()) return;
    if (ncclComm_t comm = rank.handle.exchange(nullptr)) quietly([&] { backend.abort(comm); });
  };
  std::optional<DeviceGuard> guard;
  quietly([&] { guard.emplace(backend); });
  // Without a current device CUDA has shut down, and NCCL's teardown would crash.
  if (!guard) return meanwhile();

  if (!backend.library().has(Feature::interrupt)) {
    // A rank that another thread is inside is left for its owner to abort.
    for (const RankPtr& rank : ranks) {
      const std::unique_lock<Gate> inside(rank->gate, std::try_to_lock);
      if (inside) abort(*rank);
    }
    return meanwhile();
  }
  quietly([&] {
    grouped(backend, [&] {
      for (const RankPtr& rank : ranks) abort(*rank);
      meanwhile();
      for (const RankPtr& rank : ranks) {
        if (!rank->borrowed) const std::lock_guard<Gate> until_it_has_left(rank->gate);
      }
    });
  });
}

/// Follows a launch that threw. Kernels launched earlier must not spin on while the exception
/// unwinds: a destructor that calls `cudaFree` would wait for them for ever.
[[gnu::cold, gnu::noinline]] inline void abort_if_failed(std::vector<RankPtr> ranks) noexcept {
  const auto healthy = [](const RankPtr& rank) { return !rank->fate->failed(); };
  ranks.erase(std::remove_if(ranks.begin(), ranks.end(), healthy), ranks.end());
  while (!ranks.empty()) {
    const Backend* backend = &ranks.front()->backend;
    const auto same = std::partition(
        ranks.begin(), ranks.end(), [&](const RankPtr& rank) { return &rank->backend != backend; });
    abort_ranks({same, ranks.end()}, [] {});
    ranks.erase(same, ranks.end());
  }
}

}  // namespace nccl_cpp::detail
