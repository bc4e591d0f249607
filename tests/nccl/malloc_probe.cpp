// The probe for a `cudaMalloc` that waits, and the pool memory that replaces it.

#include <nccl_cpp/detail/runtime/malloc_probe.hpp>
#include <thread>

#include "support/allocating_steps.hpp"

#if CUDART_VERSION >= 11020
namespace malloc_probe {

using nc::detail::MallocProbe;

template <class Allocate>
bool is_seen_to_wait(MallocProbe& probe, std::initializer_list<int> devices,
                     const Allocate& allocate) {
  for (const int device : devices) probe.add_device(*tested_backend(), device, allocate);
  return probe.waits(*tested_backend());
}

TEST_CASE("the probe tells a call that waits for the device from a quick or a slow one") {
  MallocProbe probe;
  int calls = 0;
  SECTION("a call that waits") {
    CHECK(is_seen_to_wait(probe, {0, 1}, [] { tested_backend()->await_device(); }));
  }
  SECTION("a quick call, which is not made again for more devices") {
    CHECK_FALSE(is_seen_to_wait(probe, {0, 1}, [&] { ++calls; }));
    CHECK(std::exchange(calls, 0) > 0);
    CHECK_FALSE(is_seen_to_wait(probe, {2, 0}, [&] { ++calls; }));
  }
  SECTION("a slow call") {
    CHECK_FALSE(is_seen_to_wait(
        probe, {0, 1}, [] { std::this_thread::sleep_for(std::chrono::milliseconds(120)); }));
  }
  SECTION("a call that the user has vouched for") {
    const Setting pool("NCCL_CPP_MEMORY_POOL", "0");
    probe.read_setting();
    CHECK_FALSE(is_seen_to_wait(probe, {0, 1}, [&] { ++calls; }));
  }
  SECTION("one device") {
    CHECK_FALSE(is_seen_to_wait(probe, {1, 1}, [&] { ++calls; }));
  }
  CHECK(calls == 0);
}

TEST_CASE("a malformed NCCL_CPP_MEMORY_POOL is refused") {
  const Setting pool("NCCL_CPP_MEMORY_POOL", "perhaps");
  expect_refusal({"NCCL_CPP_MEMORY_POOL must be 1 or 0"}, [] { Comm::for_devices({0}); });
}

// This changes the process for good.
TEST_CASE("operations, graphs and registrations work on the pool memory that replaces cudaMalloc's",
          "[.pool_memory]") {
  const Setting pool("NCCL_CPP_MEMORY_POOL", " On ");
  on_ranks(allocate_between_operations);
}

}  // namespace malloc_probe
#endif
