// The probe for a `cudaMalloc` that waits, on drivers that could mislead or block it.

#include <future>
#include <nccl_cpp/detail/backend/nccl_api.hpp>
#include <nccl_cpp/detail/host/host_backend.hpp>
#include <nccl_cpp/detail/runtime/malloc_probe.hpp>
#include <thread>

#include "support/harness.hpp"

namespace odd_drivers {

/// It has NCCL's functions, as far as the probe can tell.
struct Driver : nc::detail::host::HostBackend {
  Driver() { set_nccl2_api(api); }

  nc::detail::NcclApi api;
};

struct SlowDriver : Driver {
  cudaStream_t create_stream(int priority, unsigned flags) override {
    std::this_thread::sleep_for(std::chrono::milliseconds(60));
    return HostBackend::create_stream(priority, flags);
  }
};

TEST_CASE("a driver that is slow to make streams is not taken for one whose cudaMalloc waits") {
  static auto& backend = *new SlowDriver();  // Its streams' threads may outlive the test.
  nc::detail::MallocProbe probe;
  int calls = 0;
  for (const int device : {0, 1}) {
    probe.add_device(backend, device, [&] {
      ++calls;
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    });
  }
  CHECK(calls > 0);
  CHECK_FALSE(probe.waits(backend));
}

/// As CUDA may, it runs all host functions on one thread.
struct SerialDriver : Driver {
  void launch_host_function(cudaStream_t /*stream*/, void (*function)(void*),
                            void* argument) override {
    HostBackend::launch_host_function(cudaStreamLegacy, function, argument);
  }
};

TEST_CASE("the probe does not wait for a host function of the user's") {
  static auto& backend = *new SerialDriver();
  std::promise<void> go;
  backend.enqueue(cudaStreamLegacy, [started = go.get_future()] { started.wait(); });
  nc::detail::MallocProbe probe;
  int calls = 0;
  for (const int device : {0, 1}) probe.add_device(backend, device, [&] { ++calls; });
  go.set_value();
  CHECK(calls == 0);
  CHECK_FALSE(probe.waits(backend));
  backend.await_device();
}

}  // namespace odd_drivers
