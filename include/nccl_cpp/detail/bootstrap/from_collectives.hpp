#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/bootstrap/start.hpp"
#include "nccl_cpp/detail/call/host_collectives.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Has rank 0 open a bootstrap server, and broadcasts its connection string, or why there is none.
inline Endpoint share_root_server(const HostCollectives& collectives, int rank, bool on_one_machine,
                                  std::optional<RootServer>& root_server,
                                  const Deadline& deadline) {
  constexpr int length = 1024;
  constexpr char failed = '!';
  std::vector<char> line(length);
  try {
    if (rank == 0)
      root_server.emplace(root_addresses(on_one_machine, deadline), deadline)
          .connection_string()
          .copy(line.data(), length - 1);
  } catch (const Fault& fault) {
    (failed + fault.text).copy(line.data(), length - 1);
  }
  line = collectives.broadcast(std::move(line));
  if (line.front() == failed) throw Fault{Fault::Kind::error, concat("rank 0 failed: ", &line[1])};
  return RootServer::parse_connection_string(line.data(), deadline);
}

NCCL_CPP_DETAIL_API RankPtr start_from_collectives(Backend& backend,
                                                   const HostCollectives& collectives,
                                                   std::optional<int> device,
                                                   const Options& options, const Context& context,
                                                   const Deadline& deadline) {
  check_start(backend, context.rank, context.size, device.value_or(0), options, context);

  std::optional<RootServer> root_server;
  std::optional<Endpoint> endpoint;
  context.attempt([&] {
    const std::uint64_t own = mix(0U, host_name());
    const auto hosts =
        collectives.all_gather(std::vector(static_cast<std::size_t>(context.size), own));
    const auto local_rank = std::count(hosts.begin(), hosts.begin() + context.rank, own);
    if (!device) device = device_for(backend, static_cast<int>(local_rank));
    const bool on_one_machine = std::count(hosts.begin(), hosts.end(), own) == context.size;
    if (context.size > 1)
      endpoint =
          share_root_server(collectives, context.rank, on_one_machine, root_server, deadline);
  });
  return start(
      backend, [&] { return endpoint; }, *device, options, context, deadline);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
