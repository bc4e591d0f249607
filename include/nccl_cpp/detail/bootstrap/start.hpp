#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/bootstrap/job.hpp"
#include "nccl_cpp/detail/bootstrap/reform.hpp"
#include "nccl_cpp/detail/bootstrap/root_server.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline void check_start(Backend& backend, int rank, int size, int device, const Options& options,
                        const Context& context) {
  check_creation(backend.library(), options, context);
  check_ranks(rank, 1, size, context);
  if (size > most_rendezvous_ranks)
    context.refuse("the rendezvous holds at most ", most_rendezvous_ranks, " ranks, not ", size);
  check_device(backend, device, context);
}

/// Starts `context.rank` of `context.size` through the rendezvous, and selects its device.
inline RankPtr start(Backend& backend, const std::function<std::optional<Endpoint>()>& locate,
                     int device, const Options& options, const Context& context,
                     const Deadline& deadline) {
  context.attempt([&] { backend.select_device(device); });
  if (context.size == 1) {
    const InitArgs alone{std::nullopt, 0, 1, {device}, options};
    return create_ranks(backend, alone, context).front();
  }
  const Rendezvous joined = context.attempt(
      [&] { return join_rendezvous(locate, context.rank, context.size, deadline); });
  const RankReservation reservation(joined.client, joined.assignment);
  return reservation.init(backend, device, options, context, deadline);
}

inline Endpoint endpoint_of(const Job& job, const Deadline& deadline) {
  if (job.identity.size() > longest_token) {
    throw Fault{Fault::Kind::invalid_argument,
                concat("NCCL_CPP_TOKEN and the launcher's name for the job exceed ", longest_token,
                       " bytes")};
  }
  if (job.root)
    return {resolve(*job.root, !job.on_one_machine.value_or(true), deadline), job.identity};
  return {{Address::on_this_machine(concat("nccl_cpp.", mix(geteuid(), job.identity)))},
          job.identity};
}

NCCL_CPP_DETAIL_API RankPtr start_from_launcher(BackendGetter find_backend, const Options& options,
                                                CallSite site) {
  const Deadline deadline(options.timeout);
  const Job job = Context{"from_launcher", site}.attempt([] { return JobReader(variable).read(); });
  const Context context{"from_launcher", site, job.rank, job.size};
  Backend& backend = context.attempt(find_backend);
  const int device = context.attempt([&] {
    if (!job.local_rank && job.size > 1 && backend.device_count() > 1) {
      context.refuse("there are several GPUs and no local rank to choose by; set LOCAL_RANK");
    }
    return device_for(backend, job.local_rank.value_or(0));
  });
  check_start(backend, job.rank, job.size, device, options, context);
  std::optional<Endpoint> endpoint;
  const auto locate = [&] { return endpoint ? endpoint : endpoint = endpoint_of(job, deadline); };
  return start(backend, locate, device, options, context, deadline);
}

NCCL_CPP_DETAIL_API RankPtr start_from_store(Backend& backend, int device,
                                             const std::function<void(const std::string&)>& put,
                                             const std::function<std::string()>& get,
                                             const Options& options, const Context& context) {
  const Deadline deadline(options.timeout);
  const int rank = context.rank;
  check_start(backend, rank, context.size, device, options, context);
  if (rank == 0 ? !put : !get) context.refuse("the callback is empty");
  std::optional<RootServer> root_server;
  const auto locate = [&]() -> std::optional<Endpoint> {
    if (rank != 0) {
      const std::string line = trimmed(get());
      return line.empty() ? std::nullopt : std::optional(RootServer::read(line, deadline));
    }
    if (!root_server) {
      put(root_server.emplace(root_addresses(std::nullopt, deadline), deadline).text());
    }
    return root_server->endpoint;
  };
  return start(backend, locate, device, options, context, deadline);
}

/// Has rank 0 open a hub, and tells all ranks of it, or of why there is none.
inline Endpoint share_root_server(const HostCollectives& collectives, int rank, bool on_one_machine,
                                  std::optional<RootServer>& root_server,
                                  const Deadline& deadline) {
  constexpr int length = 1024;
  constexpr char failed = '!';
  std::vector<char> line(length);
  try {
    if (rank == 0)
      root_server.emplace(root_addresses(on_one_machine, deadline), deadline)
          .text()
          .copy(line.data(), length - 1);
  } catch (const Fault& fault) {
    (failed + fault.text).copy(line.data(), length - 1);
  }
  line = collectives.broadcast(std::move(line));
  if (line.front() == failed) throw Fault{Fault::Kind::error, concat("rank 0 failed: ", &line[1])};
  return RootServer::read(line.data(), deadline);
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
