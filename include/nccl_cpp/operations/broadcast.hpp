#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Every rank's `out` becomes the root's `in`. Other ranks do not use `in`, which may be empty.
template <class B, class In = DynamicSpan, class Out>
[[gnu::flatten]] void broadcast(const Communicator<B>& comm, In&& in, Out&& out, int root,
                                detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::broadcast, comm, stream, site);
  if (request.root(root)) request.input(detail::as_input<B, In>(in));
  request.output(detail::as_output<B, Out, In>(out));
  request.submit();
}

/// In place.
template <class B, class Data>
[[gnu::flatten]] void broadcast(const Communicator<B>& comm, Data&& data, int root,
                                detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::broadcast, comm, stream, site);
  const detail::Region region = detail::as_output<B, Data>(data);
  if (request.root(root)) request.input(region);
  request.output(region);
  request.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
