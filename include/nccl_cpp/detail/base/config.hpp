#pragma once

#if __cplusplus < 201703L
#error "nccl_cpp needs C++17: compile with -std=c++17, under nvcc too"
#endif

#include "nccl_cpp/detail/base/abi.hpp"

// The device pass of nvcc needs only the declarations, and is quicker without the rest.
#if defined(NCCL_CPP_SEPARATE_COMPILATION) || (defined(__NVCC__) && defined(__CUDA_ARCH__))
#define NCCL_CPP_DETAIL_HEADER_ONLY 0
#else
#define NCCL_CPP_DETAIL_HEADER_ONLY 1
#endif

/// Marks a function that the public headers only declare. With separate compilation,
/// `<nccl_cpp/implementation.hpp>` has the one definition. A definition need not repeat it, and one
/// that is `noinline` must not, or GCC warns.
#if NCCL_CPP_DETAIL_HEADER_ONLY
#define NCCL_CPP_DETAIL_API inline
#else
#define NCCL_CPP_DETAIL_API
#endif
