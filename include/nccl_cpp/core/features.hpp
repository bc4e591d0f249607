#pragma once

#include <nccl.h>

#include "nccl_cpp/core/version.hpp"

// NCCL's own NCCL_VERSION macro is of no use here: up to 2.8 it misencodes later releases.
#define NCCL_CPP_DETAIL_SINCE(minor) (NCCL_MAJOR > 2 || (NCCL_MAJOR == 2 && NCCL_MINOR >= (minor)))

#if NCCL_CPP_DETAIL_SINCE(10) && CUDART_VERSION >= 11000
#define NCCL_CPP_HAS_BFLOAT16 1
#else
#define NCCL_CPP_HAS_BFLOAT16 0
#endif

#if NCCL_CPP_DETAIL_SINCE(24) && CUDART_VERSION >= 11080
#define NCCL_CPP_HAS_FP8 1
#else
#define NCCL_CPP_HAS_FP8 0
#endif

namespace nccl_cpp {

/// The release of the `nccl.h` in use.
inline constexpr Version header_version{NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH};

}  // namespace nccl_cpp
