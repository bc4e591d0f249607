#pragma once

#include <array>
#include <type_traits>

#include "nccl_cpp/detail/base/fault.hpp"
#include "nccl_cpp/feature_macros.hpp"

// Our kernels do not go through the backend, which may belong to a library with a CUDA runtime of
// its own.
#ifdef __CUDACC__
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline void check_kernel(cudaError_t result) {
  if (result == cudaSuccess) return;
  cudaGetLastError();
  throw Fault{Fault::Kind::error,
              concat("a kernel of nccl_cpp did not launch: ", cudaGetErrorString(result)),
              ncclSuccess, result};
}

inline int device_attribute(cudaDeviceAttr attribute, int device) {
  int value = 0;
  check_kernel(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

/// Loads a kernel now. CUDA would load it in its first launch, after waiting for the whole GPU.
template <class Kernel>
cudaFuncAttributes load_kernel(Kernel* kernel) {
  cudaFuncAttributes attributes{};
  check_kernel(cudaFuncGetAttributes(&attributes, kernel));
  return attributes;
}

/// The arguments are converted to the kernel's parameters.
template <class... Parameters>
void launch_kernel(void (*kernel)(Parameters...), unsigned blocks, unsigned threads,
                   cudaStream_t stream, std::decay_t<Parameters>... arguments) {
  std::array<void*, sizeof...(Parameters)> addresses{static_cast<void*>(&arguments)...};
  // The template in CUDA 12.4 takes only a pointer to const, which no function is.
  check_kernel(cudaLaunchKernel(reinterpret_cast<const void*>(kernel), blocks, threads,
                                addresses.data(), 0, stream));
}

/// Whether the toolkit and the driver have programmatic dependent launch, in a capture too.
inline bool has_programmatic_launch() {
  int driver = 0;
  check_kernel(cudaDriverGetVersion(&driver));
  return NCCL_CPP_DETAIL_HAS_PROGRAMMATIC_LAUNCH && driver >= 12030;
}

/// A programmatic dependent launch. The kernel must begin with `griddepcontrol.wait`.
template <class Parameter>
void launch_programmatic(void (*kernel)(Parameter), unsigned blocks, unsigned threads,
                         cudaStream_t stream, const Parameter& argument) {
#if NCCL_CPP_DETAIL_HAS_PROGRAMMATIC_LAUNCH
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{blocks, threads, 0, stream, &attribute, 1};
  void* address = const_cast<Parameter*>(&argument);
  check_kernel(cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), &address));
#else
  launch_kernel(kernel, blocks, threads, stream, argument);
#endif
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
#endif
