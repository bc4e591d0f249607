#pragma once

#include "nccl_cpp/detail/base/environment.hpp"
#include "nccl_cpp/detail/call/rank.hpp"

// Which ranks of this process belong to one communicator.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Whether `a` and `b` are different ranks of one communicator. Borrowed or adopted handles of
/// unrelated communicators have the same name if their sizes are equal. On one GPU they count as
/// peers only if NCCL has been told to allow that. On two GPUs they cannot be told from peers.
inline bool are_peers(const Rank& a, const Rank& b) {
  if (a.rank == b.rank || a.error_state->name != b.error_state->name) return false;
  return a.is_whole || !a.identity.is_from_handle || !b.is_on(a.backend, a.device) ||
         threads_may_share_gpu();
}

inline bool are_peers_on_one_device(const Rank& a, const Rank& b) {
  return b.is_on(a.backend, a.device) && are_peers(a, b);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
