#pragma once

#include <cuda_runtime.h>

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "nccl_cpp/detail/backend/backend.hpp"
#include "nccl_cpp/detail/backend/cuda_driver.hpp"

namespace nccl_cpp::detail {

/// The half of the seam that the CUDA runtime provides.
class CudaBackend : public Backend {
 public:
  using Backend::Backend;

  int device_count() override {
    int count = 0;
    check(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
    return count;
  }
  bool has_device(int device) override { return device < device_count(); }
  int current_device() override {
    int device = 0;
    check(cudaGetDevice(&device), "cudaGetDevice");
    return device;
  }
  void select_device(int device) override { check(cudaSetDevice(device), "cudaSetDevice"); }

  void init_helper_thread(int device) override {
    exchange_capture_mode(relaxed);
    select_device(device);
  }
  void await_device() override { check(cudaDeviceSynchronize(), "cudaDeviceSynchronize"); }

  void* allocate(std::size_t bytes) override {
    void* memory = nullptr;
    const int mode = exchange_capture_mode(relaxed);
    const cudaError_t result = cudaMalloc(&memory, bytes);
    exchange_capture_mode(mode);
    check(result, "cudaMalloc of ", bytes, " bytes");
    return memory;
  }
  void deallocate(void* memory) override { check(cudaFree(memory), "cudaFree"); }
  Memory locate(const void* address) override {
    cudaPointerAttributes found{};
    // Before CUDA 11, ordinary host memory is an error.
    if (cudaPointerGetAttributes(&found, address) != cudaSuccess)
      return cudaGetLastError(), Memory{false};
#if CUDART_VERSION >= 10000
    // The pointer alone would not tell: it is null on a thread that has made no CUDA call yet.
    if (found.type == cudaMemoryTypeUnregistered && found.devicePointer == nullptr) return {false};
    const bool is_managed = found.type == cudaMemoryTypeManaged;
    const bool is_local = found.type == cudaMemoryTypeDevice;
#else
    const bool is_managed = found.isManaged != 0;
    const bool is_local = found.memoryType == cudaMemoryTypeDevice && !is_managed;
#endif
    return {true, is_local ? found.device : -1, driver::end_of_allocation(address, is_managed)};
  }
  void copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) override {
    copy_async(to, from, bytes, stream);
    check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
  }
  void clear(void* memory, std::size_t bytes, cudaStream_t stream) override {
    check(cudaMemsetAsync(memory, 0, bytes, stream), "cudaMemsetAsync");
  }

  cudaStream_t create_stream(int priority, unsigned flags) override {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithPriority(&stream, flags, priority), "cudaStreamCreateWithPriority");
    return stream;
  }
  void destroy_stream(cudaStream_t stream) override {
    check(cudaStreamDestroy(stream), "cudaStreamDestroy");
  }
  int device_of(cudaStream_t stream) override { return driver::device_of(stream); }
#if CUDART_VERSION >= 10000
  bool is_capturing(cudaStream_t stream) noexcept override {
    auto capture = cudaStreamCaptureStatusNone;
    cudaStreamIsCapturing(stream, &capture);
    return capture != cudaStreamCaptureStatusNone;
  }
#endif
  bool stream_is_idle(cudaStream_t stream) noexcept override {
    // Querying a stream that is being captured would invalidate the capture.
    if (is_capturing(stream)) return false;
    const int mode = exchange_capture_mode(relaxed);
    const bool idle = cudaStreamQuery(stream) != cudaErrorNotReady;
    exchange_capture_mode(mode);
    return idle;
  }
  bool await_stream(cudaStream_t stream, const Waiting& waiting) override {
    return await(waiting.waited,
                 [&] { return is_ready(cudaStreamQuery(stream), "cudaStreamQuery"); });
  }

