#pragma once

#include <algorithm>

#include "nccl_cpp/detail/base/deadline.hpp"
#include "nccl_cpp/detail/call/peers.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// A barrier on the host between `ranks` and their peers in this process that share their GPUs.
/// Such ranks meet before and after a step that may wait for the whole GPU, so that no kernel is
/// then waiting for any of them.
///
/// Each collective has two barriers, and `is_second` chooses one. `ahead` is 0 for the collective
/// that the ranks made last, and 1 for their next one.
///
/// Returns false if a peer does not come in 10 s. A peer that belongs to this thread gets only 1 s,
/// because the thread may be about to make that peer's call next.
[[gnu::cold]] inline bool meet_on_device(const Vector<RankPtr>& ranks, unsigned ahead,
                                         bool is_second) {
  if (ranks.empty()) return true;
  for (const RankPtr& rank : ranks)
    rank->device_barrier = 2 * (rank->recorder.collectives() + ahead) + (is_second ? 1 : 0);
  const Deadline deadline(std::min(ranks.front()->timeout.load(), Seconds(10)));
  bool have_all_come = true;
  for (const RankPtr& other : ranks.front()->runtime.all_ranks()) {
    for (const RankPtr& rank : ranks) {
      if (!are_peers_on_one_device(*rank, *other)) continue;
      const auto is_late = [&] {
        return other->device_barrier < rank->device_barrier && !other->lifecycle.is_detached() &&
               !other->has_failed() && !rank->has_failed();
      };
      deadline.poll([&] {
        return !is_late() || (deadline.waited() >= Seconds(1) &&
                              other->check.thread() == process::thread_serial());
      });
      have_all_come = have_all_come && !is_late();
    }
  }
  return have_all_come;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
