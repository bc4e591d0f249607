#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// The root's `in` has one equal part for each rank, and rank r's `out` becomes part r. Other
/// ranks do not use `in`, which may be empty.
template <class B, class In = DynamicSpan, class Out>
[[gnu::flatten]] void scatter(const Communicator<B>& comm, In&& in, Out&& out, int root,
                              detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::scatter, comm, stream, site);
  if (request.root(root)) request.input(detail::as_input<B, In>(in), detail::Extent::whole);
  request.output(detail::as_output<B, Out, In>(out));
  request.submit();
}

/// In place: on every rank `data` has one equal part for each rank, and rank r receives part r.
template <class B, class Data>
[[gnu::flatten]] void scatter(const Communicator<B>& comm, Data&& data, int root,
                              detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::scatter, comm, stream, site);
  const detail::Region region = detail::as_output<B, Data>(data);
  if (request.root(root)) request.input(region, detail::Extent::whole);
  request.output(request.own_part(region));
  request.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
