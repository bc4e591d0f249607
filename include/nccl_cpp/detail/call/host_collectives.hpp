#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "nccl_cpp/detail/call/creation.hpp"

// The interface of a start through MPI, which needs nothing from `mpi.h`.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Collectives on host memory. Each takes this rank's data and returns the result.
struct HostCollectives {
  std::function<std::vector<std::uint64_t>(std::vector<std::uint64_t>)> all_gather;  // In place.
  std::function<std::vector<char>(std::vector<char>)> broadcast;                     // From rank 0.
};

/// Starts `context.rank` through collectives that the ranks already have. With no `device`, the nth
/// rank on a machine takes its nth GPU.
NCCL_CPP_DETAIL_API RankPtr start_from_collectives(Backend& backend,
                                                   const HostCollectives& collectives,
                                                   std::optional<int> device,
                                                   const Options& options, const Context& context,
                                                   const Deadline& deadline);

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
