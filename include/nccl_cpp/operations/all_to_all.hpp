#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Copies part j of rank i's `in` to part i of rank j's `out`, where both buffers have one equal
/// part for each rank. It wraps `ncclAlltoAll`, or a group of `ncclSend` and `ncclRecv` before
/// NCCL 2.28, and only enqueues the work on `stream`. It needs NCCL 2.7.
///
/// All ranks must pass the same count and element type. It throws `InvalidArgument` if the buffers
/// differ in size or overlap at all, or if `comm.size()` does not divide their size. See
/// `Communicator` for the rules of all operations.
template <class B, class In, class Out>
[[gnu::flatten]] void all_to_all(const Communicator<B>& comm, In&& in, Out&& out,
                                 detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::all_to_all, comm, stream, site);
  request.input(detail::as_input<B, In>(in), detail::Extent::whole);
  request.output(detail::as_output<B, Out, In>(out), detail::Extent::whole);
  request.submit();
}

/// NCCL has no all-to-all in place, so a call of this overload fails to compile and says so.
template <class B, class Data>
void all_to_all(const Communicator<B>& /*comm*/, Data&& /*data*/, detail::StreamOn<B> /*stream*/) {
  static_assert(sizeof(B) == 0, "nccl_cpp: all_to_all cannot be in place; give it an output");
}

NCCL_CPP_DETAIL_END_NAMESPACE
