#pragma once

#include "nccl_cpp/detail/call/exchange.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Part r of every rank's `out` becomes rank r's `in`. All ranks give the same counts, and all give
/// offsets or none does.
template <class B, class In, class Out, class Counts = detail::CountList>
void all_gather_v(const Communicator<B>& comm, In&& in, Out&& out, const Counts& counts,
                  detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Exchange<B> x(detail::Operation::all_gather_v, comm, stream, site);
  x.whole(x.in, detail::as_input<B, In>(in), detail::Side::everyone);
  x.parts(x.out, detail::as_output<B, Out, In>(out), counts);
  x.submit();
}

/// In place: rank r contributes part r.
template <class B, class Data, class Counts = detail::CountList>
void all_gather_v(const Communicator<B>& comm, Data&& data, const Counts& counts,
                  detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Exchange<B> x(detail::Operation::all_gather_v, comm, stream, site);
  x.parts(x.out, detail::as_output<B, Data>(data), counts);
  x.own_part(x.in, x.out, detail::Side::everyone);
  x.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
