#pragma once

#include <algorithm>
#include <cstdlib>

#include "nccl_cpp/detail/base/deadline.hpp"
#include "nccl_cpp/detail/base/environment.hpp"
#include "nccl_cpp/detail/call/rank.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline bool are_peers(const Rank& a, const Rank& b) noexcept {
  return a.rank != b.rank && a.error_state->name == b.error_state->name;
}

/// Borrowed or adopted handles of unrelated communicators look like peers if their sizes are equal.
/// NCCL refuses two ranks on one GPU without this variable, so such handles are then unrelated.
inline bool shares_device_with_peer(const Rank& rank, const Rank& other) {
  return are_peers(rank, other) && other.is_on(rank.backend, rank.device) &&
         (rank.is_whole || std::atoi(variable("NCCL_MULTI_RANK_GPU_ENABLE").c_str()) != 0);
}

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
      if (!shares_device_with_peer(*rank, *other)) continue;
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
