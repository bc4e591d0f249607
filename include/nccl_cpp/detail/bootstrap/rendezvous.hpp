#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/bootstrap/client.hpp"

namespace nccl_cpp::detail {

/// Where the ranks of a job meet.
struct Venue {
  std::vector<Address> addresses;  // Of one host.
  std::string token;
  std::uint64_t roll = 0;  // Tells apart roll calls that one hub takes at once.
};

struct Meeting {
  std::shared_ptr<Link> link;
  Roster roster;
};

/// Listens on the first of the venue's addresses that is this machine's. Null if it is in use.
inline std::shared_ptr<Hub> try_to_host(const Venue& venue) {
  int error = 0;
  for (const Address& address : venue.addresses) {
    if (auto hub = process::presence().host(address, venue.token, error)) return hub;
    if (error == EADDRINUSE) return nullptr;
  }
  throw Fault{Fault::Kind::error,
              concat("cannot listen on ", venue.addresses.back().text(), ": ", std::strerror(error),
                     "; NCCL_CPP_ROOT or the launcher's address must be one of rank 0's machine")};
}

/// How a rank 0 that is running may still be out of reach at `address`.
inline const char* why_unreachable(const Venue& venue, const Address& address) {
  if (address.is_loopback()) return "; if it is on another machine, set NCCL_CPP_ROOT";
  const bool is_named_after_token = !address.is_tcp() && venue.roll == 0;
  return is_named_after_token ? "; if it is running, its NCCL_CPP_TOKEN or its job differs" : "";
}

/// One try at the roll call. Empty, with `why`, if another may go better.
inline std::optional<Meeting> try_to_meet(const Venue& venue, int rank, int size,
                                          const Deadline& deadline, std::string& why) {
  const std::shared_ptr<Hub> hub = rank == 0 ? try_to_host(venue) : nullptr;
  for (const Address& address : hub ? std::vector{hub->address} : venue.addresses) {
    Socket socket = Socket::connected(address, std::min(deadline.left(), Seconds(3)));
    if (!socket) {
      why = concat(rank == 0 ? "cannot listen on or reach " : "rank 0 does not listen on ",
                   address.text(), ": ", std::strerror(socket.error()),
                   rank == 0 ? "" : why_unreachable(venue, address));
      continue;
    }
    const auto link = std::make_shared<Link>(std::move(socket), address, venue.token, hub);
    try {
      return Meeting{link,
                     link->call_roll({Message::Kind::seat, venue.roll, rank, size}, deadline)};
    } catch (Fault& fault) {
      const bool is_the_desks = fault.kind != Fault::Kind::error;
      if (fault.kind == Fault::Kind::timeout) fault.text += concat(" (at ", address.text(), ")");
      if (is_the_desks) throw;
      why = fault.text;
    }
  }
  return std::nullopt;
}

/// Takes part in the roll call that starts a job. It tries until the deadline: rank 0 may start
/// last, and an earlier run of the job may still have the address. `locate` is empty until it
/// knows.
inline Meeting meet(const std::function<std::optional<Venue>()>& locate, int rank, int size,
                    const Deadline& deadline) {
  std::string why = "rank 0 has not said where to meet";
  for (;;) {
    std::optional<Venue> venue;
    try {
      venue = locate();
    } catch (const Fault& fault) {
      // The name of rank 0's machine may not exist until that has started.
      if (rank == 0 || fault.kind != Fault::Kind::error) throw;
      why = fault.text;
    }
    if (venue) {
      if (auto meeting = try_to_meet(*venue, rank, size, deadline, why)) return std::move(*meeting);
    }
    std::this_thread::sleep_for(std::min(
        std::clamp(deadline.waited() / 4, Seconds(0.005), Seconds(0.25)), deadline.left()));
    if (deadline.passed()) throw deadline.fault(": ", why);
  }
}

}  // namespace nccl_cpp::detail
