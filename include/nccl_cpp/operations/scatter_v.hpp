#pragma once

#include "nccl_cpp/detail/call/exchange.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Rank r's `out` becomes part r of the root's `in`. Other ranks use neither `in` nor `counts`.
template <class B, class In = DynamicSpan, class Out, class Counts = detail::CountList>
void scatter_v(const Communicator<B>& comm, In&& in, Out&& out, const Counts& counts, int root,
               detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Exchange<B> x(detail::Operation::scatter_v, comm, stream, site);
  if (x.root(root)) x.parts(x.in, detail::as_input<B, In>(in), counts);
  x.whole(x.out, detail::as_output<B, Out, In>(out), root);
  x.submit();
}

/// In place: every rank has all parts and their counts, and rank r receives part r.
template <class B, class Data, class Counts = detail::CountList>
void scatter_v(const Communicator<B>& comm, Data&& data, const Counts& counts, int root,
               detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Exchange<B> x(detail::Operation::scatter_v, comm, stream, site);
  const bool is_root = x.root(root);
  x.parts(x.in, detail::as_output<B, Data>(data), counts);
  x.own_part(x.out, x.in, root);
  if (!is_root) x.in.partner = detail::Side::nobody;
  x.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
