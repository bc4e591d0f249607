#pragma once

#include <algorithm>
#include <exception>
#include <mutex>
#include <vector>

#include "nccl_cpp/detail/base/thread_cache.hpp"
#include "nccl_cpp/detail/compose/queue.hpp"
#include "nccl_cpp/detail/runtime/registry.hpp"

// Deferred release: memory, streams and handles are freed once no work can be using them.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Whether a free may wait, as `cudaFree` does, for work on streams that cannot be queried. The
/// alternative is to keep the memory until a `wait` covers that work, which some programs never do.
enum class BlockingPolicy : bool { never_block, may_block };

/// One pass over the deferred releases.
///
/// `cudaFree` waits for the whole device, and so for any NCCL kernel on it, which may be waiting
/// for this very thread. Memory is therefore freed only while the device has no such kernel, and
/// with the call locks of its ranks held so that none can start.
class Reclaimer {
 public:
  explicit Reclaimer(BlockingPolicy policy) : policy_(policy) {}
  Reclaimer(const Reclaimer&) = delete;
  Reclaimer& operator=(const Reclaimer&) = delete;
  ~Reclaimer() { unlock_ranks(); }

  /// Releases what it can on one device, so that a slow free holds up no other device's ranks.
  /// Returns whether there was anything.
  bool run() {
    std::vector<DeferredRelease> due;
    {
      const std::lock_guard<std::mutex> lock(registry_.mutex);
      registry_.drop_detached();
      std::vector<DeferredRelease>& deferred = registry_.deferred;
      for (auto first = deferred.begin(); first != deferred.end() && due.empty();) {
        const auto next = take_from_device(first, due);
        if (due.empty()) unlock_ranks();
        first = next;
      }
      registry_.has_deferred = !deferred.empty();
    }
    // Handles go before the memory that they may have registered.
    std::partition(due.begin(), due.end(),
                   [](const DeferredRelease& item) { return item.resource != nullptr; });
    for (const DeferredRelease& item : due) {
      ignore_errors([&] {
        const DeviceGuard guard(*item.backend, item.device);
        if (item.stream != nullptr) item.backend->destroy_stream(item.stream);
        if (item.graph) item.graph->destroy();
        if (item.resource) release_handle(item);
        if (item.memory == nullptr) return;
        item.is_registrable ? item.backend->deallocate_registrable(item.memory)
                            : item.backend->deallocate(item.memory);
      });
    }
    return !due.empty();
  }

 private:
  using Position = std::vector<DeferredRelease>::iterator;

  /// Releases a handle, unless its communicator has failed or closed: NCCL's teardown frees its
  /// records of all handles.
  static void release_handle(const DeferredRelease& item) {
    item.backend->await_device();
    ncclComm_t comm = item.rank->handle;
    if (comm != nullptr && !item.rank->error_state->failed())
      item.backend->release_resource(comm, *item.resource);
  }

  [[nodiscard]] bool is_registered(const DeferredRelease& item) const {
    for (const RankPtr& rank : registry_.ranks) {
      for (const ResourceOp* resource : rank->resources) {
        if (overlap(resource->data, resource->bytes, item.memory, item.bytes)) return true;
      }
    }
    return false;
  }

  /// Gathers the items on the device of `*first`, moves those that are due, and returns where the
  /// other devices' items begin.
  Position take_from_device(Position first, std::vector<DeferredRelease>& due) {
    const Backend& backend = *first->backend;
    const int device = first->device;
    const auto last =
        std::partition(first, registry_.deferred.end(), [&](const DeferredRelease& item) {
          return item.backend == &backend && item.device == device;
        });
    for (const RankPtr& rank : registry_.ranks) {
      if (rank->is_on(backend, device) && rank->queued > 0) return last;
    }
    const auto needs_idle_device = [&](const DeferredRelease& item) {
      return item.stream == nullptr && !is_registered(item);
    };
    const bool is_idle =
        std::any_of(first, last, needs_idle_device) && lock_ranks_if_idle(backend, device);
    const auto taken = std::partition(first, last, [&](const DeferredRelease& item) {
      return item.stream == nullptr ? !is_idle || is_registered(item) : !forget_stream(item);
    });
    for (auto item = taken; item != last; ++item) due.push_back(*item);
    return registry_.deferred.erase(taken, last);
  }

