#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "nccl_cpp/backend/backend.hpp"
#include "nccl_cpp/gpu/stream_ref.hpp"

namespace nccl_cpp::detail {

/// The first cause of failure, shared by the ranks that were created together. An aborted kernel
/// lets its neighbours finish with wrong data, so they must learn of the abort before it happens.
class Fate {
 public:
  [[nodiscard]] bool failed() const noexcept { return failed_.load(std::memory_order_acquire); }

  void fail(const Fault& cause, int rank) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (failed()) return;
    cause_ = cause;
    origin_ = rank;
    failed_.store(true, std::memory_order_release);
  }

  /// These two are valid once `failed()`.
  [[nodiscard]] const Fault& cause() const noexcept { return cause_; }
  [[nodiscard]] int origin() const noexcept { return origin_; }

 private:
  std::atomic<bool> failed_{false};
  std::mutex mutex_;
  Fault cause_;
  int origin_ = -1;
};

/// Taken by whoever is inside the backend with a communicator. It is contended only by an abort
/// or a free, and costs a call one atomic exchange.
class Gate {
 public:
  bool try_lock() noexcept { return !taken_.exchange(true, std::memory_order_acquire); }
  void lock() noexcept {
    if (!try_lock()) wait();
  }
  void unlock() noexcept { taken_.store(false, std::memory_order_release); }

 private:
  [[gnu::cold, gnu::noinline]] void wait() noexcept {
    while (!try_lock()) std::this_thread::sleep_for(std::chrono::microseconds(20));
  }

  std::atomic<bool> taken_{false};
};

/// The work of one rank on one stream. Launches are numbered per rank, from 1.
struct Lane {
  // Written under both the rank's gate and the registry's mutex; read under either.
  const void* key = nullptr;
  StreamState stream;
  // Written under the gate.
  std::atomic<std::uint64_t> launched{0};
  std::atomic<const char*> name{""};
  std::atomic<const char*> file{""};
  std::atomic<int> line{0};
  // Under the registry's mutex.
  std::uint64_t finished = 0;  // The stream has passed this launch, well or badly.
  std::uint64_t reported = 0;  // It went well, or the user has been told that it did not.
  std::uint64_t orphaned = 0;  // The stream was destroyed after it; the handle may be reused.

  [[nodiscard]] bool running() const noexcept { return finished < launched; }
  [[nodiscard]] bool unreported() const noexcept { return reported < launched; }
  /// The user may have destroyed any other stream since, so it cannot be asked.
  [[nodiscard]] bool can_query() const noexcept { return stream.backend != nullptr; }
  [[nodiscard]] std::string last_call() const {
    return concat(name.load(), " (", CallSite{file, line}, ")");
  }
};

/// One rank of a communicator, as everything below `Communicator` sees it.
struct Rank : Membership {
  Rank(Backend& its_backend, ncclComm_t comm, Membership membership, Seconds its_timeout,
       std::shared_ptr<Fate> its_fate)
      : Membership(membership),
        backend(its_backend),
        timeout(its_timeout),
        fate(std::move(its_fate)),
        handle(comm) {}

  Backend& backend;
  const Seconds timeout;
  const std::shared_ptr<Fate> fate;
  bool borrowed = false;
  bool departed = false;  // Its handle lives on outside the library. Under the registry's mutex.
  bool shares_device = false;  // With another rank of the same communicator.

  std::atomic<ncclComm_t> handle;     // Null once closed or aborted.
  std::atomic<int> queued{0};         // Open groups that hold calls of this rank.
  std::atomic<bool> given_up{false};  // Its owner knows that it failed, so closing is silent.
  Gate gate;
  std::vector<std::unique_ptr<Lane>> lanes;  // Guarded as `Lane::key` is; never shrinks.
  Lane* recent_lane = nullptr;               // Under the gate.
  std::uint64_t launches = 0;                // Under the gate.
  void* barrier_byte = nullptr;              // Allocated by the first barrier.

  [[nodiscard]] Context context(const char* name, CallSite site) const noexcept {
    return {name, site, rank, size};
  }
  [[nodiscard]] bool is_on(const Backend& other, int on_device) const noexcept {
    return &backend == &other && device == on_device;
  }

  /// If not, a failure leaves its kernels running and its handle alive.
  [[nodiscard]] bool can_abort() const noexcept {
    return !borrowed && backend.library().has(Feature::abort);
  }

  /// Needs the registry's mutex.
  [[nodiscard]] bool may_be_running() const noexcept {
    return std::any_of(lanes.begin(), lanes.end(),
                       [](const auto& lane) { return lane->running(); });
  }

  void fail(const Fault& cause) const { fate->fail(cause, rank); }

  [[noreturn, gnu::cold, gnu::noinline]] void raise_failure(Context context) {
    given_up = true;
    Fault fault = fate->cause();
    if (fate->origin() != rank && fault.kind != Fault::Kind::mismatch) {
      fault.text = concat("rank ", fate->origin(), " failed: ", fault.text);
    }
    context.raise(fault);
  }

  /// The handle of a communicator that is neither failed nor closed.
  [[nodiscard]] ncclComm_t live_handle(const Context& context) {
    ncclComm_t comm = handle.load(std::memory_order_acquire);
    if (fate->failed()) raise_failure(context.copy());
    if (comm == nullptr) context.refuse("the communicator is closed");
    return comm;
  }
};

using RankPtr = std::shared_ptr<Rank>;

}  // namespace nccl_cpp::detail
