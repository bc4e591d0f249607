#pragma once

#include <cstddef>
#include <memory>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/runtime/process.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Whether a free may wait, as `cudaFree` does, for work on streams that cannot be queried. The
/// alternative is to keep the memory until a `wait` covers that work, which some programs never do.
enum class BlockingPolicy : bool { never_block, may_block };

/// Whether an open group holds calls that may use memory or streams of this device.
inline bool has_queued_calls(const Backend& backend, int device) {
  return process::registry().any(
      [&](const Rank& rank) { return rank.queued.any() && rank.is_on(backend, device); });
}

inline bool is_registered(Block block) {
  return process::registry().any(
      [&](const Rank& rank) { return rank.attachments.covers(block.memory, block.bytes); });
}

/// Frees what has died on one backend, if all of its devices are idle.
///
/// `cudaFree` waits for the device and for its peers, and so for any NCCL kernel on them, which may
/// be waiting for this very thread. Memory is therefore freed only while no rank has such a kernel,
/// and with the call locks of all ranks held so that none can start.
class Reclaimer {
 public:
  Reclaimer(Backend& backend, BlockingPolicy policy) : backend_(backend), policy_(policy) {}
  Reclaimer(const Reclaimer&) = delete;
  Reclaimer& operator=(const Reclaimer&) = delete;
  ~Reclaimer() {
    if (is_freeing_) state_.frees.end(backend_);
    while (locked_ > 0) ranks_[--locked_]->call_lock.unlock();
    ranks_.clear();
    for (const std::shared_ptr<GraphExec>& graph : graphs_) graph->destroy();
  }

  /// Returns whether it freed anything.
  bool run() {
    bool is_needed = false;
    RankPtr busy;
    state_.releases.with(backend_, [&](DeadObjects& dead) {
      is_needed = dead.needs_idle_devices();
      busy = dead.busy_rank.lock();
    });
    // NCCL may launch kernels of its own while it makes a rank.
    if (!is_needed || state_.captures > 0 || state_.registry.is_creating()) return false;
    if (busy && state_.streams.is_seen_running(*busy)) return false;
    if (!lock_if_idle()) return false;
    // Handles go before the memory that they may have registered.
    release_resources();
    return free_objects();
  }

 private:
  bool lock_if_idle() {
    drop_detached();
    const unsigned additions = state_.registry.additions();
    ranks_ = state_.registry.ranks();
    erase_where(ranks_, [&](const RankPtr& rank) { return &rank->backend != &backend_; });
    // With a second device, the work that the free would wait for may be waiting for a local peer.
    if (any_of(ranks_, [&](const RankPtr& rank) { return rank->device != ranks_[0]->device; }))
      policy_ = BlockingPolicy::never_block;
    // The first look takes no lock, so that it does not disturb the threads of busy ranks.
    if (is_any_busy()) return false;
    while (locked_ < ranks_.size() && ranks_[locked_]->call_lock.try_lock()) ++locked_;
    if (locked_ < ranks_.size() || is_any_busy()) return false;
    // A rank whose lock is not among ours either is noticed here, or sees this free and waits.
    state_.frees.begin(backend_);
    is_freeing_ = true;
    if (state_.registry.additions() != additions) return false;
    for (const RankPtr& rank : ranks_) begin_timed_free(*rank);
    return true;
  }

  bool is_any_busy() {
    const auto busy = find_if(ranks_, [&](const RankPtr& rank) { return is_busy(*rank); });
    if (busy == ranks_.end()) return false;
    state_.releases.with(backend_, [&](DeadObjects& dead) { dead.busy_rank = *busy; });
    return true;
  }

  [[nodiscard, gnu::noinline]] bool is_busy(const Rank& rank) const {
    if (!state_.streams.may_be_running(rank)) return false;
    if (state_.streams.is_seen_running(rank)) return true;
    if (rank.lifecycle.is_stopped() || !state_.streams.may_be_running(rank)) return false;
    // Failed work ends only with an abort, which for a borrowed handle may be up to this thread.
    return policy_ == BlockingPolicy::never_block || state_.registry.shares_device(rank) ||
           rank.has_failed();
  }

