// A test double for NCCL 1.3, and for as much of the CUDA runtime as it takes to run with no GPU.
// Like the original it launches on the current device and never waits for other ranks on the host,
// except in ncclCommInitRank. What would overflow an int in a kernel ends the process.

#include <nccl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <nccl_cpp/detail/host/worker.hpp>
#include <vector>

using Worker = nccl_cpp::detail::host::Worker;

namespace {

thread_local int current_device = 0;

struct Buffers {
  const char* in;
  char* out;
};

struct Clique {
  explicit Clique(int size) : buffers(static_cast<std::size_t>(size)) {}

  /// Waits for all ranks; the last to come runs `work` first.
  template <class Work>
  void meet(int rank, Buffers own, const Work& work) {
    std::unique_lock<std::mutex> lock(mutex);
    buffers[static_cast<std::size_t>(rank)] = own;
    const std::size_t round = arrivals++ / buffers.size();
    if (arrivals % buffers.size() == 0) work(buffers);
    met.notify_all();
    met.wait(lock, [&] { return arrivals / buffers.size() > round; });
  }

  std::mutex mutex;
  std::condition_variable met;
  std::vector<Buffers> buffers;
  std::size_t arrivals = 0;
};

using All = const std::vector<Buffers>&;

constexpr std::array<std::size_t, nccl_NUM_TYPES> sizes{1, 4, 2, 4, 8, 8, 8};

template <class T, class Wide = T>
void fold_as(char* total, const char* next, std::size_t count, ncclRedOp_t op) {
  auto* a = reinterpret_cast<T*>(total);
  const auto* b = reinterpret_cast<const T*>(next);
  const auto each = [&](auto f) {
    for (std::size_t i = 0; i < count; ++i) a[i] = T(f(Wide(a[i]), Wide(b[i])));
  };
  if (op == ncclSum) each([](Wide x, Wide y) { return x + y; });
  if (op == ncclProd) each([](Wide x, Wide y) { return x * y; });
  if (op == ncclMax) each([](Wide x, Wide y) { return std::max(x, y); });
  if (op == ncclMin) each([](Wide x, Wide y) { return std::min(x, y); });
}

/// Reduces part `part` of all inputs into the output of `root`, which may be its input.
void reduce(All all, std::size_t part, std::size_t root, int count, ncclDataType_t type,
            ncclRedOp_t op) {
  constexpr std::array fold{fold_as<signed char>,  fold_as<int>,    fold_as<__half, float>,
                            fold_as<float>,        fold_as<double>, fold_as<std::int64_t>,
                            fold_as<std::uint64_t>};
  const auto elements = static_cast<std::size_t>(count);
  const std::size_t bytes = elements * sizes[type];
  std::memmove(all[root].out, all[root].in + part * bytes, bytes);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (rank != root) fold[type](all[root].out, all[rank].in + part * bytes, elements, op);
  }
}

void spread(All all, std::size_t root, std::size_t bytes) {
  for (const Buffers& rank : all) std::memmove(rank.out, all[root].out, bytes);
}

}  // namespace

struct ncclComm {  // NOLINT(readability-identifier-naming)
  std::shared_ptr<Clique> clique;
  int rank, size, device;
};

namespace {

Worker& worker(cudaStream_t stream) { return *reinterpret_cast<Worker*>(stream); }

struct Launch {
  const void* in;
  void* out;
  int count;
  ncclDataType_t type;
  ncclComm_t comm;
  cudaStream_t stream;
  ncclRedOp_t op = ncclSum;
  int root = 0;
  int parts = 1;

  [[nodiscard]] std::size_t bytes() const { return static_cast<std::size_t>(count) * sizes[type]; }

