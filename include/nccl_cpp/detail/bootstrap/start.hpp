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
  if (size > most_rendezvous_ranks)
    context.refuse("the rendezvous holds at most ", most_rendezvous_ranks, " ranks, not ", size);
  check_device(backend, device, context);
}

/// Starts `context.rank` of `context.size` through the rendezvous, and selects its device.
template <class B>
Communicator<B> start(const std::function<std::optional<Endpoint>()>& locate, int device,
                      const Options& options, const Context& context, const Deadline& deadline) {
  Backend& backend = backend_for<B>(context);
  context.attempt([&] { backend.select_device(device); });
  if (context.size == 1) {
    const InitArgs alone{std::nullopt, 0, 1, {device}, options};
    return Access::make<Communicator<B>>(create_ranks(backend, alone, context).front());
  }
  const Rendezvous joined = context.attempt(
      [&] { return join_rendezvous(locate, context.rank, context.size, deadline); });
  const RankReservation reservation(joined.client, joined.assignment);
  return Access::make<Communicator<B>>(
      reservation.init(backend, device, options, context, deadline));
}

}  // namespace nccl_cpp::detail