  bool lock_ranks_if_idle(const Backend& backend, int device) {
    locked_.reserve(registry_.ranks.size());
    for (const RankPtr& rank : registry_.ranks) {
      if (!rank->is_on(backend, device)) continue;
      if (!rank->call_lock.try_lock()) return false;
      locked_.push_back(rank);
      if (Registry::is_seen_running(*rank)) return false;
      if (rank->is_stopped() || !rank->may_be_running()) continue;
      if (policy_ == BlockingPolicy::never_block || registry_.shares_device(*rank)) return false;
      if (rank->error_state->failed() && !rank->detached) return false;
      // The free waits for this work, so the work of a detached rank can be counted as finished.
      for (const auto& tracker : rank->trackers) {
        if (!tracker->running()) continue;
        rank->recent_tracker = tracker.get();
        rank->call_lock.begin_call(rank->launches, CallKind::free);
      }
      if (!rank->detached) continue;
      for (const auto& tracker : rank->trackers) tracker->finished = tracker->launched;
    }
    return true;
  }

  /// Whether no rank needs to query this stream any more. If so, its trackers are marked so that
  /// none will.
  [[nodiscard]] bool forget_stream(const DeferredRelease& item) const {
    for (const RankPtr& rank : registry_.ranks) {
      for (const auto& tracker : rank->trackers) {
        if (tracker->key != item.stream) continue;
        if (tracker->running() && !item.backend->stream_is_idle(item.stream)) return false;
        tracker->finished = tracker->launched;
        tracker->orphaned = tracker->launched;
      }
    }
    return true;
  }

  void unlock_ranks() noexcept {
    for (; !locked_.empty(); locked_.pop_back()) locked_.back()->call_lock.unlock();
  }

  Registry& registry_ = process::registry();
  BlockingPolicy policy_;
  ThreadCached<std::vector<RankPtr>> spare_;
  std::vector<RankPtr>& locked_ = *spare_;
};

/// Carries out each deferred release that no queued or running work holds back.
inline void reclaim(BlockingPolicy policy = BlockingPolicy::never_block) noexcept {
  // The end of the group reclaims instead.
  if (process::open_queue != nullptr) process::open_queue->runtime = &runtime_table();
  if (process::open_queue != nullptr || process::open_capture != nullptr) return;
  ignore_errors([&] {
    while (process::registry().has_deferred && Reclaimer(policy).run()) {
    }
  });
}

inline void reclaim_idle() noexcept { reclaim(); }

/// Releases `item` now if that is safe, and otherwise in a later `reclaim`.
inline void defer_release(const DeferredRelease& item) noexcept {
  ignore_errors([&] {
    if (process::open_capture != nullptr) return process::open_capture->deferred.push_back(item);
    Registry& registry = process::registry();
    const std::lock_guard<std::mutex> lock(registry.mutex);
    registry.deferred.push_back(item);
    registry.has_deferred = true;
  });
  const bool may_block = item.stream == nullptr && std::uncaught_exceptions() == 0;
  reclaim(may_block ? BlockingPolicy::may_block : BlockingPolicy::never_block);
}

inline void release_memory(Backend& backend, int device, void* memory, std::size_t bytes,
                           bool is_registrable) noexcept {
  defer_release({&backend, device, memory, nullptr, bytes, is_registrable});
}

inline void release_stream(const StreamState& stream) noexcept {
  defer_release({stream.backend, stream.device, nullptr, stream.handle});
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
