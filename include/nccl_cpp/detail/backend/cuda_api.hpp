#pragma once

#include <cuda_runtime.h>

#include "nccl_cpp/features.hpp"

// The functions of the CUDA runtime that the library calls, as X(name, result, parameters...).
// clang-format off
#define NCCL_CPP_DETAIL_CUDA(X) \
  X(cudaGetLastError, cudaError_t, void) \
  X(cudaGetErrorName, const char*, cudaError_t) \
  X(cudaGetErrorString, const char*, cudaError_t) \
  X(cudaGetDeviceCount, cudaError_t, int*) \
  X(cudaDeviceGetPCIBusId, cudaError_t, char*, int, int) \
  X(cudaGetDevice, cudaError_t, int*) \
  X(cudaSetDevice, cudaError_t, int) \
  X(cudaDeviceSynchronize, cudaError_t, void) \
  X(cudaMalloc, cudaError_t, void**, std::size_t) \
  X(cudaFree, cudaError_t, void*) \
  X(cudaHostAlloc, cudaError_t, void**, std::size_t, unsigned) \
  X(cudaFreeHost, cudaError_t, void*) \
  X(cudaPointerGetAttributes, cudaError_t, cudaPointerAttributes*, const void*) \
  X(cudaMemcpyAsync, cudaError_t, void*, const void*, std::size_t, cudaMemcpyKind, cudaStream_t) \
  X(cudaMemcpy2DAsync, cudaError_t, void*, std::size_t, const void*, std::size_t, std::size_t, \
    std::size_t, cudaMemcpyKind, cudaStream_t) \
  X(cudaMemsetAsync, cudaError_t, void*, int, std::size_t, cudaStream_t) \
  X(cudaStreamCreateWithPriority, cudaError_t, cudaStream_t*, unsigned, int) \
  X(cudaStreamDestroy, cudaError_t, cudaStream_t) \
  X(cudaStreamQuery, cudaError_t, cudaStream_t) \
  X(cudaStreamSynchronize, cudaError_t, cudaStream_t) \
  X(cudaStreamWaitEvent, cudaError_t, cudaStream_t, cudaEvent_t, unsigned) \
  X(cudaEventCreateWithFlags, cudaError_t, cudaEvent_t*, unsigned) \
  X(cudaEventDestroy, cudaError_t, cudaEvent_t) \
  X(cudaEventRecord, cudaError_t, cudaEvent_t, cudaStream_t) \
  X(cudaEventQuery, cudaError_t, cudaEvent_t) \
  X(cudaEventElapsedTime, cudaError_t, float*, cudaEvent_t, cudaEvent_t) \
  NCCL_CPP_DETAIL_CUDA_10_0(X) NCCL_CPP_DETAIL_CUDA_10_1(X) NCCL_CPP_DETAIL_CUDA_POOLS(X) \
  NCCL_CPP_DETAIL_CUDA_GRAPHS(X)

#if CUDART_VERSION >= 10000
#define NCCL_CPP_DETAIL_CUDA_10_0(X) \
  X(cudaStreamIsCapturing, cudaError_t, cudaStream_t, cudaStreamCaptureStatus*) \
  X(cudaLaunchHostFunc, cudaError_t, cudaStream_t, cudaHostFn_t, void*)
#else
#define NCCL_CPP_DETAIL_CUDA_10_0(X)
#endif

#if CUDART_VERSION >= 10010
#define NCCL_CPP_DETAIL_CUDA_10_1(X) \
  X(cudaThreadExchangeStreamCaptureMode, cudaError_t, cudaStreamCaptureMode*)
#else
#define NCCL_CPP_DETAIL_CUDA_10_1(X)
#endif

#if CUDART_VERSION >= 11020
#define NCCL_CPP_DETAIL_CUDA_POOLS(X) \
  X(cudaMallocAsync, cudaError_t, void**, std::size_t, cudaStream_t) \
  X(cudaFreeAsync, cudaError_t, void*, cudaStream_t) \
  X(cudaDeviceCanAccessPeer, cudaError_t, int*, int, int) \
  X(cudaDeviceGetMemPool, cudaError_t, cudaMemPool_t*, int) \
  X(cudaMemPoolSetAccess, cudaError_t, cudaMemPool_t, const cudaMemAccessDesc*, std::size_t)
#else
#define NCCL_CPP_DETAIL_CUDA_POOLS(X)
#endif

#if NCCL_CPP_HAS_GRAPHS
#define NCCL_CPP_DETAIL_CUDA_GRAPHS(X) \
  X(cudaStreamBeginCapture, cudaError_t, cudaStream_t, cudaStreamCaptureMode) \
  X(cudaStreamEndCapture, cudaError_t, cudaStream_t, cudaGraph_t*) \
  X(cudaGraphInstantiateWithFlags, cudaError_t, cudaGraphExec_t*, cudaGraph_t, unsigned long long) \
  X(cudaGraphUpload, cudaError_t, cudaGraphExec_t, cudaStream_t) \
  X(cudaGraphLaunch, cudaError_t, cudaGraphExec_t, cudaStream_t) \
  X(cudaGraphDestroy, cudaError_t, cudaGraph_t) \
  X(cudaGraphExecDestroy, cudaError_t, cudaGraphExec_t)
#else
#define NCCL_CPP_DETAIL_CUDA_GRAPHS(X)
#endif
// clang-format on

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The addresses of those functions. With this table, a separately compiled implementation refers
/// to no symbol of CUDA's, and a program that uses only `Host` need not link it.
struct CudaApi {
#define NCCL_CPP_DETAIL_MEMBER(name, Result, ...) Result (*name)(__VA_ARGS__) = nullptr;
  NCCL_CPP_DETAIL_CUDA(NCCL_CPP_DETAIL_MEMBER)
#undef NCCL_CPP_DETAIL_MEMBER
#if NCCL_CPP_HAS_GRAPHS
  /// `cudaStreamGetCaptureInfo`, whose other parameters differ between releases.
  cudaError_t (*capture_info)(cudaStream_t, cudaStreamCaptureStatus*,
                              unsigned long long*) = nullptr;
#endif
};

/// The CUDA runtime that the calling file is linked with.
[[gnu::cold]] inline CudaApi linked_cuda_api() {
  CudaApi api;
#define NCCL_CPP_DETAIL_BIND(name, ...) api.name = ::name;
  NCCL_CPP_DETAIL_CUDA(NCCL_CPP_DETAIL_BIND)
#undef NCCL_CPP_DETAIL_BIND
#if NCCL_CPP_HAS_GRAPHS
  api.capture_info = [](cudaStream_t stream, cudaStreamCaptureStatus* status,
                        unsigned long long* id) {
    return cudaStreamGetCaptureInfo(stream, status, id);
  };
#endif
  return api;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
