#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "nccl_cpp/detail/backend/temporary_stream.hpp"
#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/function.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Finds out whether this driver's `cudaMalloc` waits for running work, as CUDA allows. It would
/// then also wait for a peer device's NCCL kernel, which may be waiting for the allocating thread.
class MallocProbe {
 public:
  /// Whether it has been seen to wait. If so, device memory must come from CUDA's pool.
  [[nodiscard]] bool waits(const Backend& backend) const noexcept {
    return waits_ && backend.nccl2_api() != nullptr;
  }

  /// Notes a device that is about to get a rank. The process's second device starts the probe, on
  /// the current device. That is before the ranks exist, so none of their kernels can be running.
  [[gnu::cold]] void add_device(Backend& backend, int device, FunctionRef<void()> allocate) {
    if (backend.nccl2_api() == nullptr) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    if (first_device_ < 0) first_device_ = device;
    if (device == first_device_ || has_run_) return;
    has_run_ = true;
    ignore_errors([&] { waits_ = run(backend, allocate); });
  }

 private:
  enum class Outcome : std::uint8_t { returned_early, waited, unclear };

  /// Keeps a stream busy until the allocation has returned, but for at most 50 ms.
  struct Pause {
    Deadline deadline{Seconds(0.05)};
    std::atomic<bool> is_released{false};
    std::atomic<bool> has_ended{false};
    Clock::time_point end{};

    [[gnu::cold]] static void run(void* self) {
      Pause& pause = *static_cast<Pause*>(self);
      pause.deadline.poll([&] { return pause.is_released.load(); });
      pause.end = Clock::now();
      pause.has_ended = true;
    }
  };

  /// One early return proves that it does not wait. The opposite takes three tries, because an
  /// allocation can also be slow, above all while other threads create their contexts.
  [[gnu::cold]] static bool run(Backend& backend, FunctionRef<void()> allocate) {
    int waited = 0;
    for (int tries = 0; tries < 12 && waited < 3; ++tries) {
      const Outcome outcome = try_once(backend, allocate);
      if (outcome == Outcome::returned_early) return false;
      waited += static_cast<int>(outcome == Outcome::waited);
    }
    if (waited < 3) return false;
    // This throws if there is no pool to turn to.
    const TemporaryStream stream(backend);
    backend.deallocate_async(backend.allocate_async(1, stream.handle()), stream.handle());
    return true;
  }

  [[gnu::cold]] static Outcome try_once(Backend& backend, FunctionRef<void()> allocate) {
    Pause pause;
    const TemporaryStream stream(backend);
    const ScopeExit release([&] { pause.is_released = true; });
    backend.launch_host_function(stream.handle(), Pause::run, &pause);
    if (pause.has_ended) return Outcome::unclear;  // Launches block, as under a debugger.
    allocate();
    if (!pause.has_ended) return Outcome::returned_early;
    return Clock::now() - pause.end < Seconds(0.01) ? Outcome::waited : Outcome::unclear;
  }

  std::mutex mutex_;
  int first_device_ = -1;
  bool has_run_ = false;
  std::atomic<bool> waits_{false};
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
