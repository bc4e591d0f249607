#pragma once

#include <cuda_runtime.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "nccl_cpp/detail/backend/backend.hpp"
#include "nccl_cpp/detail/backend/cuda_api.hpp"
#include "nccl_cpp/detail/backend/cuda_context.hpp"
#include "nccl_cpp/detail/base/environment.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The half of the backend interface that the CUDA runtime provides.
class CudaBackend : public Backend {
 public:
  CudaBackend(Library library, const CudaApi& functions)
      : Backend(std::move(library)), cuda_(functions) {}

  [[gnu::noinline]] int device_count() override {
    int count = 0;
    check(cuda_.cudaGetDeviceCount(&count), "cudaGetDeviceCount");
    return count;
  }
  bool has_device(int device) override { return device < device_count(); }
  [[gnu::cold]] std::string gpu_id(int device) override {
    std::array<char, 32> id{};
    check(cuda_.cudaDeviceGetPCIBusId(id.data(), static_cast<int>(id.size()), device),
          "cudaDeviceGetPCIBusId");
    return id.data();
  }
  [[gnu::noinline]] int current_device() override {
    int device = 0;
    check(cuda_.cudaGetDevice(&device), "cudaGetDevice");
    return device;
  }
  // GCC guesses that any `Backend` is this one, and would copy the larger functions to each caller.
  [[gnu::noinline]] void select_device(int device) override {
    // The runtime would remember its own selection, and fall back on it once the loan has ended.
    if (process::thread_context.loans == 0 || !driver::bind_primary_context(device))
      check(cuda_.cudaSetDevice(device), "cudaSetDevice");
    note_used_device(device);
  }

  SavedDevice save_device() override {
    const SavedDevice saved{current_device(), has_context()};
    if (saved.has_context) note_used_device(saved.device);
    if (!saved.has_context) ++process::thread_context.loans;
    return saved;
  }
  void restore_device(SavedDevice saved) override {
    if (!saved.has_context) {
      --process::thread_context.loans;
      if (current_device() == saved.device) return;
      driver::bind_context(nullptr);
    }
    // An NCCL that shares our runtime has made it remember a device. Only selecting undoes that.
    Backend::restore_device(saved);
  }

