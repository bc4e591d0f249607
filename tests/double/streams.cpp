// Streams, events and kernels, each of which belongs to one device.

#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "double/cuda.hpp"

namespace test_double {
namespace {

/// Grows whenever a caller learns that work has ended.
std::atomic<std::uint64_t> synchronizations{0};

struct Properties {
  int device;
  unsigned flags = 0;
  int priority = 0;
  std::uint64_t settled = 0;  // A stream has been given time to end after this many of those.
};

/// The live streams or events.
template <class Handle>
class Live {
 public:
  Handle add(Handle handle, Properties properties) {
    const std::lock_guard<std::mutex> lock(mutex_);
    all_.insert_or_assign(handle, properties);
    return handle;
  }
  Properties get(Handle handle) {
    return with(handle, [](auto found) { return found->second; });
  }
  void remove(Handle handle) {
    with(handle, [&](auto found) { all_.erase(found); });
  }
  template <class Visit>
  auto with(Handle handle, const Visit& visit) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = all_.find(handle);
    if (found == all_.end()) {
      violate("a stream or event was used that does not exist, or no longer does");
      fail(cudaErrorInvalidResourceHandle);
    }
    return visit(found);
  }

 private:
  std::mutex mutex_;
  std::map<Handle, Properties> all_;
};

Live<cudaStream_t>& streams() { return immortal<Live<cudaStream_t>>(); }
Live<cudaEvent_t>& events() { return immortal<Live<cudaEvent_t>>(); }

void check_query(const char* function, cudaStream_t stream) {
  device_of(stream, current_device());
  refuse_during_capture(function);
  if (!simulator().is_capturing(stream)) return;
  violate(concat(function, " of a stream that is being captured, which invalidates the capture"));
  fail(cudaErrorStreamCaptureUnsupported);
}

/// A caller that spins on a query would take the CPU from the streams' threads.
cudaError_t answer(cudaError_t result, bool is_ready) {
  if (result != cudaSuccess || is_ready) return result;
  std::this_thread::sleep_for(std::chrono::microseconds(100));
  return cudaErrorNotReady;
}

}  // namespace

cudaStream_t normalized(cudaStream_t stream) {
  return stream == nullptr ? cudaStreamLegacy : stream;
}

bool is_default(cudaStream_t stream) {
  return normalized(stream) == cudaStreamLegacy || stream == cudaStreamPerThread;
}

int device_of(cudaStream_t stream, int current) {
  return is_default(stream) ? current : streams().get(stream).device;
}

void note_synchronization() { ++synchronizations; }

cudaError_t launch_kernel(cudaStream_t stream, std::function<void()> kernel) {
  return cuda_call([&] {
    if (device_of(stream, current_device()) != current_device())
      fail(cudaErrorInvalidResourceHandle);
    simulator().enqueue(normalized(stream), std::move(kernel));
  });
}

}  // namespace test_double

using namespace test_double;

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return cuda_call([&] { *least = 0, *greatest = -5; });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return cuda_call([&] {
    *stream = streams().add(simulator().create_stream(priority, flags),
                            {current_device(), flags, priority});
  });
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return cuda_call([&] { *priority = streams().get(stream).priority; });
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return cuda_call([&] { *flags = streams().get(stream).flags; });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return cuda_call([&] {
    streams().remove(stream);
    simulator().destroy_stream(stream);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return cuda_call([&] {
    device_of(stream, current_device());
    simulator().launch_host_function(normalized(stream), function, argument);
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  bool is_idle = false;
  const cudaError_t result = cuda_call([&] {
    check_query("cudaStreamQuery", stream);
    const auto may_be_ending = [now = synchronizations.load()](auto found) {
      return std::exchange(found->second.settled, now) != now;
    };
    // The simulator can tell whether a default stream is idle only by a short wait.
    const bool waits = is_default(stream) || streams().with(stream, may_be_ending);
    is_idle = waits ? simulator().await_stream(normalized(stream), {})
                    : simulator().stream_is_idle(stream);
  });
  return answer(result, is_idle);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return cuda_call([&] {
    check_query("cudaStreamSynchronize", stream);
    while (!simulator().await_stream(normalized(stream), {})) {
    }
    note_synchronization();
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const auto wait = [&] {
    device_of(stream, current_device());
    events().get(event);
    simulator().order_after(normalized(stream), event);
  };
  return cuda_call(wait, cudaErrorStreamCaptureIsolation);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return cuda_call(
      [&] { *event = events().add(simulator().create_event(flags), {current_device()}); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return cuda_call([&] {
    events().remove(event);
    simulator().destroy_event(event);
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cuda_call([&] {
    if (events().get(event).device != device_of(stream, current_device()))
      fail(cudaErrorInvalidResourceHandle);
    simulator().record_event(event, normalized(stream));
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  bool has_passed = false;
  const cudaError_t result = cuda_call([&] {
    events().get(event);
    refuse_during_capture("cudaEventQuery");
    has_passed = simulator().event_has_passed(event);
    if (has_passed) note_synchronization();
  });
  return answer(result, has_passed);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return cuda_call([&] {
    if (events().get(start).device != events().get(end).device)
      fail(cudaErrorInvalidResourceHandle);
    *milliseconds = static_cast<float>(simulator().time_between(start, end).count() * 1e3);
  });
}
