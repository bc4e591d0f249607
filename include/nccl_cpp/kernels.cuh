#pragma once

// Fused operations, and reductions that NCCL lacks. On a GPU they need nvcc; on `Host` any compiler
// will do.

#include "nccl_cpp.hpp"
#include "nccl_cpp/detail/kernels/custom_reduction.cuh"
#include "nccl_cpp/fused.cuh"
