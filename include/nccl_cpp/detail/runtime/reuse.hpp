#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/threads.hpp"
#include "nccl_cpp/detail/runtime/release.hpp"

// Dead memory cannot be freed while any device is busy, and in a training loop one always is. So
// allocations reuse it, which bounds how much of it there is.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// A wait for the earlier work of some devices. Unlike a free, it waits for no peer device.
struct DeviceSync {
  Backend* backend;
  std::vector<int> devices;
  Vector<Watch> work{};  // What is known to be on them.

  /// A graph can run the rank's kernels from a stream of another device, which is then added too.
  [[gnu::cold]] void add(const Rank& rank) { process::streams().find_running(rank, work, devices); }

  /// This blocks, so run it on a thread of its own. Returns whether the work is over.
  [[nodiscard, gnu::cold]] bool run() const noexcept {
    bool has_succeeded = false;
    ignore_errors([&] {
      has_succeeded = process::state().exit.unless_exiting([&] {
        for (const int device : devices) {
          backend->init_helper_thread(device);
          backend->await_device();
        }
        for (const Watch& watch : work) process::streams().mark_finished(watch);
      });
    });
    return has_succeeded;
  }
};

/// Waiting for a device would invalidate a capture, and would not cover the calls of an open group.
inline bool can_sync(const Allocator& allocator) {
  return !must_postpone_release() && process::state().captures == 0 &&
         !has_queued_calls(*allocator.backend, allocator.device);
}

/// Runs `sync` on a thread of its own, and then lets the allocator's blocks be reused.
[[gnu::cold]] inline void start_sync(const Allocator& allocator, const DeviceSync& sync) {
  const auto end = [allocator](bool has_succeeded) {
    process::state().releases.with(
        *allocator.backend, [&](DeadObjects& dead) { dead.of(allocator).end_sync(has_succeeded); });
  };
  try {
    start_detached_thread([sync, end] { ignore_errors([&] { end(sync.run()); }); });
  } catch (...) {
    end(false);
  }
}

/// Makes the allocator's dead blocks reusable by waiting for its device's earlier work. That work
/// may need a later call of this thread, so the wait is at most `limit` and a quarter of any
/// timeout. The blocks then become reusable later.
[[gnu::cold]] inline void sync_dead_blocks(const Allocator& allocator, Seconds limit) {
  ProcessState& state = process::state();
  Backend& backend = *allocator.backend;
  // Long enough for the thread to enter CUDA, before the caller can begin a capture.
  constexpr Seconds least{0.01};
  DeviceSync sync{&backend, {allocator.device}};
  for (const RankPtr& rank : state.registry.ranks()) {
    if (!rank->is_on(backend, allocator.device)) continue;
    sync.add(*rank);
    limit = state.registry.shares_device(*rank) ? least : std::min(limit, rank->timeout.load() / 4);
  }

  bool is_new = false;
  state.releases.with(backend, [&](DeadObjects& dead) {
    DeadBlocks& blocks = dead.of(allocator);
    if (blocks.sync_deadline()) return;
    if (!can_sync(allocator)) {
      dead.needs_sync = true;
      return;
    }
    is_new = blocks.begin_sync(Deadline(std::max(limit, least)), is_registered);
  });
  if (is_new) start_sync(allocator, sync);

  Deadline::never().poll([&] {
    bool is_over = true;
    state.releases.with(backend, [&](DeadObjects& dead) {
      const std::optional<Deadline>& deadline = dead.of(allocator).sync_deadline();
      is_over = !deadline || deadline->passed();
    });
    return is_over;
  });
}

/// As `reclaim`, and makes up for the allocations that could not synchronise inside a group.
inline void reclaim_after_group() noexcept {
  ReleaseQueue& releases = process::state().releases;
  if (releases.is_empty() || must_postpone_release()) return;
  reclaim();
  ignore_errors([&] {
    Vector<Allocator> full;
    for (std::size_t index = 0; Backend* backend = releases.backend(index); ++index) {
      releases.with(*backend, [&](DeadObjects& dead) {
        if (!std::exchange(dead.needs_sync, false)) return;
        for (const DeadBlocks& blocks : dead.memory) {
          if (blocks.is_past_cap()) full.push_back(blocks.allocator);
        }
      });
    }
    for (const Allocator& allocator : full) sync_dead_blocks(allocator, Seconds(0));
  });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
