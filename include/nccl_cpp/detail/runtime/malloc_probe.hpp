#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "nccl_cpp/detail/backend/temporary_stream.hpp"
#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/environment.hpp"
#include "nccl_cpp/detail/base/function.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Finds out whether this driver's `cudaMalloc` waits for running work, as CUDA allows. It would
/// then also wait for a peer device's NCCL kernel, which may be waiting for the allocating thread.
class MallocProbe {
 public:
  /// Whether the probe or the user says that it waits. Device memory then comes from CUDA's pool.
  [[nodiscard]] bool waits(const Backend& backend) const noexcept {
    return waits_ && backend.nccl2_api() != nullptr;
  }

  /// Takes the user's answer in place of the probe's, if there is one. Throws if it is malformed.
  [[gnu::cold]] void read_setting() {
    constexpr const char* name = "NCCL_CPP_MEMORY_POOL";
    if (switch_is_on(name)) waits_ = true;
    if (!variable(name).empty()) is_decided_ = true;
  }

  /// Notes a device that is about to get a rank. The process's second device starts the probe, on
  /// the current device. That is before the ranks exist, so none of their kernels can be running.
  [[gnu::cold]] void add_device(Backend& backend, int device, FunctionRef<void()> allocate) {
    if (backend.nccl2_api() == nullptr) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    if (first_device_ < 0) first_device_ = device;
    if (device == first_device_ || is_decided_.exchange(true)) return;
    ignore_errors([&] {
      if (run(backend, allocate)) waits_ = true;
    });
  }

  /// How many threads are inside an allocator. A timeout's message says so if there are any.
  std::atomic<int> allocating{0};

 private:
  enum class Outcome : std::uint8_t { returned_early, waited, unclear, never_paused };
  enum class PauseStage : std::uint8_t { queued, running, released, ended };

  /// A host function that keeps a stream busy until it is released, or for `limit`.
  struct Pause {
    std::shared_ptr<Pause> self;  // The function keeps it alive, since nothing waits for its end.
    Seconds limit{};
    std::atomic<PauseStage> stage{PauseStage::queued};
    Clock::time_point end{};

    [[gnu::cold]] static void run(void* argument) {
      Pause& pause = *static_cast<Pause*>(argument);
      const std::shared_ptr<Pause> alive = std::move(pause.self);
      if (pause.stage.exchange(PauseStage::running) == PauseStage::queued)
        Deadline(pause.limit).poll([&] { return pause.stage == PauseStage::released; });
      pause.end = Clock::now();
      pause.stage = PauseStage::ended;
    }
  };

  /// One early return proves that it does not wait. The opposite takes three tries with pauses of
  /// different lengths, because an allocation can also be slow, above all while other threads
  /// create their contexts.
  [[gnu::cold]] static bool run(Backend& backend, FunctionRef<void()> allocate) {
    int waited = 0;
    for (unsigned tries = 0; tries < 6 && waited < 3; ++tries) {
      const Outcome outcome = try_once(backend, Seconds(0.04) * (1U << tries % 3), allocate);
      if (outcome == Outcome::returned_early || outcome == Outcome::never_paused) return false;
      waited += static_cast<int>(outcome == Outcome::waited);
    }
    if (waited < 3) return false;
    // This throws if there is no pool to turn to.
    const TemporaryStream stream(backend);
    backend.deallocate_async(backend.allocate_async(1, stream.handle()), stream.handle());
    warn("cudaMalloc waits for running work here, so device memory comes from CUDA's pool");
    return true;
  }

  /// The allocation has waited only if it lasted most of the pause, and returned right after that.
  [[gnu::cold]] static Outcome try_once(Backend& backend, Seconds limit,
                                        FunctionRef<void()> allocate) {
    const std::shared_ptr<Pause> shared = new_shared<Pause>();
    Pause& pause = *shared;
    pause.limit = limit;
    pause.self = shared;
    const TemporaryStream stream(backend);
    backend.launch_host_function(stream.handle(), Pause::run, &pause);
    // CUDA may run host functions one at a time, and so hold this one behind the user's.
    const bool has_started =
        Deadline(Seconds(0.25)).poll([&] { return pause.stage != PauseStage::queued; });
    const auto start = Clock::now();
    if (has_started) allocate();
    const PauseStage stage = pause.stage.exchange(PauseStage::released);
    if (!has_started) return Outcome::never_paused;
    if (stage == PauseStage::running) return Outcome::returned_early;
    const bool has_waited = pause.end - start > limit / 2 && Clock::now() - pause.end < limit / 4;
    return has_waited ? Outcome::waited : Outcome::unclear;
  }

  std::mutex mutex_;
  int first_device_ = -1;
  std::atomic<bool> is_decided_{false};
  std::atomic<bool> waits_{false};
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
