#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp.hpp"

namespace nccl_cpp {
namespace detail {

inline void check_mpi(int result, const char* function) {
  if (result == MPI_SUCCESS) return;
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  throw Fault{Fault::Kind::error, concat(function, " failed: ", text.c_str())};
}

/// Runs the collective that `begin(data, request)` starts, and returns its data.
template <class T, class Begin>
std::vector<T> exchange(std::vector<T> values, const char* function, const Deadline& deadline,
                        const Begin& begin) {
  // MPI cannot cancel a collective, so after a timeout its memory must stay.
  auto* const kept = new std::vector<T>(std::move(values));
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(begin(kept->data(), &request), function);
  const bool done = deadline.poll([&] {
    int flag = 0;
    check_mpi(MPI_Test(&request, &flag, MPI_STATUS_IGNORE), function);
    return flag != 0;
  });
  if (!done) throw deadline.fault(" in ", function, ": not every rank has called from_mpi");
  return std::move(*std::unique_ptr<std::vector<T>>(kept));
}

/// Has rank 0 open a hub, and tells all ranks of it, or of why there is none.
inline Endpoint share_root_server(MPI_Comm comm, int rank, bool on_one_machine,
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
  line = exchange(std::move(line), "MPI_Ibcast", deadline, [&](char* data, MPI_Request* request) {
    return MPI_Ibcast(data, length, MPI_CHAR, 0, comm, request);
  });
  if (line.front() == failed) throw Fault{Fault::Kind::error, concat("rank 0 failed: ", &line[1])};
  return RootServer::read(line.data(), deadline);
}

template <class B>
Communicator<B> start_from_mpi(MPI_Comm comm, std::optional<int> device, const Options& options,
                               CallSite site) {
  const Deadline deadline(options.timeout);
  Context context{"from_mpi", site};
  int started = 0;
  int ended = 0;
  int is_inter = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (started == 0 || ended != 0) context.refuse("MPI is not initialised, or has been finalised");
  if (comm == MPI_COMM_NULL) context.refuse("the MPI communicator is null");
  context.attempt([&] {
    check_mpi(MPI_Comm_test_inter(comm, &is_inter), "MPI_Comm_test_inter");
    check_mpi(MPI_Comm_size(comm, &context.size), "MPI_Comm_size");
    check_mpi(MPI_Comm_rank(comm, &context.rank), "MPI_Comm_rank");
  });
  if (is_inter != 0) context.refuse("an intercommunicator has two groups; merge them first");
  Backend& backend = backend_for<B>(context);
  check_start(backend, context.rank, context.size, device.value_or(0), options, context);

  std::optional<RootServer> root_server;
  std::optional<Endpoint> endpoint;
  context.attempt([&] {
    const std::uint64_t own = mix(0U, host_name());
    const auto hosts =
        exchange(std::vector(static_cast<std::size_t>(context.size), own), "MPI_Iallgather",
                 deadline, [&](std::uint64_t* data, MPI_Request* request) {
                   return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, 1, MPI_UINT64_T,
                                         comm, request);
                 });
    const auto local_rank = std::count(hosts.begin(), hosts.begin() + context.rank, own);
    if (!device) device = device_for(backend, static_cast<int>(local_rank));
    const bool on_one_machine = std::count(hosts.begin(), hosts.end(), own) == context.size;
    if (context.size > 1)
      endpoint = share_root_server(comm, context.rank, on_one_machine, root_server, deadline);
  });
  return start<B>([&] { return endpoint; }, *device, options, context, deadline);
}

}  // namespace detail

/// A communicator with the ranks of `comm`, all of which call this. The nth of them on a machine
/// takes its nth GPU, and selects it. MPI is used only during this call, and only on this thread.
template <class B = Linked>
Communicator<B> from_mpi(MPI_Comm comm, const Options& options = {},
                         CallSite site = CallSite::current()) {
  return detail::start_from_mpi<B>(comm, std::nullopt, options, site);
}

/// The same on a given device, for an `MPI_Comm` that has only some of a machine's ranks.
template <class B = Linked, class Device, std::enable_if_t<std::is_integral_v<Device>, int> = 0>
Communicator<B> from_mpi(MPI_Comm comm, Device device, const Options& options = {},
                         CallSite site = CallSite::current()) {
  return detail::start_from_mpi<B>(comm, static_cast<int>(device), options, site);
}

}  // namespace nccl_cpp