  [[gnu::noinline]] void init_helper_thread(int device) override {
    select_device(device);  // This comes first, since the other call needs a context.
    exchange_capture_mode(relaxed);
  }
  [[gnu::noinline]] void await_device() override {
    check(cuda_.cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

  void* allocate(std::size_t bytes) override {
    return allocate_with("cudaMalloc", bytes,
                         [&](void** memory) { return cuda_.cudaMalloc(memory, bytes); });
  }

  void deallocate(void* memory) override { check(cuda_.cudaFree(memory), "cudaFree"); }
  void simulate_free_wait(const void* /*memory*/, FunctionRef<bool()> /*must_stop*/) override {}

  void* allocate_pinned(std::size_t bytes) override {
    return allocate_with("cudaHostAlloc", bytes, [&](void** memory) {
      return cuda_.cudaHostAlloc(memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
    });
  }

  void deallocate_pinned(void* memory) override {
    check(cuda_.cudaFreeHost(memory), "cudaFreeHost");
  }

#if CUDART_VERSION >= 11020
  void* allocate_async(std::size_t bytes, cudaStream_t stream) override {
    const AnyContext context(stream);
    void* memory = nullptr;
    check_allocation(cuda_.cudaMallocAsync(&memory, bytes, stream), "cudaMallocAsync", bytes);
    return memory;
  }

  void deallocate_async(void* memory, cudaStream_t stream) override {
    const AnyContext context(stream);
    check(cuda_.cudaFreeAsync(memory, stream), "cudaFreeAsync");
  }

  [[gnu::cold]] void share_pool(int device, int peer) override {
    const AnyContext context;
    int can_access = 0;
    check(cuda_.cudaDeviceCanAccessPeer(&can_access, peer, device), "cudaDeviceCanAccessPeer");
    if (can_access == 0) return;
    cudaMemPool_t pool = nullptr;
    check(cuda_.cudaDeviceGetMemPool(&pool, device), "cudaDeviceGetMemPool");
    const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, peer},
                                   cudaMemAccessFlagsProtReadWrite};
    check(cuda_.cudaMemPoolSetAccess(pool, &access, 1), "cudaMemPoolSetAccess");
  }
#else
  void* allocate_async(std::size_t /*bytes*/, cudaStream_t /*stream*/) override { refuse_pools(); }
  void deallocate_async(void* /*memory*/, cudaStream_t /*stream*/) override { refuse_pools(); }
  void share_pool(int /*device*/, int /*peer*/) override { refuse_pools(); }
  [[noreturn]] static void refuse_pools() {
    throw Fault{Fault::Kind::unsupported, "CUDA 11.2 is needed for stream-ordered memory"};
  }
#endif
  [[gnu::noinline]] Memory locate(const void* address) override {
    cudaPointerAttributes found{};
    // Before CUDA 11, ordinary host memory is an error.
    if (cuda_.cudaPointerGetAttributes(&found, address) != cudaSuccess)
      return cuda_.cudaGetLastError(), Memory{false};
#if CUDART_VERSION >= 10000
    // The pointer alone would not tell: it is null on a thread that has made no CUDA call yet.
    if (found.type == cudaMemoryTypeUnregistered && found.devicePointer == nullptr) return {false};
    const bool is_managed = found.type == cudaMemoryTypeManaged;
    const bool is_local = found.type == cudaMemoryTypeDevice;
#else
    const bool is_managed = found.isManaged != 0;
    const bool is_local = found.memoryType == cudaMemoryTypeDevice && !is_managed;
#endif
    const std::uintptr_t end = driver::end_of_allocation(address, is_managed);
    return {true, is_local ? found.device : -1, end,
            is_local && end == 0 && !driver::is_in_pool(address)};
  }
  void copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) override {
    copy_async(to, from, bytes, stream);
    check(cuda_.cudaStreamSynchronize(stream), "cudaStreamSynchronize");
  }
  void copy_async(void* to, const void* from, std::size_t bytes, cudaStream_t stream) override {
    enqueue_copy(to, from, bytes, stream);
  }
  void copy_rows_async(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                       std::size_t width, std::size_t rows, cudaStream_t stream) override {
    check(cuda_.cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, rows, cudaMemcpyDefault,
                                  stream),
          "cudaMemcpy2DAsync");
  }
  void fill(void* memory, int value, std::size_t bytes, cudaStream_t stream) override {
    check(cuda_.cudaMemsetAsync(memory, value, bytes, stream), "cudaMemsetAsync");
  }

  [[gnu::noinline]] cudaStream_t create_stream(int priority, unsigned flags) override {
    cudaStream_t stream = nullptr;
    check(cuda_.cudaStreamCreateWithPriority(&stream, flags, priority),
          "cudaStreamCreateWithPriority");
    if (threads_may_share_gpu()) record_timed_event(stream);
    return stream;
  }
  [[gnu::noinline]] void destroy_stream(cudaStream_t stream) override {
    const AnyContext context;
    check(cuda_.cudaStreamDestroy(stream), "cudaStreamDestroy");
  }
  int device_of(cudaStream_t stream) override { return driver::device_of(stream); }
#if CUDART_VERSION >= 10000
  bool is_capturing(cudaStream_t stream) noexcept override {
    const AnyContext context;  // A thread with no context captures no default stream of device 0.
    auto capture = cudaStreamCaptureStatusNone;
    cuda_.cudaStreamIsCapturing(stream, &capture);
    return capture != cudaStreamCaptureStatusNone;
  }
  [[gnu::cold]] void launch_host_function(cudaStream_t stream, void (*function)(void*),
                                          void* argument) override {
    check(cuda_.cudaLaunchHostFunc(stream, function, argument), "cudaLaunchHostFunc");
  }
