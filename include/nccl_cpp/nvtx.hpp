#pragma once

#include <nvtx3/nvToolsExt.h>

#include "nccl_cpp.hpp"

namespace nccl_cpp {

/// For `Options::profiler`: an NVTX range around the launch of each operation.
inline constexpr Profiler nvtx{[](const char* text) { nvtxRangePushA(text); },
                               [] { nvtxRangePop(); }};

}  // namespace nccl_cpp
