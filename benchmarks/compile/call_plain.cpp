// The work of call.cpp in plain NCCL, with its errors checked.

#include <nccl.h>

#include <cstddef>
#include <stdexcept>

void sum(ncclComm_t comm, float* data, std::size_t count, cudaStream_t stream) {
  const ncclResult_t result = ncclAllReduce(data, data, count, ncclFloat, ncclSum, comm, stream);
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
  const cudaError_t status = cudaStreamSynchronize(stream);
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}
