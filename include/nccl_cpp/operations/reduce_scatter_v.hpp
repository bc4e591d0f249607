#pragma once

#include "nccl_cpp/detail/call/exchange.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Rank r's `out` becomes the reduction of part r of all ranks' `in`. All ranks give the same
/// counts, and all give offsets or none does.
template <class B, class In, class Out, class Counts = detail::CountList, class Op>
void reduce_scatter_v(const Communicator<B>& comm, In&& in, Out&& out, const Counts& counts,
                      const Op& op, detail::StreamOn<B> stream,
                      CallSite site = CallSite::current()) {
  using T = detail::Reduced<In, Out>;
  detail::Exchange<B> x(detail::Operation::reduce_scatter_v, comm, stream, site);
  x.template reduction<T>(op);
  x.parts(x.in, detail::as_input<B, In>(in), counts);
  x.whole(x.out, detail::as_output<B, Out, In>(out), detail::Side::everyone);
  x.submit();
}

/// In place: rank r's result replaces part r of its `data`.
template <class B, class Data, class Counts = detail::CountList, class Op>
void reduce_scatter_v(const Communicator<B>& comm, Data&& data, const Counts& counts, const Op& op,
                      detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  using T = detail::ValueOf<Data>;
  detail::Exchange<B> x(detail::Operation::reduce_scatter_v, comm, stream, site);
  x.template reduction<T>(op);
  x.parts(x.in, detail::as_output<B, Data>(data), counts);
  x.own_part(x.out, x.in, detail::Side::everyone);
  x.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