  cudaEvent_t create_event(unsigned flags) override {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, flags), "cudaEventCreateWithFlags");
    return event;
  }
  void destroy_event(cudaEvent_t event) override {
    check(cudaEventDestroy(event), "cudaEventDestroy");
  }
  void record_event(cudaEvent_t event, cudaStream_t stream) override {
    check(cudaEventRecord(event, stream), "cudaEventRecord");
  }
  void order_after(cudaStream_t stream, cudaEvent_t event) override {
    check(cudaStreamWaitEvent(stream, event, 0), "cudaStreamWaitEvent");
  }
  bool event_has_passed(cudaEvent_t event) override {
    return is_ready(cudaEventQuery(event), "cudaEventQuery");
  }
  bool await_event(cudaEvent_t event, const Waiting& waiting) override {
    return await(waiting.waited, [&] { return event_has_passed(event); });
  }
  Seconds time_between(cudaEvent_t start, cudaEvent_t end) override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start, end), "cudaEventElapsedTime");
    return std::chrono::duration<float, std::milli>(milliseconds);
  }

#if NCCL_CPP_HAS_GRAPHS
  void begin_capture(cudaStream_t stream) override {
    // The global mode would forbid other ranks' threads to allocate or wait meanwhile.
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
          "cudaStreamBeginCapture");
  }
  std::uint64_t capture_of(cudaStream_t stream) noexcept override {
    auto status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    cudaStreamGetCaptureInfo(stream, &status, &id);
    return status == cudaStreamCaptureStatusActive ? id + 1 : 0;
  }
  void* end_capture(cudaStream_t stream, bool is_wanted) override {
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture");
    cudaGraphExec_t ready = nullptr;
    const cudaError_t result =
        is_wanted
            ? cudaGraphInstantiateWithFlags(&ready, graph, cudaGraphInstantiateFlagUseNodePriority)
            : cudaSuccess;
    cudaGraphDestroy(graph);
    check(result, "cudaGraphInstantiate");
    // The first launch would do it, and could then get stuck behind the kernel of another rank on
    // the GPU. If it fails, that launch reports why.
    if (is_wanted && cudaGraphUpload(ready, stream) != cudaSuccess) cudaGetLastError();
    return ready;
  }
  void launch_graph(void* graph, cudaStream_t stream) override {
    check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), stream), "cudaGraphLaunch");
  }
  void destroy_graph(void* graph) override {
    check(cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph)), "cudaGraphExecDestroy");
  }
#endif

 protected:
  static void copy_async(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
  }

 private:
  /// In any other mode, a query, an allocation or a free invalidates a capture that another thread
  /// has open.
  static constexpr int relaxed = 2;

  static int exchange_capture_mode(int mode) noexcept {
#if CUDART_VERSION >= 10010
    static_assert(relaxed == cudaStreamCaptureModeRelaxed);
    auto exchanged = static_cast<cudaStreamCaptureMode>(mode);
    cudaThreadExchangeStreamCaptureMode(&exchanged);
    mode = exchanged;
#endif
    return mode;
  }

  template <class... What>
  static void check(cudaError_t result, What... what) {
    if (result == cudaSuccess) return;
    cudaGetLastError();  // Reported here, so the caller's next check must not find it again.
    bool absent = result == cudaErrorNoDevice || result == cudaErrorInsufficientDriver;
#if CUDART_VERSION >= 11010
    absent = absent || result == cudaErrorStubLibrary;
#endif
    throw Fault{Fault::Kind::error,
                concat(absent ? "no usable GPU or driver: " : "", what..., " failed with ",
                       cudaGetErrorName(result), ": ", cudaGetErrorString(result)),
                ncclSuccess, result};
  }

  static bool is_ready(cudaError_t result, const char* function) {
    if (result == cudaErrorNotReady) return false;
    check(result, function);
    return true;
  }

  /// Spins while a sleep would show in the caller's timing.
  template <class Ready>
  static bool await(Seconds waited, const Ready& ready) {
    if (waited > std::chrono::milliseconds(10)) {
      back_off(waited);
      return ready();
    }
    const auto end = Clock::now() + std::chrono::milliseconds(1);
    while (!ready()) {
      if (Clock::now() > end) return false;
    }
    return true;
  }
};

}  // namespace nccl_cpp::detail
