#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>

#include "nccl_cpp/detail/base/deadline.hpp"
#include "nccl_cpp/detail/base/threads.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {
namespace host {

/// Finds out whether every thread of the process waits for another. A rank may hand its
/// communicator to any thread, so nothing less proves that a call will not come.
struct Quiescence {
  std::atomic<std::uint64_t> epoch{1};  // Grows with every event that could end a wait.
  std::atomic<int> workers{0};

  std::mutex mutex;
  std::uint64_t blocked_epoch = 0;
  /// How many threads have checked during that epoch, and had to wait on.
  int blocked_threads = 0;
  Seconds first_end{0};  // The earliest of their deadlines.
};

}  // namespace host

namespace process {
NCCL_CPP_DETAIL_SHARED inline host::Quiescence& quiescence() {
  static PerProcess<host::Quiescence> instance([] { instance.renew(); });
  return instance.get();
}
}  // namespace process

namespace host {

/// One step of a thread's wait.
class BlockedThread {
 public:
  explicit BlockedThread(const Waiting& waiting)
      : epoch_(waiting.waited.count() == 0 ? ++all_.epoch : all_.epoch.load()), end_(waiting.end) {
    static thread_local std::uint64_t last_epoch = 0;
    static thread_local unsigned steps = 0;
    steps = epoch_ == last_epoch ? steps + 1 : 0;
    last_epoch = epoch_;
    if (steps < 2) return;
    const std::lock_guard<std::mutex> lock(all_.mutex);
    if (all_.blocked_epoch < epoch_) {
      all_.blocked_epoch = epoch_;
      all_.blocked_threads = 0;
      all_.first_end = end_;
    }
    is_counted_ = all_.blocked_epoch == epoch_;
    if (!is_counted_) return;
    ++all_.blocked_threads;
    all_.first_end = std::min(all_.first_end, end_);
  }
  BlockedThread(const BlockedThread&) = delete;
  BlockedThread& operator=(const BlockedThread&) = delete;
  ~BlockedThread() {
    if (!is_counted_) return;
    const std::lock_guard<std::mutex> lock(all_.mutex);
    all_.blocked_threads -= static_cast<int>(all_.blocked_epoch == epoch_);
  }

  /// Whether, under `run_ranks`, only the streams' threads are awake, and this thread's deadline
  /// comes first. This thread may then go on to make the calls that the others wait for.
  [[nodiscard]] bool is_first_of_all() const {
    const int joining = process::joining_threads();
    if (!is_counted_ || joining == 0) return false;
    constexpr int monitor = 1;
    const std::lock_guard<std::mutex> lock(all_.mutex);
    const int known = all_.blocked_threads + all_.workers + joining + monitor;
    struct stat threads {};  // The folder has two links more than it has entries.
    return end_ <= all_.first_end && stat("/proc/self/task", &threads) == 0 &&
           threads.st_nlink == static_cast<nlink_t>(known) + 2 &&
           process::joining_threads() == joining && all_.epoch == epoch_;
  }

 private:
  Quiescence& all_ = process::quiescence();
  std::uint64_t epoch_;
  Seconds end_;
  bool is_counted_ = false;
};

}  // namespace host
}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
