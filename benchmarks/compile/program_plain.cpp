// The work of the README's first program in plain NCCL, with its errors checked.

#include <nccl.h>

#include <array>
#include <cstddef>
#include <stdexcept>
#include <thread>
#include <vector>

namespace {

void check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void run_rank(ncclComm_t comm, int device) {
  const std::array<float, 2> values{1.0F, 2.0F};
  cudaStream_t stream = nullptr;
  void* data = nullptr;
  check(cudaSetDevice(device));
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaMalloc(&data, sizeof values));
  check(cudaMemcpyAsync(data, values.data(), sizeof values, cudaMemcpyHostToDevice, stream));
  check(ncclAllReduce(data, data, values.size(), ncclFloat, ncclSum, comm, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaFree(data));
  check(cudaStreamDestroy(stream));
  check(ncclCommDestroy(comm));
}

}  // namespace

int main() {
  int devices = 0;
  check(cudaGetDeviceCount(&devices));
  std::vector<ncclComm_t> comms(static_cast<std::size_t>(devices));
  check(ncclCommInitAll(comms.data(), devices, nullptr));
  std::vector<std::thread> threads;
  threads.reserve(comms.size());
  int device = 0;
  for (ncclComm_t comm : comms) threads.emplace_back(run_rank, comm, device++);
  for (std::thread& thread : threads) thread.join();
}