#else
  bool is_capturing(cudaStream_t /*stream*/) noexcept override { return false; }
  void launch_host_function(cudaStream_t /*stream*/, void (* /*function*/)(void*),
                            void* /*argument*/) override {
    throw Fault{Fault::Kind::unsupported, "CUDA 10 is needed for host functions"};
  }
#endif
  [[gnu::noinline]] bool stream_is_idle(cudaStream_t stream) noexcept override {
    const AnyContext context(stream);
    // Querying a stream that is being captured would invalidate the capture.
    if (is_capturing(stream)) return false;
    const int mode = exchange_capture_mode(relaxed);
    const bool idle = cuda_.cudaStreamQuery(stream) != cudaErrorNotReady;
    exchange_capture_mode(mode);
    return idle;
  }
  [[gnu::noinline]] bool await_stream(cudaStream_t stream, const Waiting& waiting) override {
    const AnyContext context(stream);
    return await(waiting.waited,
                 [&] { return is_ready(cuda_.cudaStreamQuery(stream), "cudaStreamQuery"); });
  }

  cudaEvent_t create_event(unsigned flags) override {
    cudaEvent_t event = nullptr;
    check(cuda_.cudaEventCreateWithFlags(&event, flags), "cudaEventCreateWithFlags");
    return event;
  }
  [[gnu::noinline]] void destroy_event(cudaEvent_t event) override {
    const AnyContext context;
    check(cuda_.cudaEventDestroy(event), "cudaEventDestroy");
  }
  void record_event(cudaEvent_t event, cudaStream_t stream) override {
    check(cuda_.cudaEventRecord(event, stream), "cudaEventRecord");
  }
  void order_after(cudaStream_t stream, cudaEvent_t event) override {
    check(cuda_.cudaStreamWaitEvent(stream, event, 0), "cudaStreamWaitEvent");
  }
  [[gnu::noinline]] bool event_has_passed(cudaEvent_t event) override {
    const AnyContext context;
    return is_ready(cuda_.cudaEventQuery(event), "cudaEventQuery");
  }
  [[gnu::noinline]] bool await_event(cudaEvent_t event, const Waiting& waiting) override {
    return await(waiting.waited, [&] { return event_has_passed(event); });
  }
  Seconds time_between(cudaEvent_t start, cudaEvent_t end) override {
    const AnyContext context;
    float milliseconds = 0;
    check(cuda_.cudaEventElapsedTime(&milliseconds, start, end), "cudaEventElapsedTime");
    return std::chrono::duration<float, std::milli>(milliseconds);
  }

#if NCCL_CPP_HAS_GRAPHS
  void begin_capture(cudaStream_t stream) override {
    // The global mode would forbid other ranks' threads to allocate or wait meanwhile.
    check(cuda_.cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
          "cudaStreamBeginCapture");
  }
  std::uint64_t capture_of(cudaStream_t stream) noexcept override {
    const AnyContext context;
    auto status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    cuda_.capture_info(stream, &status, &id);
    return status == cudaStreamCaptureStatusActive ? id + 1 : 0;
  }
  void* end_capture(cudaStream_t stream, bool is_wanted) override {
    cudaGraph_t graph = nullptr;
    check(cuda_.cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture");
    return is_wanted ? graph : CudaBackend::instantiate(graph, stream, false);
  }
  void* instantiate(void* captured, cudaStream_t stream, bool is_wanted) override {
    auto* const graph = static_cast<cudaGraph_t>(captured);
    cudaGraphExec_t ready = nullptr;
    const cudaError_t result = is_wanted
                                   ? cuda_.cudaGraphInstantiateWithFlags(
                                         &ready, graph, cudaGraphInstantiateFlagUseNodePriority)
                                   : cudaSuccess;
    cuda_.cudaGraphDestroy(graph);
    check(result, "cudaGraphInstantiate");
    // The first launch would upload the graph, and could then get stuck behind the kernel of
    // another rank on the GPU. If the upload fails, that launch reports why.
    if (is_wanted && cuda_.cudaGraphUpload(ready, stream) != cudaSuccess) cuda_.cudaGetLastError();
    return ready;
  }
  void launch_graph(void* graph, cudaStream_t stream) override {
    check(cuda_.cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), stream), "cudaGraphLaunch");
  }
  [[gnu::noinline]] void destroy_graph(void* graph) override {
    const AnyContext context;
    check(cuda_.cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph)), "cudaGraphExecDestroy");
  }
