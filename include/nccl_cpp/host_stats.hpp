#pragma once

#include <cstddef>
#include <vector>

#include "nccl_cpp/detail/base/config.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// What a process has done on `Host` that would have a cost on GPUs.
struct HostStats {
  /// The devices that would have a CUDA context, in order. As in CUDA, none is ever removed.
  std::vector<int> contexts;
  /// How many frees have stopped waiting for a stream's function. On GPUs they would keep waiting.
  std::size_t blocked_frees = 0;
};

NCCL_CPP_DETAIL_END_NAMESPACE
