#pragma once

#include <mpi.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/communicator.hpp"
#include "nccl_cpp/detail/call/host_collectives.hpp"

#if NCCL_CPP_DETAIL_HEADER_ONLY
#include "nccl_cpp/detail/bootstrap/from_collectives.hpp"
#endif

// The start of a communicator through MPI.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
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
  const HostCollectives collectives{
      [&](std::vector<std::uint64_t> values) {
        return exchange(std::move(values), "MPI_Iallgather", deadline,
                        [&](std::uint64_t* data, MPI_Request* request) {
                          return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, 1,
                                                MPI_UINT64_T, comm, request);
                        });
      },
      [&](std::vector<char> text) {
        const auto length = static_cast<int>(text.size());
        return exchange(std::move(text), "MPI_Ibcast", deadline,
                        [&](char* data, MPI_Request* request) {
                          return MPI_Ibcast(data, length, MPI_CHAR, 0, comm, request);
                        });
      }};
  return Access::make<Communicator<B>>(start_from_collectives(backend_for<B>(context), collectives,
                                                              device, options, context, deadline));
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
