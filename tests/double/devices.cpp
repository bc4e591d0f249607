// Devices, their contexts and peers, and errors.

#include <atomic>
#include <cstdio>
#include <list>
#include <mutex>
#include <nccl_cpp/detail/backend/device_selection.hpp>
#include <nccl_cpp/detail/host/host_backend.hpp>
#include <nccl_cpp/host.hpp>

#include "double/cuda.hpp"

namespace test_double {
namespace {

struct Violations {
  std::mutex mutex;
  std::vector<std::string> texts;
};

struct PeerAccess {
  std::mutex mutex;
  std::list<Devices> groups;
};

/// A context's handle is the address of its flag.
std::array<std::atomic<bool>, device_count> has_context{};

/// The driver knows a thread's context. The runtime remembers its last `cudaSetDevice` apart from
/// that, and goes by it while the thread has no context.
thread_local std::atomic<bool>* bound_context = nullptr;
thread_local std::array<void*, 8> context_stack{};
thread_local std::size_t context_depth = 0;
thread_local int selected_device = 0;
thread_local cudaError_t last_cuda_error = cudaSuccess;

std::atomic<bool>* context_of(int device) {
  return &has_context.at(static_cast<std::size_t>(device));
}

}  // namespace

detail::CpuBackend& simulator() { return immortal<detail::host::HostBackend>(); }

void violate(const std::string& what) {
  auto& all = immortal<Violations>();
  const std::lock_guard<std::mutex> lock(all.mutex);
  all.texts.push_back(what);
}

std::vector<std::string> take_violations() {
  auto& all = immortal<Violations>();
  const std::lock_guard<std::mutex> lock(all.mutex);
  return std::exchange(all.texts, {});
}

void fail(cudaError_t error) {
  throw Fault{Fault::Kind::error, cudaGetErrorName(error), ncclSuccess, error};
}

void check_device(int device) {
  if (device < 0 || device >= device_count) fail(cudaErrorInvalidDevice);
}

std::vector<int> contexts() {
  std::vector<int> devices;
  for (int device = 0; device < device_count; ++device) {
    if (*context_of(device)) devices.push_back(device);
  }
  return devices;
}

std::optional<int> bound_device() {
  if (bound_context == nullptr) return std::nullopt;
  return static_cast<int>(bound_context - has_context.data());
}

void bind_context(int device) {
  bound_context = context_of(device);
  bound_context->store(true, std::memory_order_relaxed);
  simulator().select_device(device);
}

int current_device() { return bound_device().value_or(selected_device); }

cudaError_t report(cudaError_t error) {
  if (error != cudaSuccess && error != cudaErrorNotReady) last_cuda_error = error;
  return error;
}

cudaError_t cuda_call(const std::function<void()>& body, cudaError_t otherwise) try {
  bind_context(current_device());
  body();
  return cudaSuccess;
} catch (const Fault& fault) {
  if (fault.cuda != cudaSuccess) return report(fault.cuda);
  if (otherwise == cudaErrorUnknown) violate(fault.text);
  return report(otherwise);
}

std::shared_ptr<void> enable_peer_access(Devices devices) {
  auto& all = immortal<PeerAccess>();
  const std::lock_guard<std::mutex> lock(all.mutex);
  const auto group = all.groups.insert(all.groups.end(), devices);
  return {nullptr, [&all, group](void* /*none*/) {
            const std::lock_guard<std::mutex> later(all.mutex);
            all.groups.erase(group);
          }};
}

Devices with_peers(Devices devices) {
  auto& all = immortal<PeerAccess>();
  const std::lock_guard<std::mutex> lock(all.mutex);
  Devices found = devices;
  for (const Devices group : all.groups) {
    if ((group & devices).any()) found |= group;
  }
  return found;
}

void await_devices(Devices devices) {
  for (int device = 0; device < device_count; ++device) {
    if ((devices & only(device)).none()) continue;
    const detail::DeviceGuard guard(simulator(), device);
    simulator().await_device();
  }
  note_synchronization();
}

}  // namespace test_double

using namespace test_double;

cudaError_t cudaGetLastError() { return std::exchange(last_cuda_error, cudaSuccess); }

const char* cudaGetErrorName(cudaError_t error) {
#define NAME(code) \
  case code: return #code
  switch (error) {
    NAME(cudaSuccess);
    NAME(cudaErrorIllegalState);
    NAME(cudaErrorInvalidDevice);
    NAME(cudaErrorInvalidResourceHandle);
    NAME(cudaErrorInvalidValue);
    NAME(cudaErrorMemoryAllocation);
    NAME(cudaErrorNotReady);
    NAME(cudaErrorStreamCaptureIsolation);
    NAME(cudaErrorStreamCaptureUnjoined);
    NAME(cudaErrorStreamCaptureUnsupported);
    default: return "cudaErrorUnknown";
  }
#undef NAME
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "an error of the double";
}

cudaError_t cudaGetDeviceCount(int* count) { return *count = device_count, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = current_device(), cudaSuccess; }

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  if (device < 0 || device >= device_count) return report(cudaErrorInvalidDevice);
  std::snprintf(id, static_cast<std::size_t>(length), "0000:%02d:00.0", device + 1);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= device_count) return report(cudaErrorInvalidDevice);
  bind_context(selected_device = device);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  return cuda_call([] {
    refuse_during_capture("cudaDeviceSynchronize");
    await_devices(only(current_device()));
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  if (attribute != cudaDevAttrPageableMemoryAccess) return report(cudaErrorInvalidValue);
  return *value = 0, cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int device, int peer) {
  return *can_access = int{device != peer}, cudaSuccess;
}

// The driver's functions return 0, or a `CUresult`.
// NOLINTBEGIN(readability-identifier-naming)

extern "C" int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }

extern "C" int cuDevicePrimaryCtxRetain(void** context, int device) {
  *context_of(device) = true;
  return *context = context_of(device), 0;
}

extern "C" int cuCtxGetCurrent(void** context) { return *context = bound_context, 0; }

extern "C" int cuCtxSetCurrent(void* context) {
  return bound_context = static_cast<std::atomic<bool>*>(context), 0;
}

extern "C" int cuCtxGetDevice(int* device) {
  constexpr int invalid_context = 201;
  return bound_context == nullptr ? invalid_context : (*device = current_device(), 0);
}

extern "C" int cuCtxPushCurrent_v2(void* context) {
  context_stack.at(context_depth++) = bound_context;
  return cuCtxSetCurrent(context);
}

extern "C" int cuCtxPopCurrent_v2(void** context) {
  *context = bound_context;
  return cuCtxSetCurrent(context_stack.at(--context_depth));
}

extern "C" int cuStreamGetCtx(cudaStream_t stream, void** context) try {
  return *context = context_of(device_of(stream, current_device())), 0;
} catch (const Fault& fault) {
  return fault.cuda;
}
// NOLINTEND(readability-identifier-naming)
