#pragma once

#include <iterator>
#include <type_traits>

#include "nccl_cpp/communicator/communicator.hpp"

namespace nccl_cpp {
namespace detail {

template <class B, class AnyStream>
void add_to_wait(Wait& wait, const Communicator<B>& comm, const AnyStream& stream, CallSite site) {
  add_to_wait(wait, Access::state(comm), StreamOn<B>(stream), site);
}

template <class B, class AnyStream>
void add_to_wait(Wait& wait, const Communicator<B>* comm, const AnyStream& stream, CallSite site) {
  if (comm == nullptr) Context{"wait", site}.refuse("a pointer to a communicator is null");
  add_to_wait(wait, *comm, stream, site);
}

}  // namespace detail

/// One wait, with one deadline, for a range of communicators or of pointers to them. `streams` is
/// a range with a stream for each, or one stream for all. A failure of any ends the wait at once.
template <class Communicators, class Streams>
void wait(const Communicators& comms, const Streams& streams, CallSite site = CallSite::current()) {
  const detail::Context context{"wait", site};
  detail::Wait waiting(context);
  if constexpr (std::is_convertible_v<const Streams&, StreamRef>) {
    for (const auto& comm : comms) detail::add_to_wait(waiting, comm, streams, site);
  } else {
    if (std::size(comms) != std::size(streams)) {
      context.refuse("there are ", std::size(comms), " communicators but ", std::size(streams),
                     " streams");
    }
    auto stream = std::begin(streams);
    for (const auto& comm : comms) detail::add_to_wait(waiting, comm, *stream++, site);
  }
  waiting.run();
}

}  // namespace nccl_cpp
