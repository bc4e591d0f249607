#pragma once

#include <initializer_list>
#include <iterator>

#include "nccl_cpp/communicator.hpp"
#include "nccl_cpp/detail/base/checks.hpp"
#include "nccl_cpp/detail/base/range.hpp"

namespace nccl_cpp {
namespace detail {

template <class B>
const Communicator<B>& pointee(const Communicator<B>& comm, CallSite /*site*/) noexcept {
  return comm;
}

template <class B>
const Communicator<B>& pointee(const Communicator<B>* comm, CallSite site) {
  if (comm == nullptr) Context{"wait", site}.refuse("a pointer to a communicator is null");
  return *comm;
}

template <class Communicators>
using StreamOfAll = StreamOn<typename Plain<decltype(pointee(
    *std::begin(std::declval<const Communicators&>()), {}))>::Backend>;

}  // namespace detail

/// One wait, with one deadline, for a range of communicators or of pointers to them, all of which
/// use `stream`. A failure of any ends the wait at once.
template <class Communicators>
void wait(const Communicators& comms, detail::StreamOfAll<Communicators> stream,
          CallSite site = CallSite::current()) {
  detail::Wait waiting({"wait", site});
  for (const auto& comm : comms) {
    detail::add_to_wait(waiting, detail::Access::state(detail::pointee(comm, site)), stream, site);
  }
  waiting.run();
}

/// The same with a range that has a stream for each communicator.
template <class Communicators, class Streams,
          class = decltype(std::size(std::declval<const Streams&>()))>
void wait(const Communicators& comms, const Streams& streams, CallSite site = CallSite::current(),
          detail::NullStream null = detail::null_stream) {
  const detail::Context context{"wait", site};
  detail::check_one_each(std::size(comms), std::size(streams), "streams", context);
  detail::Wait waiting(context);
  auto stream = std::begin(streams);
  for (const auto& comm : comms) {
    detail::add_to_wait(waiting, detail::Access::state(detail::pointee(comm, site)),
                        detail::StreamOfAll<Communicators>(*stream++, null), site);
  }
  waiting.run();
}

/// The same as in `wait({&a, &b}, stream)`.
template <class B>
void wait(std::initializer_list<const Communicator<B>*> comms, detail::StreamOn<B> stream,
          CallSite site = CallSite::current()) {
  wait<decltype(comms)>(comms, stream, site);
}

}  // namespace nccl_cpp
