#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/runtime/wait.hpp"

// The release of a rank's registrations, windows and device communicators.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

enum class HandleScope : bool { deferred, all };

/// Waits for the rank's work, and releases its registrations, windows and device communicators.
///
/// A later `reclaim` would release the deferred ones anyway. But NCCL picks its kernel by what each
/// rank has registered, so a handle that died before a call must be gone by then on every rank.
[[gnu::cold, gnu::noinline]] inline void release_handles(Rank& rank, HandleScope which,
                                                         const Context& context) {
  // An open group that holds the rank's calls launches with these handles, on every rank.
  if (rank.queued > 0) return;
  Registry& registry = process::registry();
  const auto is_other = [&](const DeferredRelease& item) { return item.rank.get() != &rank; };
  {
    const std::lock_guard<std::mutex> lock(registry.mutex);
    rank.has_deferred_handles = !all_of(registry.deferred, is_other);
    if (!rank.has_deferred_handles && (which == HandleScope::deferred || rank.resources.empty()))
      return;
  }
  if (process::open_capture != nullptr) {
    context.refuse(
        "a Registration or Window of this communicator has died, and cannot be released "
        "inside a capture; make a call on it before the capture");
  }
  flush(rank.shared_from_this(), context);
  const std::lock_guard<CallLock> inside = rank.enter(context);
  std::vector<DeferredRelease> due;
  std::vector<const ResourceOp*> resources;
  bool is_shared = false;
  {
    const std::lock_guard<std::mutex> lock(registry.mutex);
    for (const DeferredRelease& item : registry.deferred) {
      if (!is_other(item)) due.push_back(item);
    }
    erase_where(registry.deferred, [&](const DeferredRelease& item) { return !is_other(item); });
    if (which == HandleScope::all) resources = rank.resources;
    rank.has_deferred_handles = false;
    is_shared = registry.shares_device(rank);
  }
  for (const DeferredRelease& item : due) resources.push_back(item.resource.get());
  if (resources.empty()) return;
  ncclComm_t comm = rank.live_handle(context);
  track_call(rank, {cudaStreamLegacy}, context);
  rank.call_lock.begin_call(rank.launches, CallKind::free);
  context.attempt([&] {
    const DeviceGuard guard(rank.backend, rank.device);
    // This waits for the user's kernels. It is skipped on a shared GPU, where a local peer's kernel
    // may be waiting for this very call.
    if (!is_shared) rank.backend.await_device();
    for (const ResourceOp* resource : resources) {
      if (resource->handle != nullptr) rank.backend.release_resource(comm, *resource);
    }
  });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
