#pragma once

#include <algorithm>
#include <exception>
#include <mutex>
#include <vector>

#include "nccl_cpp/detail/base/thread_cache.hpp"
#include "nccl_cpp/detail/compose/queue.hpp"
#include "nccl_cpp/detail/runtime/registry.hpp"

namespace nccl_cpp::detail {

/// Whether a free may wait for work on streams that cannot be asked, as `cudaFree` does. The
/// alternative is to keep the memory until a `wait` covers that work, which some programs never do.
enum class Patience : bool { never_block, may_block };

/// One pass over what has been retired.
///
/// `cudaFree` waits for the whole device, and so for any NCCL kernel on it, which may be waiting
/// for this very thread. Memory is therefore freed only while the device has no such kernel, and
/// with the gates of its ranks held so that none can start.
class Sweep {
 public:
  explicit Sweep(Patience patience) : patience_(patience) {}
  Sweep(const Sweep&) = delete;
  Sweep& operator=(const Sweep&) = delete;
  ~Sweep() { open_gates(); }

  /// Releases what it can on one device, so that a slow free holds up no other device's ranks.
  /// Returns whether there was anything.
  bool run() {
    std::vector<Retired> due;
    {
      const std::lock_guard<std::mutex> lock(registry_.mutex);
      registry_.drop_departed();
      std::vector<Retired>& retired = registry_.retired;
      for (auto first = retired.begin(); first != retired.end() && due.empty();) {
        const auto next = take_from_device(first, due);
        if (due.empty()) open_gates();
        first = next;
      }
      registry_.has_retired = !retired.empty();
    }
    // Handles go before the memory that they may have registered.
    std::partition(due.begin(), due.end(),
                   [](const Retired& item) { return item.chore != nullptr; });
    for (const Retired& item : due) {
      quietly([&] {
        const DeviceGuard guard(*item.backend, item.device);
        if (item.stream != nullptr) item.backend->destroy_stream(item.stream);
        if (item.graph) item.graph->destroy();
        if (item.chore) undo(item);
        if (item.memory == nullptr) return;
        item.is_registrable ? item.backend->deallocate_registrable(item.memory)
                            : item.backend->deallocate(item.memory);
      });
    }
    return !due.empty();
  }

 private:
  using Position = std::vector<Retired>::iterator;

  /// The teardown of a communicator frees its records of all handles.
  static void undo(const Retired& item) {
    item.backend->await_device();
    ncclComm_t comm = item.rank->handle;
    if (comm != nullptr && !item.rank->fate->failed()) item.backend->undo_chore(comm, *item.chore);
  }

  [[nodiscard]] bool is_registered(const Retired& item) const {
    for (const RankPtr& rank : registry_.ranks) {
      for (const Chore* chore : rank->attached) {
        if (overlap(chore->data, chore->bytes, item.memory, item.bytes)) return true;
      }
    }
    return false;
  }

  /// Gathers the items on the device of `*first`, moves those that are due, and returns where the
  /// other devices' items begin.
  Position take_from_device(Position first, std::vector<Retired>& due) {
    const Backend& backend = *first->backend;
    const int device = first->device;
    const auto last = std::partition(first, registry_.retired.end(), [&](const Retired& item) {
      return item.backend == &backend && item.device == device;
    });
    for (const RankPtr& rank : registry_.ranks) {
      if (rank->is_on(backend, device) && rank->queued > 0) return last;
    }
    const auto needs_quiet = [&](const Retired& item) {
      return item.stream == nullptr && !is_registered(item);
    };
    const bool quiet =
        std::any_of(first, last, needs_quiet) && close_gates_if_quiet(backend, device);
    const auto taken = std::partition(first, last, [&](const Retired& item) {
      return item.stream == nullptr ? !quiet || is_registered(item) : !let_go(item);
    });
    due.assign(taken, last);
    return registry_.retired.erase(taken, last);
  }

  bool close_gates_if_quiet(const Backend& backend, int device) {
    closed_.reserve(registry_.ranks.size());
    for (const RankPtr& rank : registry_.ranks) {
      if (!rank->is_on(backend, device)) continue;
      if (!rank->gate.try_lock()) return false;
      closed_.push_back(rank);
      if (Registry::is_seen_running(*rank)) return false;
      if (rank->is_stopped() || !rank->may_be_running()) continue;
      if (patience_ == Patience::never_block || registry_.shares_device(*rank)) return false;
      if (rank->fate->failed() && !rank->departed) return false;
      // The free waits for this work, which is the last that can be learnt of a departed rank.
      for (const auto& lane : rank->lanes) {
        if (!lane->running()) continue;
        rank->recent_lane = lane.get();
        rank->gate.begin_visit(rank->launches, Visit::free);
      }
      if (!rank->departed) continue;
      for (const auto& lane : rank->lanes) lane->finished = lane->launched;
    }
    return true;
  }

  /// Whether no rank needs to ask this stream any more. If so, none will.
  [[nodiscard]] bool let_go(const Retired& item) const {
    for (const RankPtr& rank : registry_.ranks) {
      for (const auto& lane : rank->lanes) {
        if (lane->key != item.stream) continue;
        if (lane->running() && !item.backend->stream_is_idle(item.stream)) return false;
        lane->finished = lane->launched;
        lane->orphaned = lane->launched;
      }
    }
    return true;
  }

  void open_gates() noexcept {
    for (; !closed_.empty(); closed_.pop_back()) closed_.back()->gate.unlock();
  }

  Registry& registry_ = process::registry();
  Patience patience_;
  Spare<std::vector<RankPtr>> spare_;
  std::vector<RankPtr>& closed_ = *spare_;
};
/// Releases whatever has been retired and is no longer under queued or running work.
inline void sweep(Patience patience = Patience::never_block) noexcept {
  if (process::open_queue != nullptr || process::open_capture != nullptr) return;
  quietly([&] {
    while (process::registry().has_retired && Sweep(patience).run()) {
    }
  });
}

/// Releases it: now if that is safe, and otherwise in a later `sweep`.
inline void retire(const Retired& item) noexcept {
  quietly([&] {
    if (process::open_capture != nullptr) return process::open_capture->kept.push_back(item);
    Registry& registry = process::registry();
    const std::lock_guard<std::mutex> lock(registry.mutex);
    registry.retired.push_back(item);
    registry.has_retired = true;
  });
  const bool may_block = item.stream == nullptr && std::uncaught_exceptions() == 0;
  sweep(may_block ? Patience::may_block : Patience::never_block);
}

}  // namespace nccl_cpp::detail
