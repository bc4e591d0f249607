#pragma once

#include <cstddef>
#include <type_traits>

#include "nccl_cpp/detail/call/request.hpp"
#include "nccl_cpp/window.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// The other rank of a one-sided call, and which of its signals counts. A plain rank converts.
struct Peer {
  constexpr Peer(int its_rank, int its_signal = 0, int its_context = 0) noexcept
      : rank(its_rank), signal(its_signal), context(its_context) {}

  int rank;
  int signal;   ///< Below `Options::rma_signals`.
  int context;  ///< Below `Options::rma_contexts`.
};

/// Writes `in` to the peer's memory in `window`, from `offset` elements on, and then signals it.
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

/// Signals the peer once the stream has come this far.
template <class B>
void signal(const Communicator<B>& comm, Peer peer, detail::StreamOn<B> stream,
            CallSite site = CallSite::current()) {
  detail::Request request(detail::Operation::signal, comm, stream, site);
  detail::name_signal(request, *detail::Access::state(comm), peer);
  request.submit();
}

/// Holds the stream until `count` more puts or signals have come from the peer.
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
