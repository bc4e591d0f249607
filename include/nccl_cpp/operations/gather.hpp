#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// The root's `out` becomes all ranks' `in`, in rank order. Other ranks do not use `out`, which
/// may be empty.
template <class B, class In, class Out = DynamicSpan>
[[gnu::flatten]] void gather(const Communicator<B>& comm, In&& in, Out&& out, int root,
                             detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::gather, comm, stream, site);
  const bool is_root = request.root(root);
  request.input(detail::as_input<B, In>(in));
  if (is_root) request.output(detail::as_output<B, Out, In>(out), detail::Extent::whole);
  request.submit();
}

/// In place: on every rank `data` has one equal part for each rank, and rank r contributes
/// part r. Only the root's `data` changes.
template <class B, class Data>
[[gnu::flatten]] void gather(const Communicator<B>& comm, Data&& data, int root,
                             detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::gather, comm, stream, site);
  const detail::Region region = detail::as_output<B, Data>(data);
  const bool is_root = request.root(root);
  request.input(request.own_part(region));
  if (is_root) request.output(region, detail::Extent::whole);
  request.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
