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

// The start of a rank through the rendezvous, from a launcher or a store.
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
      return line.empty() ? std::nullopt
                          : std::optional(RootServer::parse_connection_string(line, deadline));
    }
    if (!root_server) {
      put(root_server.emplace(root_addresses(std::nullopt, deadline), deadline)
              .connection_string());
    }
    return root_server->endpoint;
  };
  return start(backend, locate, device, options, context, deadline);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
