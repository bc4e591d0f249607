#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/function.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::host {

/// Counts the unfinished tasks of all streams of one device, so that a free or a wait for the
/// device costs the same for any number of streams. Each of those ends an epoch, and has to outlast
/// the tasks of that epoch and the earlier ones.
class DeviceWork {
 public:
  /// Returns the epoch, for `end_task`.
  std::uint64_t begin_task() {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!is_last_open_ || epochs_.empty()) epochs_.emplace_back();
    is_last_open_ = true;
    ++epochs_.back().tasks;
    return finished_ + epochs_.size() - 1;
  }

  void end_task(std::uint64_t epoch) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (--epochs_[epoch - finished_].tasks != 0 || epoch != finished_) return;
    for (; !epochs_.empty() && epochs_.front().tasks == 0; ++finished_) epochs_.pop_front();
    has_finished_.notify_all();
  }

  /// Keeps `memory` until the tasks that have been given so far are done.
  void keep(std::shared_ptr<void> memory) {
    const std::lock_guard<std::mutex> lock(mutex_);
    is_last_open_ = false;
    if (!epochs_.empty()) epochs_.back().memory.push_back(std::move(memory));
  }

  /// Waits for the tasks that have been given so far.
  void await() {
    std::unique_lock<std::mutex> lock(mutex_);
    is_last_open_ = false;
    const std::uint64_t end = finished_ + epochs_.size();
    has_finished_.wait(lock, [&] { return finished_ >= end; });
  }

  /// As `await`, but gives up and returns false once `must_stop()`. Until the tasks that it has
  /// given up on are done, later calls return true at once.
  bool await_or_give_up(FunctionRef<bool()> must_stop) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (finished_ < given_up_) return true;
    is_last_open_ = false;
    const std::uint64_t end = finished_ + epochs_.size();
    for (bool is_last_try = false; !has_finished_.wait_for(lock, std::chrono::milliseconds(2),
                                                           [&] { return finished_ >= end; });) {
      if (is_last_try) {
        given_up_ = end;
        return false;
      }
      lock.unlock();
      is_last_try = must_stop();
      lock.lock();
    }
    return true;
  }

  [[nodiscard]] bool is_busy() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return !epochs_.empty();
  }

 private:
  struct Epoch {
    std::size_t tasks = 0;
    std::vector<std::shared_ptr<void>> memory;
  };

  std::mutex mutex_;
  std::condition_variable has_finished_;
  std::deque<Epoch> epochs_;    // From the oldest that has a task left.
  std::uint64_t finished_ = 0;  // How many came before those.
  std::uint64_t given_up_ = 0;  // A wait has given up on the epochs before this.
  bool is_last_open_ = false;
};

}  // namespace detail::host
NCCL_CPP_DETAIL_END_NAMESPACE
