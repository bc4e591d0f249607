#pragma once

// Fused operations, and reductions that NCCL lacks. On a GPU they need nvcc; on `Host` any compiler
// will do.

#include "nccl_cpp.hpp"
#include "nccl_cpp/detail/kernels/custom_reduction.cuh"
#include "nccl_cpp/fused.cuh"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// For integers and enums.
inline constexpr detail::Bitwise<detail::ReductionCode::bit_and> bit_and{};
inline constexpr detail::Bitwise<detail::ReductionCode::bit_or> bit_or{};
inline constexpr detail::Bitwise<detail::ReductionCode::bit_xor> bit_xor{};
/// A sum in rank order: the same bits in every run, whatever algorithm NCCL would choose.
inline constexpr detail::OrderedSum ordered_sum{};

NCCL_CPP_DETAIL_END_NAMESPACE
