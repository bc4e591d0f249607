#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "nccl_cpp/detail/runtime/wait.hpp"

namespace nccl_cpp::detail {

enum class Which : bool { retired, living_too };

/// Waits for the rank's work, and releases its registrations, windows and device communicators.
///
/// A sweep does that sooner or later. But NCCL picks its kernel by what each rank has registered,
/// so a handle that died before a call must be gone by then on every rank.
[[gnu::cold, gnu::noinline]] inline void release_handles(Rank& rank, Which which,
                                                         const Context& context) {
  if (rank.queued > 0) return;  // A group that holds its calls launches with them, on every rank.
  Registry& registry = process::registry();
  const auto is_other = [&](const Retired& item) { return item.rank.get() != &rank; };
  {
    const std::lock_guard<std::mutex> lock(registry.mutex);
    rank.has_retired_handles =
        !std::all_of(registry.retired.begin(), registry.retired.end(), is_other);
    if (!rank.has_retired_handles && (which == Which::retired || rank.attached.empty())) return;
  }
  if (process::open_capture != nullptr) {
    context.refuse(
        "a Registration or Window of this communicator has died, and cannot be released "
        "inside a capture; make a call on it before the capture");
  }
  flush(rank.shared_from_this(), context);
  const std::lock_guard<Gate> inside = rank.enter(context);
  std::vector<Retired> due;
  std::vector<const Chore*> chores;
  bool is_shared = false;
  {
    const std::lock_guard<std::mutex> lock(registry.mutex);
    const auto first = std::partition(registry.retired.begin(), registry.retired.end(), is_other);
    due.assign(first, registry.retired.end());
    registry.retired.erase(first, registry.retired.end());
    if (which == Which::living_too) chores = rank.attached;
    rank.has_retired_handles = false;
    is_shared = registry.shares_device(rank);
  }
  for (const Retired& item : due) chores.push_back(item.chore.get());
  if (chores.empty()) return;
  ncclComm_t comm = rank.live_handle(context);
  label_lane(rank, {cudaStreamLegacy}, context);
  rank.gate.begin_visit(rank.launches, Visit::free);
  context.attempt([&] {
    const DeviceGuard guard(rank.backend, rank.device);
    // For the user's kernels. A fellow rank's, on the same GPU, may be waiting for this very call.
    if (!is_shared) rank.backend.await_device();
    for (const Chore* chore : chores) {
      if (chore->handle != nullptr) rank.backend.undo_chore(comm, *chore);
    }
  });
}

}  // namespace nccl_cpp::detail
