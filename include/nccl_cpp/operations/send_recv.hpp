#pragma once

#include "nccl_cpp/detail/call/request.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Sends `data` to rank `peer`. It wraps `ncclSend`, and only enqueues the work on `stream`. The
/// stream may then wait for the peer's `recv`, so transfers that wait for each other need one
/// `Group`, or `send_recv`. It needs NCCL 2.7.
///
/// The peer must call `recv` with the same count and element type, even if the count is 0. It
/// throws `InvalidArgument` if `peer` is not a rank, or if it is this rank and the same `Group` has
/// no matching `recv`. See `Communicator` for the rules of all operations.
template <class B, class Data>
[[gnu::flatten]] void send(const Communicator<B>& comm, Data&& data, int peer,
                           detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::send, comm, stream, site);
  request.to(peer);
  request.input(detail::as_input<B, Data>(data));
  request.submit();
}

/// Receives `data` from rank `peer`. It wraps `ncclRecv`, and only enqueues the work on `stream`.
/// Transfers between two ranks match in the order in which they were made. It needs NCCL 2.7.
///
/// The peer must call `send` with the same count and element type, even if the count is 0. It
/// throws `InvalidArgument` if `peer` is not a rank, or if it is this rank and the same `Group` has
/// no matching `send`. See `Communicator` for the rules of all operations.
template <class B, class Data>
[[gnu::flatten]] void recv(const Communicator<B>& comm, Data&& data, int peer,
                           detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  detail::needs_transfers<B>();
  detail::Request request(detail::Operation::recv, comm, stream, site);
  request.from(peer);
  request.output(detail::as_output<B, Data>(data));
  request.submit();
}

/// Sends `in` to rank `to` while it receives `out` from rank `from`, as in a ring. It is an
/// `ncclSend` and an `ncclRecv` in one NCCL group, so neither waits behind the other. It only
/// enqueues the work on `stream`, and needs NCCL 2.7.
///
/// The buffers have one element type but may differ in size, and each must match the count and type
/// that its peer passes. It throws `InvalidArgument` if they overlap, or if `to` or `from` is not a
/// rank. See `Communicator` for the rules of all operations.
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