  template <class Work>
  ncclResult_t operator()(const Work& work) const {
    if (root < 0 || root >= comm->size) return ncclInvalidRank;
    if (type >= nccl_NUM_TYPES) return ncclInvalidType;
    if (op >= nccl_NUM_OPS) return ncclInvalidOperation;
    if (count < 0) return ncclInvalidArgument;
    if (in == nullptr || out == nullptr) return ncclInvalidDevicePointer;
    if (current_device != comm->device) return ncclUnhandledCudaError;
    if (std::int64_t{count} * parts > INT_MAX) std::abort();
    const Buffers own{static_cast<const char*>(in), static_cast<char*>(out)};
    worker(stream).push([self = *comm, own, work, launch = *this] {
      self.clique->meet(self.rank, own, [&](All all) { work(launch, all); });
    });
    return ncclSuccess;
  }
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidDevicePointer ? "invalid device pointer"
                                            : "some result of the double";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static std::atomic<char> last{0};
  id->internal[0] = ++last;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  static std::mutex mutex;
  static std::map<char, std::shared_ptr<Clique>> cliques;
  std::unique_lock<std::mutex> lock(mutex);
  const auto clique = cliques.emplace(id.internal[0], std::make_shared<Clique>(size)).first->second;
  lock.unlock();
  clique->meet(rank, {}, [](All) {});
  *comm = new ncclComm{clique, rank, size, current_device};
  return ncclSuccess;
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices) {
  const auto clique = std::make_shared<Clique>(size);
  for (int rank = 0; rank < size; ++rank)
    comms[rank] = new ncclComm{clique, rank, size, devices[rank]};
  return ncclSuccess;
}

void ncclCommDestroy(ncclComm_t comm) { delete comm; }
ncclResult_t ncclCommCount(ncclComm_t comm, int* out) { return *out = comm->size, ncclSuccess; }
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* out) {
  return *out = comm->device, ncclSuccess;
}
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* out) { return *out = comm->rank, ncclSuccess; }

ncclResult_t ncclAllReduce(const void* in, void* out, int count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Launch{in, out, count, type, comm, stream, op}([](const Launch& l, All all) {
    reduce(all, 0, 0, l.count, l.type, l.op);
    spread(all, 0, l.bytes());
  });
}

ncclResult_t ncclReduce(const void* in, void* out, int count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  void* used = comm->rank == root ? out : comm;  // Only the root's is checked.
  return Launch{in, used, count, type, comm, stream, op, root}([](const Launch& l, All all) {
    reduce(all, 0, static_cast<std::size_t>(l.root), l.count, l.type, l.op);
  });
}

ncclResult_t ncclReduceScatter(const void* in, void* out, int count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Launch{
      in, out, count, type, comm, stream, op, 0, comm->size}([](const Launch& l, All all) {
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      reduce(all, rank, rank, l.count, l.type, l.op);
    }
  });
}

ncclResult_t ncclBcast(void* data, int count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return Launch{data, data, count, type, comm, stream, ncclSum, root}(
      [](const Launch& l, All all) { spread(all, static_cast<std::size_t>(l.root), l.bytes()); });
}

ncclResult_t ncclAllGather(const void* in, int count, ncclDataType_t type, void* out,
                           ncclComm_t comm, cudaStream_t stream) {
  return Launch{
      in, out, count, type, comm, stream, ncclSum, 0, comm->size}([](const Launch& l, All all) {
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      const std::size_t offset = rank * l.bytes();
      const char* own = all[rank].in + (all[rank].in == all[rank].out ? offset : 0);
      std::memmove(all[0].out + offset, own, l.bytes());
    }
    spread(all, 0, all.size() * l.bytes());
  });
}

// A program that links this first gets these instead of CUDA's: three devices, in host memory.
cudaError_t cudaGetDeviceCount(int* count) { return *count = 3, cudaSuccess; }
cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  std::snprintf(id, static_cast<std::size_t>(length), "0000:%02d:00.0", device + 1);
  return cudaSuccess;
}
cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return current_device = device, cudaSuccess; }
cudaError_t cudaMalloc(void** out, std::size_t size) {
  return *out = std::malloc(size), cudaSuccess;
}
cudaError_t cudaFree(void* memory) { return std::free(memory), cudaSuccess; }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return *stream = reinterpret_cast<cudaStream_t>(new Worker(current_device)), cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete &worker(stream), cudaSuccess; }
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus*) { return cudaSuccess; }
cudaError_t cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t, void*) { return cudaErrorNotSupported; }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return worker(stream).is_idle() ? cudaSuccess : cudaErrorNotReady;
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  while (!worker(stream).await()) {
  }
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind,
                            cudaStream_t stream) {
  return worker(stream).push([=] { std::memcpy(to, from, size); }), cudaSuccess;
}
cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t rows,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  for (std::size_t row = 0; row < rows; ++row) {
    cudaMemcpyAsync(static_cast<char*>(to) + row * to_pitch,
                    static_cast<const char*>(from) + row * from_pitch, width, kind, stream);
  }
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming)
