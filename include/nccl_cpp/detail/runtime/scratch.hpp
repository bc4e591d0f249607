#pragma once

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/runtime/wait.hpp"

// Device allocation, and the leases of a rank's scratch memory.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Allocates on `device`, which must be the current one. If memory is short, it waits for the work
/// that holds back deferred releases, and tries again.
inline void* allocate(Backend& backend, int device, std::size_t bytes, const Context& context,
                      bool is_registrable) {
  const auto attempt = [&] {
    return is_registrable ? backend.allocate_registrable(bytes) : backend.allocate(bytes);
  };
  Registry& registry = process::registry();
  std::vector<RankPtr> ranks;
  reclaim();
  try {
    return attempt();
  } catch (const Fault& fault) {
    const std::lock_guard<std::mutex> lock(registry.mutex);
    // NCCL's allocator does not say why it failed.
    const bool may_be_short = fault.cuda == cudaErrorMemoryAllocation || is_registrable;
    if (!may_be_short || !registry.has_deferred) throw;
    ranks = registry.ranks;
  }
  for (const RankPtr& rank : ranks) {
    if (rank->is_on(backend, device)) flush(rank, context);
  }
  reclaim(BlockingPolicy::may_block);
  return attempt();
}

/// Allocates memory that a rank keeps until it is closed.
inline void* allocate_for(const Rank& rank, std::size_t bytes, const Context& context) {
  return context.attempt([&] {
    const DeviceGuard guard(rank.backend, rank.device);
    return allocate(rank.backend, rank.device, bytes, context, false);
  });
}

/// Leases a block for work on `stream`. A block that this stream used last is safe at once, since
/// the stream orders its uses. Any other is safe once the rank's work is known to be over.
inline ScratchLease lease_scratch(Rank& rank, std::size_t bytes, cudaStream_t stream,
                                  const Context& context) {
  const void* key = key_of(stream);
  const bool is_captured = rank.backend.is_capturing(stream);
  const bool is_idle =
      (std::lock_guard<std::mutex>(process::registry().mutex), !rank.may_be_running());
  ScratchBlock* best = nullptr;
  const auto cost = [&](const ScratchBlock& block) {
    return std::pair(block.bytes < bytes, block.bytes);
  };
  for (ScratchBlock& block : rank.scratch) {
    const bool is_safe = is_idle || (block.stream == key && !is_captured);
    if (block.is_leased || block.is_in_user_graph || !block.graph.expired() || !is_safe) continue;
    if (best == nullptr || cost(block) < cost(*best)) best = &block;
  }
  if (best == nullptr) best = &rank.scratch.emplace_back();
  if (best->bytes < bytes) {
    constexpr std::size_t least = 4096;
    const std::size_t roomy = std::max(least, bytes + bytes / 8);
    const ScratchBlock old = std::exchange(*best, {});
    if (old.memory != nullptr) defer_release({&rank.backend, rank.device, old.memory, nullptr});
    best->memory = allocate_for(rank, roomy, context);
    best->bytes = roomy;
  }
  best->stream = is_captured ? nullptr : key;  // A graph can be launched on any stream.
  best->is_in_user_graph = is_captured && process::open_capture == nullptr;
  if (is_captured && !best->is_in_user_graph) best->graph = process::open_capture->lifetime_token;
  return {rank, static_cast<std::size_t>(best - rank.scratch.data())};
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
