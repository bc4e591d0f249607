#pragma once

#include "nccl_cpp/detail/call/exchange.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Part j of rank i's `in` becomes part i of rank j's `out`, so those two counts must be equal.
/// `exchange_counts` finds `out_counts` from `in_counts`.
template <class B, class In, class InCounts = detail::CountList, class Out,
          class OutCounts = detail::CountList>
void all_to_all_v(const Communicator<B>& comm, In&& in, const InCounts& in_counts, Out&& out,
                  const OutCounts& out_counts, detail::StreamOn<B> stream,
                  CallSite site = CallSite::current()) {
  detail::Exchange<B> x(detail::Operation::all_to_all_v, comm, stream, site);
  x.parts(x.in, detail::as_input<B, In>(in), in_counts);
  x.parts(x.out, detail::as_output<B, Out, In>(out), out_counts);
  x.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
