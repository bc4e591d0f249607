#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Every rank's `out` becomes all ranks' `in`, in rank order.
template <class B, class In, class Out>
[[gnu::flatten]] void all_gather(const Communicator<B>& comm, In&& in, Out&& out,
                                 detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::all_gather, comm, stream, site);
  request.input(detail::as_input<B, In>(in));
  request.output(detail::as_output<B, Out, In>(out), detail::Extent::whole);
  request.submit();
}

/// In place: `data` has one equal part for each rank, and rank r contributes part r.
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
