#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "nccl_cpp/detail/backend/backend.hpp"
#include "nccl_cpp/detail/base/algorithms.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Follows one rank's operations with an event each, so that another thread can tell which is
/// pending and since when. A stream would not tell: a busy one is never idle.
class Watchdog {
 public:
  struct Pending {
    Context call;
    // When it had been launched and the call before it was seen to be over.
    Clock::time_point since;
  };

  Watchdog(Backend& backend, int device) noexcept : backend_(backend), device_(device) {}

  /// How many of our waits watch this rank. They throw its failure, so the handler is not needed.
  std::atomic<int> waiters{0};

  /// Follows a call that has just been launched. A captured one does not run now.
  [[gnu::noinline]] void follow(cudaStream_t stream, Context call) {
    const DeviceGuard guard(backend_, device_);
    if (backend_.is_capturing(stream)) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    if (spare_.empty()) spare_.push_back(backend_.create_event(cudaEventDisableTiming));
    backend_.record_event(spare_.back(), stream);
    marks_.push_back({{call, Clock::now()}, spare_.back()});
    spare_.pop_back();
  }

  /// Forgets the calls that have ended, if `sound()` then says that they ended well.
  template <class Predicate>
  void advance(const Predicate& sound) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto running =
        find_if(marks_, [&](const Mark& mark) { return !backend_.event_has_passed(mark.event); });
    if (running == marks_.begin() || !sound()) return;
    if (running != marks_.end()) running->since = Clock::now();
    forget(running);
  }

  [[nodiscard]] std::optional<Pending> oldest() {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (marks_.empty()) return std::nullopt;
    return marks_.front();
  }

  void release() {
    const std::lock_guard<std::mutex> lock(mutex_);
    forget(marks_.end());
    for (cudaEvent_t event : spare_) ignore_errors([&] { backend_.destroy_event(event); });
    spare_.clear();
  }

 private:
  struct Mark : Pending {
    cudaEvent_t event;
  };

  void forget(std::vector<Mark>::iterator end) {
    for (auto mark = marks_.begin(); mark != end; ++mark) spare_.push_back(mark->event);
    marks_.erase(marks_.begin(), end);
  }

  Backend& backend_;
  int device_;
  std::mutex mutex_;
  std::vector<Mark> marks_;
  std::vector<cudaEvent_t> spare_;
};
}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
