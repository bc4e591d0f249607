// Every kind of memory, what a free waits for, and which device may use what.

#include <atomic>
#include <climits>
#include <cstring>
#include <map>
#include <mutex>
#include <nccl_cpp/detail/backend/device_selection.hpp>

#include "double/cuda.hpp"

namespace test_double {
namespace {

using Kind = Allocation::Kind;

struct Heap {
  std::mutex mutex;
  std::map<std::uintptr_t, Allocation> allocations;
  std::map<int, std::size_t> live;
  std::size_t limit = SIZE_MAX;
  /// Who has been given access to each device's pool. A pool's handle points to its entry.
  std::map<int, Devices> pool_access;
  std::atomic<bool> allocations_wait{false};
};

std::uintptr_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

std::size_t device_bytes(const Allocation& of) {
  return of.is_on_device() && of.kind != Kind::window_handle ? of.bytes : 0;
}

cudaError_t allocate_now(const char* function, void** memory, Kind kind, std::size_t bytes) {
  return cuda_call([&] {
    refuse_during_capture(function);
    if (immortal<Heap>().allocations_wait) await_devices(with_peers(only(current_device())));
    *memory = allocate({kind, current_device(), bytes});
  });
}

/// The allocation that begins at `memory`, which must be of one of two kinds.
Allocation to_free(const char* function, void* memory, Kind kind, Kind other_kind) {
  const auto found = find_allocation(memory);
  if (found && found->begin == number_of(memory) &&
      (found->kind == kind || found->kind == other_kind))
    return *found;
  violate(concat(function, " of memory that it cannot free"));
  fail(cudaErrorInvalidValue);
}

Devices pool_access(int device) {
  Heap& heap = immortal<Heap>();
  const std::lock_guard<std::mutex> lock(heap.mutex);
  return heap.pool_access[device] | only(device);
}

}  // namespace

std::size_t live_bytes(int device) {
  Heap& heap = immortal<Heap>();
  const std::lock_guard<std::mutex> lock(heap.mutex);
  return heap.live[device];
}

void set_memory_limit(std::size_t bytes) {
  Heap& heap = immortal<Heap>();
  const std::lock_guard<std::mutex> lock(heap.mutex);
  heap.limit = bytes;
}

void set_allocations_wait(bool wait) { immortal<Heap>().allocations_wait = wait; }

void* allocate(Allocation wanted) {
  if (wanted.bytes == 0) return nullptr;
  Heap& heap = immortal<Heap>();
  const std::lock_guard<std::mutex> lock(heap.mutex);
  std::size_t& live = heap.live[wanted.device];
  if (device_bytes(wanted) > heap.limit - std::min(live, heap.limit))
    fail(cudaErrorMemoryAllocation);
  const detail::DeviceGuard guard(simulator(), wanted.device);
  void* memory = wanted.kind == Kind::nccl ? simulator().allocate_registrable(wanted.bytes)
                 : wanted.is_on_device()   ? simulator().allocate(wanted.bytes)
                                           : simulator().allocate_pinned(wanted.bytes);
  live += device_bytes(wanted);
  wanted.begin = number_of(memory);
  heap.allocations.emplace(wanted.begin, wanted);
  return memory;
}

void deallocate(void* memory) {
  Heap& heap = immortal<Heap>();
  const std::lock_guard<std::mutex> lock(heap.mutex);
  const auto node = heap.allocations.extract(number_of(memory));
  if (!node) return violate("memory was freed twice");
  heap.live[node.mapped().device] -= device_bytes(node.mapped());
  // The simulator keeps memory under running work, which must not find its data there.
  std::memset(memory, 0xDD, node.mapped().bytes);
  simulator().deallocate(memory);
}

std::optional<Allocation> find_allocation(const void* address) {
  Heap& heap = immortal<Heap>();
  const std::lock_guard<std::mutex> lock(heap.mutex);
  const auto next = heap.allocations.upper_bound(number_of(address));
  if (next == heap.allocations.begin()) return std::nullopt;
  const Allocation& found = std::prev(next)->second;
  if (number_of(address) - found.begin >= found.bytes) return std::nullopt;
  return found;
}

bool check_buffer(const char* function, const void* data, std::size_t bytes, int device,
                  Devices peers) {
  if (bytes == 0) return true;
  const auto refuse = [&](const auto&... why) {
    violate(concat(function, " on device ", device, " got ", why...));
    return false;
  };
  const auto found = find_allocation(data);
  if (!found) return refuse("memory that no GPU can use");
  if (bytes > found->begin + found->bytes - number_of(data))
    return refuse("a buffer that runs past its allocation");
  if (found->is_on_device() && found->device != device)
    return refuse("memory of device ", found->device);
  if (found->kind == Kind::pool && (peers & ~pool_access(device)).any())
    return refuse("pool memory to which a peer has no access");
  return true;
}

}  // namespace test_double

using namespace test_double;

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return allocate_now("cudaMalloc", memory, Kind::plain, bytes);
}

cudaError_t cudaMallocManaged(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return allocate_now("cudaMallocManaged", memory, Kind::managed, bytes);
}

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned flags) {
  const bool is_portable = (flags & cudaHostAllocPortable) != 0;
  return allocate_now("cudaHostAlloc", memory, is_portable ? Kind::portable : Kind::pinned, bytes);
}

