#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Divides the root's `in` into one equal part for each rank, and copies part r to rank r's `out`.
/// The other ranks do not use `in`, and may pass `{}`. It wraps `ncclScatter`, or a group of
/// `ncclSend` and `ncclRecv` before NCCL 2.28, and only enqueues the work on `stream`. It needs
/// NCCL 2.7.
///
/// All ranks must pass the same output count, element type and root. It throws `InvalidArgument` if
/// `root` is not a rank. The root also throws it unless `in` has `comm.size()` times as many
/// elements as `out`, or if they overlap and `out` is not its own part of `in`. See `Communicator`
/// for the rules of all operations.
template <class B, class In = DynamicSpan, class Out>
[[gnu::flatten]] void scatter(const Communicator<B>& comm, In&& in, Out&& out, int root,
                              detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::scatter, comm, stream, site);
  if (request.root(root)) request.input(detail::as_input<B, In>(in), detail::Extent::whole);
  request.output(detail::as_output<B, Out, In>(out));
  request.submit();
}

/// Scatters in place: on every rank, `data` has one equal part for each rank, and the root's part r
/// overwrites part r on rank r. It throws `InvalidArgument` if `comm.size()` does not divide the
/// size of `data`. The contract is otherwise that of the overload with two buffers.
template <class B, class Data>
[[gnu::flatten]] void scatter(const Communicator<B>& comm, Data&& data, int root,
                              detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::scatter, comm, stream, site);
  const detail::Region region = detail::as_output<B, Data>(data);
  if (request.root(root)) request.input(region, detail::Extent::whole);
  request.output(request.own_part(region));
  request.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