  /// Has the monitor time the free. Even an idle rank may have a kernel that we cannot see, from
  /// the user's own graph or raw call.
  [[gnu::cold]] void begin_timed_free(Rank& rank) const {
    if (rank.lifecycle.is_stopped()) return;
    if (state_.streams.select_running(rank)) {
      rank.call_lock.begin_call(rank.work.next_number(), CallKind::free);
      return;
    }
    // The owner of a borrowed handle may have destroyed it by now.
    if (rank.lifecycle.is_borrowed()) return;
    // Nothing can be launched until the free is over, so this poll serves the waits meanwhile.
    try {
      ncclComm_t comm = rank.lifecycle.handle();
      if (comm != nullptr && !rank.has_failed() && !state_.exit.is_exiting()) backend_.poll(comm);
    } catch (const Fault& fault) {
      rank.fail(fault);
    }
    rank.call_lock.begin_call(rank.work.next_number(), CallKind::idle_free);
  }

  /// NCCL's teardown frees its records of all handles, so those of a failed rank are only
  /// forgotten.
  [[gnu::cold]] void release_resources() {
    state_.releases.with(backend_, [](DeadObjects& dead) { dead.has_resources = false; });
    for (const RankPtr& rank : ranks_) {
      if (!rank->attachments.has_dead()) continue;
      const Attachments::Resources resources = rank->attachments.dead();
      if (rank->queued.any()) {
        state_.releases.with(backend_, [](DeadObjects& dead) { dead.has_resources = true; });
        continue;
      }
      for (const std::shared_ptr<ResourceOp>& resource : resources) {
        ignore_errors([&] {
          const DeviceGuard guard(backend_, rank->device);
          backend_.await_device();
          ncclComm_t comm = rank->lifecycle.handle();
          if (comm != nullptr && !rank->has_failed()) backend_.release_resource(comm, *resource);
        });
        rank->attachments.forget(resource);
      }
    }
  }

  [[gnu::cold]] bool free_objects() {
    state_.releases.with(backend_, [&](DeadObjects& dead) { graphs_.swap(dead.graphs); });
    // A graph of `Host` owns the user's functions, and so is destroyed after the locks are
    // released.
    for (const std::shared_ptr<GraphExec>& graph : graphs_) {
      if (backend_.nccl2_api() != nullptr) graph->destroy();
    }
    bool has_freed = !graphs_.empty();
    const Deadline simulated(Seconds(1));
    const auto must_stop = [&] { return simulated.passed() || could_time_out(simulated.waited()); };
    for (Allocator allocator;; has_freed = true) {
      Vector<Block> blocks;
      state_.releases.with(backend_, [&](DeadObjects& dead) {
        for (DeadBlocks& some : dead.memory) {
          if (!blocks.empty() || has_queued_calls(backend_, some.allocator.device)) continue;
          allocator = some.allocator;
          blocks = some.take_all(is_registered);
        }
      });
      if (blocks.empty()) return has_freed;
      if (allocator.kind == MemoryKind::device && state_.malloc_probe.waits(backend_)) {
        // These blocks may be from the pool, but must outlast the same work as those of cudaMalloc.
        await_device(allocator.device);
        for (const RankPtr& rank : ranks_) await_device(rank->device);
      }
      for (const Block block : blocks) {
        ignore_errors([&] {
          backend_.simulate_free_wait(block.memory, must_stop);
          free(allocator, block.memory);
        });
      }
    }
  }

  /// Whether a free that has waited this long could make a rank time out. The timeout of a rank
  /// that is still being created is not known here, so it is taken to be short.
  [[nodiscard, gnu::cold]] bool could_time_out(Seconds waited) const {
    return (waited > Seconds(0.05) && state_.registry.is_creating()) ||
           state_.registry.any([&](const Rank& rank) {
             return &rank.backend == &backend_ && waited > rank.timeout.load() / 4;
           });
  }

  [[gnu::cold]] void await_device(int device) const noexcept {
    ignore_errors([&] {
      const DeviceGuard guard(backend_, device);
      backend_.await_device();
    });
  }

  [[gnu::cold]] void free(const Allocator& allocator, void* memory) const {
    const DeviceGuard guard(backend_, allocator.device);
    switch (allocator.kind) {
      case MemoryKind::registrable: return backend_.deallocate_registrable(memory);
      case MemoryKind::pinned: return backend_.deallocate_pinned(memory);
      // A free waits for no work if the memory is from a pool.
      case MemoryKind::pool: backend_.await_device(); break;
      case MemoryKind::device: break;
    }
    backend_.deallocate(memory);
  }

  ProcessState& state_ = process::state();
  Backend& backend_;
  BlockingPolicy policy_;
  Vector<RankPtr> ranks_;
  std::size_t locked_ = 0;
  bool is_freeing_ = false;
  Vector<std::shared_ptr<GraphExec>> graphs_;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
