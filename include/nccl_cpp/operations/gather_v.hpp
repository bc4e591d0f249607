#pragma once

#include "nccl_cpp/detail/call/exchange.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Part r of the root's `out` becomes rank r's `in`. Other ranks use neither `out` nor `counts`.
template <class B, class In, class Out = DynamicSpan, class Counts = detail::CountList>
void gather_v(const Communicator<B>& comm, In&& in, Out&& out, const Counts& counts, int root,
              detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Exchange<B> x(detail::Operation::gather_v, comm, stream, site);
  if (x.root(root)) x.parts(x.out, detail::as_output<B, Out, In>(out), counts);
  x.whole(x.in, detail::as_input<B, In>(in), root);
  x.submit();
}

/// In place: every rank has all parts and their counts, and rank r contributes part r.
template <class B, class Data, class Counts = detail::CountList>
void gather_v(const Communicator<B>& comm, Data&& data, const Counts& counts, int root,
              detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Exchange<B> x(detail::Operation::gather_v, comm, stream, site);
  const bool is_root = x.root(root);
  x.parts(x.out, detail::as_output<B, Data>(data), counts);
  x.own_part(x.in, x.out, root);
  if (!is_root) x.out.partner = detail::Side::nobody;
  x.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
