#pragma once

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <type_traits>

#include "nccl_cpp/detail/base/checks.hpp"
#include "nccl_cpp/detail/base/refusals.hpp"
#include "nccl_cpp/window.hpp"

namespace nccl_cpp {

/// The other rank of a one-sided call, and which of its signals counts. A plain rank converts.
struct Peer {
  constexpr Peer(int its_rank, int its_signal = 0, int its_context = 0) noexcept
      : rank(its_rank), signal(its_signal), context(its_context) {}

  int rank;
  int signal;   ///< Below `Options::rma_signals`.
  int context;  ///< Below `Options::rma_contexts`.
};

namespace detail {

template <class B>
void name_signal(Request<B>& request, const Rank& rank, Peer peer) {
  static_assert(if_used<features::one_sided, B>, "nccl_cpp: one-sided calls need NCCL 2.29");
  Call& call = request.call();
  call.operation == Operation::wait_signal ? request.from(peer.rank) : request.to(peer.rank);
  const auto check = [&](const char* what, int index, const char* option,
                         std::optional<int> count) {
    // The config of an existing handle is unknown.
    const int limit = rank.pending_init ? count.value_or(1) : INT_MAX;
    checked_index(what, index, limit, call.context, "; see Options::", option);
  };
  check("signal ", peer.signal, "rma_signals", rank.options.rma_signals);
  check("context ", peer.context, "rma_contexts", rank.options.rma_contexts);
  call.extras.signal_index = peer.signal;
  call.extras.signal_context = peer.context;
}

/// Checks a put against its window, which NCCL does not.
inline void set_put_target(Call& call, const Rank& rank, const WindowState* window, Element element,
                           std::size_t offset) {
  const Context& context = call.context;
  if (window == nullptr) context.refuse(refusals::empty_window);
  if (window->rank.get() != &rank)
    context.refuse("the window belongs to another communicator or rank");
  if (call.element != element)
    context.refuse("the input is ", call.element, " but the window holds ", element);
  if (!window->is_granted)
    context.raise(
        {Fault::Kind::unsupported, "NCCL did not grant this window; see Window::is_granted"});
  const std::size_t size = window->bytes[static_cast<std::size_t>(call.to)] / element.size;
  if (offset > size || call.count > size - offset) {
    context.refuse(call.count, " elements at offset ", offset, " do not fit in the ", size,
                   " of rank ", call.to, "'s window");
  }
  const auto holds_input = [&](const ResourceOp* resource) {
    const auto start = reinterpret_cast<std::uintptr_t>(call.in) -
                       reinterpret_cast<std::uintptr_t>(resource->data);
    return (resource->flags & symmetric_window) != 0 && start < resource->bytes &&
           call.bytes() <= resource->bytes - start;
  };
  const std::lock_guard<std::mutex> lock(process::registry().mutex);
  if (call.count != 0 && std::none_of(rank.resources.begin(), rank.resources.end(), holds_input)) {
    context.refuse("the input must lie in a Window of this communicator too");
  }
  call.extras.target = window->resource->handle;
  call.extras.offset = offset * element.size;
}

}  // namespace detail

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

}  // namespace nccl_cpp
