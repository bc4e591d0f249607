#pragma once

#include <cuda_runtime.h>
#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

#include "nccl_cpp/detail/base/config.hpp"

// What only CUDA's driver API can tell. The runtime has loaded the driver by now, so a program need
// not link it.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::driver {

template <class... Arguments>
bool call(const char* function, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto found = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, function));
  return found != nullptr && found(arguments...) == 0;
}

/// Returns 0 for memory that is neither managed nor from `cudaMalloc`. Such a buffer may rightly
/// span several mappings or registrations.
inline std::uintptr_t end_of_allocation(const void* address, bool is_managed) {
  const auto get = [&](void* value, int attribute) {
    return call("cuPointerGetAttribute", value, attribute, address);
  };
  constexpr int is_legacy_ipc_capable = 10;  // Values of CUpointer_attribute.
  constexpr int range_start = 11;
  constexpr int range_size = 12;
  int is_plain = 0;
  std::uintptr_t start = 0;
  std::size_t size = 0;
  const bool is_whole = is_managed || (get(&is_plain, is_legacy_ipc_capable) && is_plain != 0);
  return is_whole && get(&start, range_start) && get(&size, range_size) ? start + size : 0;
}

inline int device_of(cudaStream_t stream) {
  void* context = nullptr;
  int device = -1;
  if (call("cuStreamGetCtx", stream, &context) && call("cuCtxPushCurrent_v2", context)) {
    call("cuCtxGetDevice", &device);
    call("cuCtxPopCurrent_v2", &context);
  }
  return device;
}

}  // namespace detail::driver
NCCL_CPP_DETAIL_END_NAMESPACE
