#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Blocks the caller until every rank has called `barrier` and has finished the earlier work on the
/// stream that it passed. NCCL has no barrier, so this is an `ncclAllReduce` of one byte and then a
/// wait for `stream`. Inside a `Group`, the group's end does the waiting. Inside a raw NCCL group,
/// nothing waits for the other ranks.
///
/// It throws `Timeout` if a rank does not arrive within the communicator's timeout, and
/// `InvalidArgument` during a graph capture. See `Communicator` for the rules of all operations.
template <class B>
void barrier(const Communicator<B>& comm, detail::StreamOn<B> stream,
             CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::barrier, comm, stream, site);
  detail::Rank& rank = *detail::Access::state(comm);
  detail::refuse_any_capture(rank.backend, stream.handle, request.context());
  request.output(detail::barrier_byte(rank, site));
  request.submit();
  if (detail::process::open_queue == nullptr) {
    rank.runtime.wait_for_stream(rank.backend, rank.device, stream, rank.context("barrier", site));
  }
}

NCCL_CPP_DETAIL_END_NAMESPACE
