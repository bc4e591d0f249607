#pragma once

#include "nccl_cpp/detail/base/refusals.hpp"
#include "nccl_cpp/detail/runtime/wait.hpp"

// What a call on a communicator starts with.
namespace nccl_cpp::detail {

inline Rank& require(const RankPtr& rank, const char* name, CallSite site) {
  if (rank == nullptr) {
    Context{name, site}.refuse(refusals::empty_communicator);
  }
  if (rank->is_inherited())
    Context{name, site}.refuse("the communicator belongs to the process that forked this one");
  return *rank;
}

/// That of a call on a communicator, which must be usable.
inline Context context_of(const RankPtr& rank, const char* name, CallSite site) {
  return require(rank, name, site).context(name, site);
}

/// Makes `wait` cover `stream`, and `rank` even if it has no work there.
inline void add_to_wait(Wait& wait, const RankPtr& rank, const StreamState& stream, CallSite site) {
  const Context context = context_of(rank, "wait", site);
  refuse_inside_group_or_capture(context);
  stream.check(rank->backend, rank->device, context);
  wait.watch({rank});
  wait.add(rank->backend, rank->device, stream);
}

}  // namespace nccl_cpp::detail