#else
  std::uint64_t capture_of(cudaStream_t /*stream*/) noexcept override { return 0; }
  void begin_capture(cudaStream_t /*stream*/) override { library().refuse(Feature::graphs); }
  void* end_capture(cudaStream_t /*stream*/, bool /*is_wanted*/) override {
    library().refuse(Feature::graphs);
  }
  void* instantiate(void* /*captured*/, cudaStream_t /*stream*/, bool /*is_wanted*/) override {
    library().refuse(Feature::graphs);
  }
  void launch_graph(void* /*graph*/, cudaStream_t /*stream*/) override {
    library().refuse(Feature::graphs);
  }
  void destroy_graph(void* /*graph*/) override { library().refuse(Feature::graphs); }
#endif

 protected:
  void enqueue_copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) const {
    check(cuda_.cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
  }

 private:
  /// Kernels that wait for each other can hang on one GPU if they are the first work of new
  /// streams, probably because those streams then share a hardware queue. Recording an event first
  /// prevents that, but only if the event has timing enabled.
  [[gnu::cold]] void record_timed_event(cudaStream_t stream) noexcept {
    ignore_errors([&] {
      cudaEvent_t event = create_event(cudaEventDefault);
      ignore_errors([&] { record_event(event, stream); });
      destroy_event(event);
    });
  }

  /// The relaxed capture mode. In any other, a query, an allocation or a free invalidates a capture
  /// that another thread has open.
  static constexpr int relaxed = 2;

  int exchange_capture_mode(int mode) const noexcept {
#if CUDART_VERSION >= 10010
    static_assert(relaxed == cudaStreamCaptureModeRelaxed);
    auto exchanged = static_cast<cudaStreamCaptureMode>(mode);
    cuda_.cudaThreadExchangeStreamCaptureMode(&exchanged);
    mode = exchanged;
#endif
    return mode;
  }

  template <class Allocate>
  void* allocate_with(const char* function, std::size_t bytes, const Allocate& allocate) const {
    void* memory = nullptr;
    const int mode = exchange_capture_mode(relaxed);
    const cudaError_t result = allocate(&memory);
    exchange_capture_mode(mode);
    check_allocation(result, function, bytes);
    return memory;
  }

  void check_allocation(cudaError_t result, const char* function, std::size_t bytes) const {
    if (result != cudaSuccess) fail(result, concat(function, " of ", bytes, " bytes").c_str());
  }

  void check(cudaError_t result, const char* what) const {
    if (result != cudaSuccess) fail(result, what);
  }

  [[noreturn, gnu::cold, gnu::noinline]] void fail(cudaError_t result, const char* what) const {
    cuda_.cudaGetLastError();  // Reported here, so the caller's next check must not find it again.
    bool absent = result == cudaErrorNoDevice || result == cudaErrorInsufficientDriver;
#if CUDART_VERSION >= 11010
    absent = absent || result == cudaErrorStubLibrary;
#endif
    throw Fault{Fault::Kind::error,
                concat(absent ? "no usable GPU or driver: " : "", what, " failed with ",
                       cuda_.cudaGetErrorName(result), ": ", cuda_.cudaGetErrorString(result)),
                ncclSuccess, result};
  }

  bool is_ready(cudaError_t result, const char* function) const {
    if (result == cudaErrorNotReady) return false;
    check(result, function);
    return true;
  }

  /// Spins while a sleep would show in the caller's timing.
  template <class Ready>
  static bool await(Seconds waited, const Ready& ready) {
    if (waited > Seconds(0.01)) {
      back_off(waited);
      return ready();
    }
    const auto end = Clock::now() + Seconds(0.001);
    while (!ready()) {
      if (Clock::now() > end) return false;
    }
    return true;
  }

  const CudaApi cuda_;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
