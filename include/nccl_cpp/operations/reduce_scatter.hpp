#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Reduces all ranks' `in` element by element with `op`, divides the result into one equal part for
/// each rank, and leaves part r in rank r's `out`. It wraps `ncclReduceScatter`, and only enqueues
/// the work on `stream`. A reduction that NCCL lacks is built as in `all_reduce`.
///
/// All ranks must pass the same count, element type and reduction. It throws `InvalidArgument`
/// unless `in` has `comm.size()` times as many elements as `out`, or if they overlap and `out` is
/// not this rank's part of `in`. It throws `Unsupported` if the loaded NCCL lacks the type or the
/// reduction. See `Communicator` for the rules of all operations.
template <class B, class In, class Out, class Op>
[[gnu::flatten]] void reduce_scatter(const Communicator<B>& comm, In&& in, Out&& out, const Op& op,
                                     detail::StreamOn<B> stream,
                                     CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::reduce_scatter, comm, stream, site);
  request.template reduction<detail::Reduced<In, Out>>(op);
  request.input(detail::as_input<B, In>(in), detail::Extent::whole);
  request.output(detail::as_output<B, Out, In>(out));
  request.template submit_reduction<detail::Reduced<In, Out>>(op);
}

/// Reduce-scatters in place: all of `data` is the input, and rank r's result overwrites part r of
/// it. It throws `InvalidArgument` if `comm.size()` does not divide the size of `data`. The
/// contract is otherwise that of the overload with two buffers.
template <class B, class Data, class Op>
[[gnu::flatten]] void reduce_scatter(const Communicator<B>& comm, Data&& data, const Op& op,
                                     detail::StreamOn<B> stream,
                                     CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::reduce_scatter, comm, stream, site);
  const detail::Region region = detail::as_output<B, Data>(data);
  request.template reduction<detail::ValueOf<Data>>(op);
  request.input(region, detail::Extent::whole);
  request.output(request.own_part(region));
  request.template submit_reduction<detail::ValueOf<Data>>(op);
}

NCCL_CPP_DETAIL_END_NAMESPACE