cudaError_t cudaMallocHost(void** memory, std::size_t bytes) {
  return cudaHostAlloc(memory, bytes, 0);
}

cudaError_t cudaFree(void* memory) {
  return cuda_call([&] {
    if (memory == nullptr) return;
    refuse_during_capture("cudaFree");
    const auto found = find_allocation(memory);
    if (!found || found->kind != Kind::pool) {  // Pool memory is freed without any wait.
      const Allocation freed = to_free("cudaFree", memory, Kind::plain, Kind::managed);
      await_devices(with_peers(only(freed.device)));
    }
    deallocate(memory);
  });
}

cudaError_t cudaFreeHost(void* memory) {
  return cuda_call([&] {
    if (memory == nullptr) return;
    refuse_during_capture("cudaFreeHost");
    const Allocation freed = to_free("cudaFreeHost", memory, Kind::pinned, Kind::portable);
    await_devices(freed.kind == Kind::portable ? ~Devices() : with_peers(only(freed.device)));
    deallocate(memory);
  });
}

cudaError_t cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t stream) {
  return cuda_call([&] {
    *memory = allocate({Kind::pool, device_of(stream, current_device()), bytes});
  });
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  return cuda_call([&] {
    if (memory == nullptr) return;
    device_of(stream, current_device());
    to_free("cudaFreeAsync", memory, Kind::pool, Kind::plain);
    // The memory goes with the task: once that has run, or with the graph that captures it.
    simulator().enqueue(normalized(stream), [owner = std::shared_ptr<void>(memory, deallocate)] {});
  });
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return cuda_call([&] {
    check_device(device);
    Heap& heap = immortal<Heap>();
    const std::lock_guard<std::mutex> lock(heap.mutex);
    *pool = reinterpret_cast<cudaMemPool_t>(&heap.pool_access[device]);
  });
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const cudaMemAccessDesc* list,
                                 std::size_t count) {
  return cuda_call([&] {
    const std::lock_guard<std::mutex> lock(immortal<Heap>().mutex);
    for (const cudaMemAccessDesc* access = list; access != list + count; ++access) {
      check_device(access->location.id);
      reinterpret_cast<Devices*>(pool)->set(static_cast<std::size_t>(access->location.id),
                                            access->flags == cudaMemAccessFlagsProtReadWrite);
    }
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = {};
  attributes->device = cudaInvalidDeviceId;
  const auto found = find_allocation(address);
  if (!found) return cudaSuccess;
  attributes->type = found->is_on_device() ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
  if (found->kind == Kind::managed) attributes->type = cudaMemoryTypeManaged;
  attributes->device = found->device;
  if (bound_device()) attributes->devicePointer = const_cast<void*>(address);
  return cudaSuccess;
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int cuPointerGetAttribute(void* value, int attribute, const void* address) {
  constexpr int invalid_value = 1;
  constexpr int is_legacy_ipc_capable = 10;
  constexpr int range_start = 11;
  constexpr int range_size = 12;
  constexpr int pool_handle = 17;
  const auto found = find_allocation(address);
  if (!found) return invalid_value;
  switch (attribute) {
    case is_legacy_ipc_capable: return *static_cast<int*>(value) = found->kind == Kind::plain, 0;
    case range_start: return *static_cast<std::uintptr_t*>(value) = found->begin, 0;
    case range_size: return *static_cast<std::size_t*>(value) = found->bytes, 0;
    case pool_handle:
      return *static_cast<const void**>(value) = found->kind == Kind::pool ? address : nullptr, 0;
    default: return invalid_value;
  }
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  bool is_pageable = false;
  const cudaError_t result = cuda_call([&] {
    device_of(stream, current_device());
    if (bytes == 0) return;
    for (const void* end : {static_cast<const void*>(to), from}) {
      const auto found = find_allocation(end);  // Any stream can copy any device's memory.
      if (found && !check_buffer("cudaMemcpyAsync", end, bytes, found->device))
        fail(cudaErrorInvalidValue);
      is_pageable = is_pageable || (!found && !simulator().is_capturing(stream));
    }
    simulator().enqueue(normalized(stream), [=] { std::memmove(to, from, bytes); });
  });
  return result == cudaSuccess && is_pageable ? cudaStreamSynchronize(stream) : result;
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t rows,
                              cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  return cuda_call([&] {
    // The library copies rows only within one device, so anything else is a mistake.
    const int device = device_of(stream, current_device());
    if (width == 0 || rows == 0) return;
    const auto check_side = [&](const void* first, std::size_t pitch) {
      if (pitch < width || pitch > INT_MAX) fail(cudaErrorInvalidPitchValue);
      if (!check_buffer("cudaMemcpy2DAsync", first, (rows - 1) * pitch + width, device))
        fail(cudaErrorInvalidValue);
    };
    check_side(to, to_pitch);
    check_side(from, from_pitch);
    simulator().copy_rows_async(to, to_pitch, from, from_pitch, width, rows, normalized(stream));
  });
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  return cuda_call([&] {
    if (!check_buffer("cudaMemsetAsync", memory, bytes, device_of(stream, current_device())))
      fail(cudaErrorInvalidValue);
    if (bytes != 0)
      simulator().enqueue(normalized(stream), [=] { std::memset(memory, value, bytes); });
  });
}
