// The probe for a `cudaMalloc` that waits, while the driver is slow at everything else.

#include <nccl_cpp/detail/backend/nccl_api.hpp>
#include <nccl_cpp/detail/host/host_backend.hpp>
#include <nccl_cpp/detail/runtime/malloc_probe.hpp>
#include <thread>

#include "support/harness.hpp"

namespace slow_driver {

/// It has NCCL's functions, as far as the probe can tell.
struct SlowDriver : nc::detail::host::HostBackend {
  SlowDriver() { set_nccl2_api(api); }
  cudaStream_t create_stream(int priority, unsigned flags) override {
    std::this_thread::sleep_for(std::chrono::milliseconds(60));
    return HostBackend::create_stream(priority, flags);
  }

  nc::detail::NcclApi api;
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

}  // namespace slow_driver
