#pragma once

#include <memory>
#include <mutex>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/runtime/wait.hpp"

// The release of a rank's registrations, windows and device communicators.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

enum class ResourceScope : bool { dead, all };

[[gnu::cold]] inline Attachments::Resources find_due(const Rank& rank, ResourceScope which) {
  Attachments::Resources due = rank.attachments.dead();
  if (which == ResourceScope::dead) return due;
  for (const std::shared_ptr<ResourceOp>& resource : rank.attachments.live()) {
    if (!contains(due, resource)) due.push_back(resource);
  }
  return due;
}

[[gnu::cold]] inline void release_due(Rank& rank, ncclComm_t comm,
                                      const Attachments::Resources& due) {
  const DeviceGuard guard(rank.backend, rank.device);
  // This waits for the user's kernels. It is skipped on a shared GPU, where a local peer's kernel
  // may be waiting for this very call.
  if (!process::registry().shares_device(rank)) rank.backend.await_device();
  for (const std::shared_ptr<ResourceOp>& resource : due) {
    rank.attachments.forget(resource);
    if (resource->handle != nullptr) rank.backend.release_resource(comm, *resource);
  }
}

/// Waits for the rank's work, and releases its registrations, windows and device communicators.
///
/// A later `reclaim` would release the dead ones anyway. But NCCL picks its kernel by what each
/// rank has registered, so a handle that died before a call must be gone by then on every rank.
[[gnu::cold, gnu::noinline]] inline void release_resources_of(Rank& rank, ResourceScope which,
                                                              const Context& context) {
  // An open group that holds the rank's calls launches with these handles, on every rank.
  if (rank.queued.any()) return;
  if (find_due(rank, which).empty()) return;
  if (process::open_capture != nullptr) {
    context.refuse(
        "a Registration or Window of this communicator has died, and cannot be released "
        "inside a capture; make a call on it before the capture");
  }
  flush(rank.shared_from_this(), context);
  const std::lock_guard<CallLock> inside = rank.enter(context);
  const Attachments::Resources due = find_due(rank, which);
  if (due.empty()) return;
  ncclComm_t comm = rank.live_handle(context);
  process::streams().select(rank, {cudaStreamLegacy}, rank.device).last_call.set(context);
  rank.call_lock.begin_call(rank.work.next_number(), CallKind::free);
  context.attempt([&] { release_due(rank, comm, due); });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
