#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Every rank's `out` becomes the element-wise reduction of all ranks' `in`.
template <class B, class In, class Out, class Op>
[[gnu::flatten]] void all_reduce(const Communicator<B>& comm, In&& in, Out&& out, const Op& op,
                                 detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::all_reduce, comm, stream, site);
  request.template reduction<detail::Reduced<In, Out>>(op);
  request.input(detail::as_input<B, In>(in));
  request.output(detail::as_output<B, Out, In>(out));
  request.template submit_reduction<detail::Reduced<In, Out>>(op);
}

/// In place.
template <class B, class Data, class Op>
[[gnu::flatten]] void all_reduce(const Communicator<B>& comm, Data&& data, const Op& op,
                                 detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::all_reduce, comm, stream, site);
  const detail::Region region = detail::as_output<B, Data>(data);
  request.template reduction<detail::ValueOf<Data>>(op);
  request.input(region);
  request.output(region);
  request.template submit_reduction<detail::ValueOf<Data>>(op);
}

NCCL_CPP_DETAIL_END_NAMESPACE
