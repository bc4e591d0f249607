#pragma once

#include <cuda_runtime.h>
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "nccl_cpp/detail/base/config.hpp"

// What only CUDA's driver API can tell or do. The runtime has loaded the driver by now, so a
// program need not link it.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::driver {

template <class... Arguments>
[[gnu::cold]] auto find(const char* function) noexcept {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, function));
}

template <class... Arguments>
bool call(const char* function, Arguments... arguments) noexcept {
  const auto found = find<Arguments...>(function);
  return found != nullptr && found(arguments...) == 0;
}

/// Gives the thread's context, which may be null. Returns false if the driver cannot tell.
[[gnu::noinline]] inline bool get_context(void** context) noexcept {
  static const auto get = find<void**>("cuCtxGetCurrent");
  return get != nullptr && get(context) == 0;
}

inline bool lacks_context() noexcept {
  void* context = nullptr;
  return get_context(&context) && context == nullptr;
}

/// Null leaves the thread with no context.
[[gnu::noinline]] inline bool bind_context(void* context) noexcept {
  static const auto set = find<void*>("cuCtxSetCurrent");
  return set != nullptr && set(context) == 0;
}

/// Binds the context that the runtime uses for `device`. Like the runtime, this keeps it for good.
/// Its handle stays valid after `cudaDeviceReset`.
[[gnu::noinline]] inline bool bind_primary_context(int device) noexcept {
  static std::array<std::atomic<void*>, 64> retained{};
  const auto index = static_cast<std::size_t>(device);
  if (index >= retained.size()) return false;
  void* context = retained[index];
  if (context == nullptr) {
    int handle = 0;
    if (!call("cuDeviceGet", &handle, device) ||
        !call("cuDevicePrimaryCtxRetain", &context, handle))
      return false;
    retained[index] = context;
  }
  return bind_context(context);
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

inline bool is_in_pool(const void* address) {
  constexpr int pool_handle = 17;  // A value of CUpointer_attribute.
  void* pool = nullptr;
  return call("cuPointerGetAttribute", static_cast<void*>(&pool), pool_handle, address) &&
         pool != nullptr;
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
