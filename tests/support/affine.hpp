#pragma once

// For the files that g++ compiles for Host, and nvcc for the GPU.

#include <nccl_cpp/kernels.cuh>

#include "support/harness.hpp"

#ifdef __CUDACC__
template <class T>
__global__ void affine_kernel(T* data, std::size_t count, T factor, T term) {
  for (std::size_t i = threadIdx.x; i < count; i += blockDim.x) data[i] = data[i] * factor + term;
}
#else
#include <nccl_cpp/host.hpp>

template <>
struct nc::detail::HostOf<Tested> : HostOf<nc::Host> {};
#endif

/// A kernel of the user's: each element becomes `factor` times itself plus `term`.
inline void affine(nc::Span<int> data, int factor, int term, nc::StreamRef stream) {
#ifdef __CUDACC__
  nc::detail::launch_kernel(affine_kernel<int>, 1, 256, stream.native_handle(), data.data(),
                            data.size(), factor, term);
#else
  nc::detail::BackendOf<nc::Host>::get().enqueue(stream.native_handle(), [=] {
    for (std::size_t i = 0; i < data.size(); ++i) data.data()[i] = data.data()[i] * factor + term;
  });
#endif
}
