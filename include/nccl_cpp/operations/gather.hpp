#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Concatenates all ranks' `in`, in rank order, into the root's `out`. The other ranks do not use
/// `out`, and may pass `{}`. It wraps `ncclGather`, or a group of `ncclSend` and `ncclRecv` before
/// NCCL 2.28, and only enqueues the work on `stream`. It needs NCCL 2.7.
///
/// All ranks must pass the same count, element type and root. It throws `InvalidArgument` if `root`
/// is not a rank. The root also throws it unless `out` has `comm.size()` times as many elements as
/// `in`, or if they overlap and `in` is not its own part of `out`. See `Communicator` for the rules
/// of all operations.
template <class B, class In, class Out = DynamicSpan>
[[gnu::flatten]] void gather(const Communicator<B>& comm, In&& in, Out&& out, int root,
                             detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::gather, comm, stream, site);
  const bool is_root = request.root(root);
  request.input(detail::as_input<B, In>(in));
  if (is_root) request.output(detail::as_output<B, Out, In>(out), detail::Extent::whole);
  request.submit();
}

/// Gathers in place: on every rank, `data` has one equal part for each rank, and rank r contributes
/// part r. Only the root's `data` changes. It throws `InvalidArgument` if `comm.size()` does not
/// divide the size of `data`. The contract is otherwise that of the overload with two buffers.
template <class B, class Data>
[[gnu::flatten]] void gather(const Communicator<B>& comm, Data&& data, int root,
                             detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::gather, comm, stream, site);
  const detail::Region region = detail::as_output<B, Data>(data);
  const bool is_root = request.root(root);
  request.input(request.own_part(region));
  if (is_root) request.output(region, detail::Extent::whole);
  request.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
