#pragma once

#include <functional>
#include <optional>

#include "nccl_cpp/communicator.hpp"
#include "nccl_cpp/detail/bootstrap/rendezvous.hpp"

namespace nccl_cpp::detail {

inline void check_start(Backend& backend, int rank, int size, int device, const Options& options,
                        const Context& context) {
  check_creation(backend.library(), options, context);
  check_ranks(rank, 1, size, context);
  if (size > most_in_roll)
    context.refuse("the rendezvous holds at most ", most_in_roll, " ranks, not ", size);
  check_device(backend, device, context);
}

/// Starts `context.rank` of `context.size` through the rendezvous, and selects its device.
template <class B>
Communicator<B> start(const std::function<std::optional<Venue>()>& locate, int device,
                      const Options& options, const Context& context, const Deadline& deadline) {
  Backend& backend = backend_for<B>(context);
  context.attempt([&] { backend.select_device(device); });
  if (context.size == 1) {
    const Founding alone{std::nullopt, 0, 1, {device}, options};
    return Access::make<Communicator<B>>(create_ranks(backend, alone, context).front());
  }
  const Meeting meeting =
      context.attempt([&] { return meet(locate, context.rank, context.size, deadline); });
  const Place place(meeting.link, meeting.roster);
  return Access::make<Communicator<B>>(place.found(backend, device, options, context, deadline));
}

}  // namespace nccl_cpp::detail
