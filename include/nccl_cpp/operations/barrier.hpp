#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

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
    rank.runtime.wait_for_stream(rank.backend, rank.device, stream, rank.context("barrier", site));
  }
}

NCCL_CPP_DETAIL_END_NAMESPACE
