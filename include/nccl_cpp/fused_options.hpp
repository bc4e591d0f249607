#pragma once

#include <cstddef>
#include <cstdint>

#include "nccl_cpp/declarations.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Names the type in which a fused all-reduce sends and reduces its `float` tensors.
enum class Wire : std::uint8_t { float32, bfloat16, half };

/// Holds the settings of a `Fused` plan. All but `scale` must be the same on all ranks.
struct FusedOptions {
  /// Limits the scratch memory, and is at least 16 KiB. What does not fit goes in several rounds.
  std::size_t scratch_bytes = std::size_t{64} << 20U;
  /// Tensors of at least this size are not copied, unless `wire` converts them.
  std::size_t direct_bytes = std::size_t{2} << 20U;
  /// Multiplies this rank's input to an all-reduce.
  double scale = 1;
  Wire wire = Wire::float32;
};

NCCL_CPP_DETAIL_END_NAMESPACE
