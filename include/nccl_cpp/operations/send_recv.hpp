#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Sends to `peer`, whose `recv` has the same count and type. The stream may wait for that `recv`,
/// so transfers that wait for each other need one `Group`, or `send_recv`.
template <class B, class Data>
[[gnu::flatten]] void send(const Communicator<B>& comm, Data&& data, int peer,
                           detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::send, comm, stream, site);
  request.to(peer);
  request.input(detail::as_input<B, Data>(data));
  request.submit();
}

/// Receives from `peer`. Transfers between two ranks match in the order in which they were made.
template <class B, class Data>
[[gnu::flatten]] void recv(const Communicator<B>& comm, Data&& data, int peer,
                           detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::recv, comm, stream, site);
  request.from(peer);
  request.output(detail::as_output<B, Data>(data));
  request.submit();
}

/// Sends and receives at once, as in a ring. The buffers may differ in size and must not overlap.
template <class B, class In, class Out>
[[gnu::flatten]] void send_recv(const Communicator<B>& comm, In&& in, int to, Out&& out, int from,
                                detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::send_recv, comm, stream, site);
  request.to(to);
  request.from(from);
  request.input(detail::as_input<B, In>(in));
  request.output(detail::as_output<B, Out, In>(out));
  request.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
