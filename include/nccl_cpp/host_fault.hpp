#pragma once

#include <cstdint>

#include "nccl_cpp/detail/base/config.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Says what `inject_fault` makes a `Host` rank do.
enum class HostFault : std::uint8_t {
  dies,    ///< The call throws `RankDied`. The others learn of it, and `reform` leaves it out.
  stalls,  ///< The call returns, but it and all later ones never start.
  fails,   ///< The call throws `Error`, as when NCCL fails.
};

NCCL_CPP_DETAIL_END_NAMESPACE
