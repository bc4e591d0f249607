// usage: adoption [RANKS]
// A C-style program takes up nccl_cpp one call at a time. It keeps its own communicators, streams
// and Thrust vectors, and drives all ranks from one thread.

#include <cuda_runtime.h>
#include <nccl.h>
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>

#include <cstdio>
#include <nccl_cpp.hpp>
#include <stdexcept>
#include <vector>

#include "program.hpp"

namespace nc = nccl_cpp;

namespace {

// What the program had before.

constexpr int count = 1000;

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

void check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}

__global__ void fill(int* values, int factor) {
  values[threadIdx.x] = factor * static_cast<int>(threadIdx.x + 1);
}

struct Rank {
  int device = 0;
  ncclComm_t handle = nullptr;
  cudaStream_t stream = nullptr;
  thrust::device_vector<int> in, sums, lows, highs, copies;
};

std::vector<Rank> create(int size) {
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  std::vector<int> devices(size);
  for (int i = 0; i < size; ++i) devices[i] = i % gpus;
  std::vector<ncclComm_t> handles(size);
  check(ncclCommInitAll(handles.data(), size, devices.data()));

  std::vector<Rank> ranks(size);
  for (int i = 0; i < size; ++i) {
    Rank& r = ranks[i];
    r.device = devices[i];
    r.handle = handles[i];
    check(cudaSetDevice(r.device));
    check(cudaStreamCreateWithFlags(&r.stream, cudaStreamNonBlocking));
    for (auto* vector : {&r.in, &r.sums, &r.lows, &r.highs, &r.copies}) vector->resize(count);
    check(cudaDeviceSynchronize());  // Thrust zeroes them on another stream than ours.
    fill<<<1, count, 0, r.stream>>>(r.in.data().get(), i + 1);
  }
  return ranks;
}

void raw_all_reduce(Rank& r, thrust::device_vector<int>& out, ncclRedOp_t op) {
  check(ncclAllReduce(r.in.data().get(), out.data().get(), count, ncclInt, op, r.handle, r.stream));
}

bool holds_multiples(const thrust::host_vector<int>& values, int factor) {
  for (int i = 0; i < count; ++i) {
    if (values[i] != factor * (i + 1)) return false;
  }
  return true;
}

// What is new.

void communicate(std::vector<Rank>& ranks) {
  // These leave the handles to the program, and end before it destroys them.
  std::vector<nc::Communicator<>> comms;
  comms.reserve(ranks.size());
  for (const Rank& r : ranks) comms.push_back(nc::Communicator<>::borrow(r.handle));

  // A wrapped call in the program's own group. Its count and type come from the vectors.
  check(ncclGroupStart());
  for (const auto& comm : comms) {
    Rank& r = ranks[comm.rank()];
    raw_all_reduce(r, r.sums, ncclSum);
    nc::all_reduce(comm, r.in, r.lows, nc::min, r.stream);
  }
  check(ncclGroupEnd());

  // A raw call in a Group. The broadcast passes on what the raw call above has made.
  {
    const nc::Group group;
    for (const auto& comm : comms) {
      Rank& r = ranks[comm.rank()];
      raw_all_reduce(r, r.highs, ncclMax);
      nc::broadcast(comm, r.sums, r.copies, 0, r.stream);
    }
  }

  // Unlike cudaStreamSynchronize, this reports NCCL's errors and has a deadline, raw calls
  // included.
  for (const auto& comm : comms) comm.wait(ranks[comm.rank()].stream);
}

bool is_right(int size) {
  std::vector<Rank> ranks = create(size);
  communicate(ranks);

  const int total = size * (size + 1) / 2;
  bool right = true;
  for (const Rank& r : ranks) {
    check(cudaSetDevice(r.device));
    right = right && holds_multiples(r.sums, total) && holds_multiples(r.lows, 1) &&
            holds_multiples(r.highs, size) && holds_multiples(r.copies, total);
  }
  for (const Rank& r : ranks) check(ncclCommDestroy(r.handle));
  for (const Rank& r : ranks) check(cudaStreamDestroy(r.stream));
  std::printf("%s: on %d rank(s), two raw and two wrapped calls on the program's own handles\n",
              right ? "right" : "wrong", size);
  return right;
}

}  // namespace

int main(int argc, char** argv) { return program::run(argc, argv, is_right); }
