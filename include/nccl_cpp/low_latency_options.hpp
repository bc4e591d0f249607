#pragma once

#include <cstddef>
#include <optional>

#include "nccl_cpp/declarations.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Holds the settings of a `LowLatency`, which must be the same on all ranks. An all-reduce takes
/// the first method whose limit it does not exceed, and none takes more than `max_bytes`.
struct LowLatencyOptions {
  /// Up to this size, each rank sends all of its input to every other. The default is 1 MiB for
  /// two ranks, and otherwise 256 KiB divided by the number of other ranks.
  std::optional<std::size_t> one_shot_bytes{};
  /// Up to this size, each rank sums a share of the input and sends the others the result. Larger
  /// messages go the same way with two barriers, and half the traffic.
  std::size_t two_shot_bytes = std::size_t{256} << 10U;
  /// Larger calls go to NCCL. It is at most 64 MiB, and the window grows with it.
  std::size_t max_bytes = std::size_t{2} << 20U;
  /// Limits a kernel's thread blocks, and is in 1..64. The default is 128 divided by the number of
  /// ranks. The ranks on one GPU never get more blocks in all than it has multiprocessors.
  std::optional<int> max_ctas{};
};

NCCL_CPP_DETAIL_END_NAMESPACE
