#pragma once

#include <nccl.h>

#include <cstddef>

// Libraries and plugins in one process may each have a copy of nccl_cpp. Copies share code and
// process-wide state if their symbols have the same names. So everything that can make two copies
// differ is in the name of an inline namespace, such as
// `v0_2_0_1a2b3c4d_cxx11_nccl_2_28_9_cuda_13`.

// The version, and a checksum of the headers' code. `scripts/revision` renews it.
#define NCCL_CPP_DETAIL_REVISION v0_2_0_cddb65f3

#define NCCL_CPP_DETAIL_JOIN(a, b, c, d) a##_##b##_##c##_##d
#define NCCL_CPP_DETAIL_NAME(a, b, c, d) NCCL_CPP_DETAIL_JOIN(a, b, c, d)

// The layouts of the standard library's strings and containers.
#if defined(_LIBCPP_VERSION)
#define NCCL_CPP_DETAIL_STD NCCL_CPP_DETAIL_NAME(llvm, libcxx, abi, _LIBCPP_ABI_VERSION)
#elif defined(_GLIBCXX_DEBUG) && _GLIBCXX_USE_CXX11_ABI
#define NCCL_CPP_DETAIL_STD cxx11_debug
#elif defined(_GLIBCXX_DEBUG)
#define NCCL_CPP_DETAIL_STD cxx98_debug
#elif _GLIBCXX_USE_CXX11_ABI
#define NCCL_CPP_DETAIL_STD cxx11
#else
#define NCCL_CPP_DETAIL_STD cxx98
#endif

// The header decides which of NCCL's functions and config fields a backend knows.
#ifdef NCCL_MAJOR
#define NCCL_CPP_DETAIL_NCCL NCCL_CPP_DETAIL_NAME(nccl, NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH)
#else
#define NCCL_CPP_DETAIL_NCCL nccl_1
#endif

// Nothing here differs between the minor releases of CUDA 12, or between those of 13. A project's
// .cu and .cpp files may well see two of them.
#if CUDART_VERSION / 1000 == 13
#define NCCL_CPP_DETAIL_CUDART cuda_13
#elif CUDART_VERSION / 1000 == 12
#define NCCL_CPP_DETAIL_CUDART cuda_12
#else
#define NCCL_CPP_DETAIL_CUDART CUDART_VERSION
#endif

#define NCCL_CPP_DETAIL_ABI                                                                 \
  NCCL_CPP_DETAIL_NAME(NCCL_CPP_DETAIL_REVISION, NCCL_CPP_DETAIL_STD, NCCL_CPP_DETAIL_NCCL, \
                       NCCL_CPP_DETAIL_CUDART)

#define NCCL_CPP_DETAIL_BEGIN_NAMESPACE \
  namespace nccl_cpp {                  \
  inline namespace NCCL_CPP_DETAIL_ABI {
#define NCCL_CPP_DETAIL_END_NAMESPACE \
  }                                   \
  }

/// Marks what exists once for all copies of one name, also in libraries built with hidden
/// visibility. All of it is in namespace `detail::process` and is never destroyed, so static
/// objects can use it at exit. The tag puts the pattern of `process_state.list` into the symbol,
/// which the inline namespace would otherwise break. Programs keep copies of that list.
#define NCCL_CPP_DETAIL_SHARED \
  [[gnu::visibility("default"), gnu::abi_tag("shared_8nccl_cpp6detail7process")]]

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

// The preprocessor cannot see these two ways to change a layout, so they are refused.
struct Padded {
  char first;
  void* second;
};
static_assert(offsetof(Padded, second) == sizeof(void*),
              "nccl_cpp: do not include it under #pragma pack or -fpack-struct");
static_assert(sizeof(ncclResult_t) == sizeof(int),
              "nccl_cpp: NCCL and CUDA are not built with -fshort-enums");

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
