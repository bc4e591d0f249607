#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// The root's `out` becomes the element-wise reduction of all ranks' `in`. Other ranks do not use
/// `out`, which may be empty.
template <class B, class In, class Out = DynamicSpan, class Op>
[[gnu::flatten]] void reduce(const Communicator<B>& comm, In&& in, Out&& out, const Op& op,
                             int root, detail::StreamOn<B> stream,
                             CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::reduce, comm, stream, site);
  const bool is_root = request.root(root);
  request.template reduction<detail::Reduced<In, Out>>(op);
  request.input(detail::as_input<B, In>(in));
  if (is_root) request.output(detail::as_output<B, Out, In>(out));
  request.template submit_reduction<detail::Reduced<In, Out>>(op);
}

/// In place: only the root's `data` changes.
template <class B, class Data, class Op>
[[gnu::flatten]] void reduce(const Communicator<B>& comm, Data&& data, const Op& op, int root,
                             detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::reduce, comm, stream, site);
  const detail::Region region = detail::as_output<B, Data>(data);
  const bool is_root = request.root(root);
  request.template reduction<detail::ValueOf<Data>>(op);
  request.input(region);
  if (is_root) request.output(region);
  request.template submit_reduction<detail::ValueOf<Data>>(op);
}

NCCL_CPP_DETAIL_END_NAMESPACE
