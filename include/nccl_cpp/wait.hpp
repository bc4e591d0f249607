#pragma once

#include <initializer_list>
#include <utility>

#include "nccl_cpp/communicator.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// One wait, with one deadline, for a range of communicators or of pointers to them, all of which
/// use `stream`. A failure of any ends the wait at once.
template <class Communicators>
void wait(const Communicators& comms, detail::StreamOfAll<Communicators> stream,
          CallSite site = CallSite::current()) {
  detail::WaitList list(site);
  for (const auto& comm : comms) {
    list.add(detail::Access::state(detail::pointee(comm, site)), stream);
  }
  list.wait();
}

/// The same with a range that has a stream for each communicator.
template <class Communicators, class Streams,
          class = decltype(std::size(std::declval<const Streams&>()))>
void wait(const Communicators& comms, const Streams& streams, CallSite site = CallSite::current(),
          detail::NullStream null = detail::null_stream) {
  const detail::Context context{"wait", site};
  detail::check_one_each(std::size(comms), std::size(streams), "streams", context);
  detail::WaitList list(site);
  auto stream = std::begin(streams);
  for (const auto& comm : comms) {
    list.add(detail::Access::state(detail::pointee(comm, site)),
             detail::StreamOfAll<Communicators>(*stream++, null));
  }
  list.wait();
}

/// The same as in `wait({&a, &b}, stream)`.
template <class B>
void wait(std::initializer_list<const Communicator<B>*> comms, detail::StreamOn<B> stream,
          CallSite site = CallSite::current()) {
  wait<decltype(comms)>(comms, stream, site);
}

NCCL_CPP_DETAIL_END_NAMESPACE
