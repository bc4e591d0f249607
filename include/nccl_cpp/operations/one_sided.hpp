#pragma once

#include <cstddef>
#include <type_traits>

#include "nccl_cpp/detail/call/request.hpp"
#include "nccl_cpp/window.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Names the other rank of a one-sided call, and which of its signals the call raises or awaits. A
/// plain rank converts to a `Peer` with signal 0 and context 0.
struct Peer {
  constexpr Peer(int its_rank, int its_signal = 0, int its_context = 0) noexcept
      : rank(its_rank), signal(its_signal), context(its_context) {}

  int rank;
  int signal;   ///< It must be below `Options::rma_signals`.
  int context;  ///< It must be below `Options::rma_contexts`.
};

/// Writes `in` into the peer's memory in `window`, starting `offset` elements into it, and then
/// signals the peer. It wraps `ncclPutSignal`, only enqueues the work on `stream`, and needs
/// NCCL 2.29. The peer posts no receive; it calls `wait_signal` before it reads the data. NCCL
/// blocks a rank's first one-sided call until all ranks make one, unless `Options::rma_eager_init`
/// is set.
///
/// It throws `InvalidArgument` if the data does not fit in the peer's memory, if `window` belongs
/// to another communicator, if `in` does not itself lie in a symmetric `Window` of this one, or if
/// `peer` is out of range. It throws `Unsupported` unless `window.is_granted()`. See `Communicator`
/// for the rules of all operations.
template <class B, class In, class T>
void put(const Communicator<B>& comm, In&& in, const Window<T, B>& window, std::size_t offset,
         Peer peer, detail::StreamOn<B> stream, CallSite site = CallSite::current()) {
  static_assert(std::is_void_v<detail::ValueOf<In>> || std::is_same_v<detail::ValueOf<In>, T>,
                "nccl_cpp: the input and the window have different element types");
  detail::Request request(detail::Operation::put, comm, stream, site);
  detail::name_signal(request, *detail::Access::state(comm), peer);
  request.input(detail::as_input<B, In>(in));
  detail::set_put_target(request.call(), *detail::Access::state(comm),
                         detail::Access::state(window).get(), {detail::type_of<T>, sizeof(T)},
                         offset);
  request.submit();
}

/// Signals the peer, without any data, once `stream` has reached this point. It wraps `ncclSignal`,
/// only enqueues the work, and needs NCCL 2.29. It throws `InvalidArgument` if the rank, signal or
/// context of `peer` is out of range. See `Communicator` for the rules of all operations.
template <class B>
void signal(const Communicator<B>& comm, Peer peer, detail::StreamOn<B> stream,
            CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::signal, comm, stream, site);
  detail::name_signal(request, *detail::Access::state(comm), peer);
  request.submit();
}

/// Makes later work on `stream` wait until `count` more puts or signals have come from the peer,
/// with the same signal and context. It wraps `ncclWaitSignal`, only enqueues the wait, and needs
/// NCCL 2.29. Inside a `Group` it is launched after the other calls. NCCL cannot abort it, so after
/// a timeout the stream stays blocked.
///
/// It throws `InvalidArgument` if `count` is not positive or `peer` is out of range. See
/// `Communicator` for the rules of all operations.
template <class B>
void wait_signal(const Communicator<B>& comm, Peer peer, int count, detail::StreamOn<B> stream,
                 CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::wait_signal, comm, stream, site);
  detail::name_signal(request, *detail::Access::state(comm), peer);
  if (count < 1) request.context().refuse("the number of signals must be positive, not ", count);
  request.call().count = static_cast<std::size_t>(count);
  request.submit();
}

NCCL_CPP_DETAIL_END_NAMESPACE
