#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Both buffers have one equal part for each rank. Part j of rank i's `in` becomes part i of
/// rank j's `out`. They must not overlap.
template <class B, class In, class Out>
[[gnu::flatten]] void all_to_all(const Communicator<B>& comm, In&& in, Out&& out,
                                 detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::all_to_all, comm, stream, site);
  request.input(detail::as_input<B, In>(in), detail::Extent::whole);
  request.output(detail::as_output<B, Out, In>(out), detail::Extent::whole);
  request.submit();
}

/// NCCL cannot do this in place; the overload exists to say so.
template <class B, class Data>
void all_to_all(const Communicator<B>& /*comm*/, Data&& /*data*/, detail::StreamOn<B> /*stream*/) {
  static_assert(sizeof(B) == 0, "nccl_cpp: all_to_all cannot be in place; give it an output");
}

NCCL_CPP_DETAIL_END_NAMESPACE
