#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/backend/temporary_stream.hpp"
#include "nccl_cpp/detail/base/async_call.hpp"
#include "nccl_cpp/detail/runtime/wait.hpp"

// The allocation of memory, which reuses dead blocks where it can.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Stands in for a `cudaMalloc` that would wait for running work. It runs on a thread of its own,
/// since the caller may be capturing.
[[gnu::cold]] inline Block allocate_from_pool(const Allocator& allocator, std::size_t bytes) {
  Backend& backend = *allocator.backend;
  Block block{nullptr, bytes};
  const AsyncCall call([&] {
    backend.init_helper_thread(allocator.device);
    process::state().pools.add_pool(backend, allocator.device);
    const TemporaryStream stream(backend);
    block.memory = backend.allocate_async(bytes, stream.handle());
    while (!backend.stream_is_idle(stream.handle())) back_off({});
  });
  call.await(Deadline::never());
  return block;
}

/// NCCL cannot register pool memory, and both ends of a transfer must be registered or neither. So
/// while the pool replaces `cudaMalloc`, only memory from NCCL's allocator is registered.
inline bool skips_registration(Backend& backend, const void* memory) {
  return process::state().malloc_probe.waits(backend) && !backend.locate(memory).is_mapped;
}

inline Block allocate_new(const Allocator& allocator, std::size_t bytes) {
  Backend& backend = *allocator.backend;
  MallocProbe& probe = process::state().malloc_probe;
  if (allocator.kind == MemoryKind::device && probe.waits(backend))
    return allocate_from_pool(allocator, bytes);
  ++probe.allocating;
  const ScopeExit leave([&] { --probe.allocating; });
  if (allocator.kind == MemoryKind::registrable)
    return {backend.allocate_registrable(bytes), bytes};
  if (allocator.kind == MemoryKind::pinned) return {backend.allocate_pinned(bytes), bytes};
  return {backend.allocate(bytes), bytes};
}

struct Reuse {
  Block block;  // Empty if no reusable block fits.
  bool is_past_cap = false;
  bool is_outgrown = false;
};

inline Reuse take_reusable(const Allocator& allocator, std::size_t bytes) {
  ReleaseQueue& releases = process::state().releases;
  Reuse reuse;
  if (releases.is_empty()) return reuse;
  releases.with(*allocator.backend, [&](DeadObjects& dead) {
    DeadBlocks& blocks = dead.of(allocator);
    reuse = {blocks.take_reusable(bytes), blocks.is_past_cap(), blocks.is_outgrown(bytes)};
  });
  return reuse;
}

/// Waits for the work that holds dead memory back, and tries again.
[[gnu::cold]] inline Block retry_allocation(const Allocator& allocator, std::size_t bytes,
                                            const Context& context) {
  Backend& backend = *allocator.backend;
  // The work of other devices may be waiting for this thread, so the wait ends before any timeout.
  Seconds limit(30);
  DeviceSync all_devices{&backend, {}};
  for (const RankPtr& rank : process::registry().ranks()) {
    if (&rank->backend != &backend) continue;
    if (rank->device == allocator.device) flush(rank, context);
    all_devices.add(*rank);
    limit = std::min(limit, rank->timeout.load() / 2);
  }
  Block block;
  bool is_held = false;
  const auto is_over = [&] {
    reclaim_memory(backend, BlockingPolicy::may_block);
    block = take_reusable(allocator, bytes).block;
    process::state().releases.with(backend, [&](DeadObjects& dead) {
      is_held = any_of(dead.memory, [&](const DeadBlocks& blocks) {
        return blocks.allocator.device == allocator.device && !blocks.is_empty();
      });
    });
    return block.memory != nullptr || !is_held;
  };
  if (!is_over()) {
    const Deadline deadline(limit);
    // Only this shows that the work on the user's own streams is over.
    if (can_sync(allocator))
      start_detached_thread([all_devices] { static_cast<void>(all_devices.run()); });
    sync_dead_blocks(allocator, limit);
    if (process::open_queue == nullptr && process::open_capture == nullptr) deadline.poll(is_over);
  }
  return block.memory != nullptr ? block : allocate_new(allocator, bytes);
}

/// Allocates on the allocator's device, which must be the current one.
inline Block allocate(const Allocator& allocator, std::size_t bytes, const Context& context) {
  Reuse reuse = take_reusable(allocator, bytes);
  if (reuse.block.memory == nullptr && reuse.is_past_cap) {
    sync_dead_blocks(allocator, Seconds(2));
    reuse = take_reusable(allocator, bytes);
  }
  reclaim_memory(*allocator.backend, BlockingPolicy::never_block);
  // With room to spare, a new block also serves the next steps of a loop whose buffers grow.
  if (reuse.block.memory == nullptr && reuse.is_outgrown)
    ignore_errors([&] { reuse.block = allocate_new(allocator, bytes + bytes / 2); });
  if (reuse.block.memory != nullptr) return reuse.block;
  try {
    return allocate_new(allocator, bytes);
  } catch (const Fault& fault) {
    // NCCL's allocator does not say why it failed.
    const bool may_be_out_of_memory =
        fault.cuda == cudaErrorMemoryAllocation || allocator.kind == MemoryKind::registrable;
    if (!may_be_out_of_memory || process::state().releases.is_empty()) throw;
  }
  return retry_allocation(allocator, bytes, context);
}

/// Allocates memory that a rank keeps until it is closed.
inline Block allocate_for(const Rank& rank, std::size_t bytes, const Context& context) {
  return context.attempt([&] {
    const DeviceGuard guard(rank.backend, rank.device);
    return allocate({&rank.backend, rank.device}, bytes, context);
  });
}

/// Runs `action`. If `stream` is a default stream, the allocator's device is selected meanwhile.
template <class Action>
auto on_stream(const Allocator& allocator, cudaStream_t stream, const Action& action) {
  if (!StreamState{stream}.is_default()) return action();
  const DeviceGuard guard(*allocator.backend, allocator.device);
  return action();
}

/// Allocates from the pool of the allocator's device, in the order of `stream`.
inline Block allocate_on_stream(const Allocator& allocator, std::size_t bytes, cudaStream_t stream,
                                const Context& context) {
  if (process::open_capture != nullptr)
    context.refuse("a stream-ordered Buffer cannot be made during the capture of a Graph");
  Backend& backend = *allocator.backend;
  return context.attempt([&] {
    process::state().pools.add_pool(backend, allocator.device);
    return Block{
        on_stream(allocator, stream, [&] { return backend.allocate_async(bytes, stream); }), bytes};
  });
}

/// Frees in the order of `stream`, after the calls of the thread's open group. If a graph or a
/// registration keeps the block in use, it is released as any other block.
inline void release_on_stream(const Allocator& allocator, Block block, cudaStream_t stream,
                              const std::shared_ptr<void>& stream_owner) noexcept {
  ignore_errors([&] {
    if (Queue* queue = process::open_queue) {
      return run_on_destruction(queue->owners,
                                [=] { release_on_stream(allocator, block, stream, stream_owner); });
    }
    Backend& backend = *allocator.backend;
    if (process::open_capture != nullptr || is_registered(block))
      return release_memory(allocator, block);
    try {
      on_stream(allocator, stream, [&] { backend.deallocate_async(block.memory, stream); });
    } catch (const Fault&) {
      release_memory(allocator, block);  // The user's own capture cannot free what it did not make.
    }
  });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
