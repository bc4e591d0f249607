#pragma once

#include "nccl_cpp/detail/call/request.hpp"
#include "nccl_cpp/detail/runtime/scratch.hpp"

namespace nccl_cpp {
namespace detail {

/// NCCL has no barrier and drops an empty collective, so a barrier reduces one byte.
inline Region barrier_byte(Rank& rank, CallSite site) {
  if (rank.barrier_byte == nullptr)
    rank.barrier_byte = allocate_for(rank, 1, rank.context("barrier", site));
  return {rank.barrier_byte, 1, {Type::int8, 1}, true};
}

}  // namespace detail

/// Blocks the caller until every rank has reached its barrier, each after the work on its stream.
/// Inside a `Group`, the group's end does the waiting; inside a raw NCCL group, nothing does.
template <class B>
void barrier(const Communicator<B>& comm, detail::StreamOn<B> stream,
             CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::barrier, comm, stream, site);
  detail::Rank& rank = *detail::Access::state(comm);
  detail::refuse_any_capture(rank.backend, stream.handle, request.context());
  request.output(detail::barrier_byte(rank, site));
  request.submit();
  if (detail::process::open_queue == nullptr) {
    detail::wait_for_stream(rank.backend, rank.device, stream, rank.context("barrier", site));
  }
}

}  // namespace nccl_cpp
