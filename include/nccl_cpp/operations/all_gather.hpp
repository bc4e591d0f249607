#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Concatenates all ranks' `in`, in rank order, into every rank's `out`. It wraps `ncclAllGather`,
/// and only enqueues the work on `stream`.
///
/// All ranks must pass the same count and element type. It throws `InvalidArgument` unless `out`
/// has `comm.size()` times as many elements as `in`, or if they overlap and `in` is not this rank's
/// part of `out`. See `Communicator` for the rules of all operations.
template <class B, class In, class Out>
[[gnu::flatten]] void all_gather(const Communicator<B>& comm, In&& in, Out&& out,
                                 detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::all_gather, comm, stream, site);
  request.input(detail::as_input<B, In>(in));
  request.output(detail::as_output<B, Out, In>(out), detail::Extent::whole);
  request.submit();
}

/// All-gathers in place: `data` has one equal part for each rank. Rank r contributes part r, and
/// the other ranks' parts overwrite the rest. It throws `InvalidArgument` if `comm.size()` does not
/// divide the size of `data`. The contract is otherwise that of the overload with two buffers.
template <class B, class Data>
[[gnu::flatten]] void all_gather(const Communicator<B>& comm, Data&& data,
                                 detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::all_gather, comm, stream, site);
  const detail::Region region = detail::as_output<B, Data>(data);
  request.input(request.own_part(region));
  request.output(region, detail::Extent::whole);
  request.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
