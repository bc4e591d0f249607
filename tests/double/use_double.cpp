// Runs the suite on the `Linked` backend, with the double below it.

#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <set>

#include "double/double.hpp"
#include "support/harness.hpp"

nc::detail::Backend* tested_backend() { return &nc::detail::BackendOf<nc::Linked>::get(); }

bool on_gpu() { return true; }

bool is_simulated() { return true; }

bool gpu_reduces_fp8() { return true; }

Ints simulated_contexts() { return test_double::contexts(); }

void enqueue_kernel(cudaStream_t stream, std::function<void()> kernel) {
  const cudaError_t result = test_double::launch_kernel(stream, std::move(kernel));
  expect(result == cudaSuccess, std::string("a kernel's launch gave ") + cudaGetErrorName(result));
}

namespace {

/// Fails the run for a test that leaves a violation, or another device selected.
struct Strictness : Catch::EventListenerBase {
  using EventListenerBase::EventListenerBase;
  void testCaseEnded(const Catch::TestCaseStats& stats) override {
    const std::vector<std::string> all = test_double::take_violations();
    for (const std::string& violation : std::set(all.begin(), all.end()))
      fail_run(stats.testInfo->name + ": " + violation);
    const int device = tested_backend()->current_device();
    if (device == 0) return;
    fail_run(stats.testInfo->name + ": left device " + std::to_string(device) + " selected");
    cudaSetDevice(0);
  }
};
CATCH_REGISTER_LISTENER(Strictness)

}  // namespace
