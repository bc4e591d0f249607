#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// `in` has one equal part for each rank. Rank r's `out` becomes the reduction of all parts r.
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

/// In place: rank r's result replaces part r of its `data`.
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
