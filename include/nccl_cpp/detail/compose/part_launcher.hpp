#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <memory>
#include <utility>

#include "nccl_cpp/detail/backend/backend.hpp"
#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/base/threads.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Launches the parts of a `Graph`. The caller's thread does so in turn, as a program would by
/// hand. But `cudaGraphLaunch` may block until a kernel has ended, which may be waiting for a later
/// part. So when the monitor finds the launch blocked, other threads take the parts that are left.
class PartLauncher : public std::enable_shared_from_this<PartLauncher> {
 public:
  struct Part {
    void* graph = nullptr;
    cudaStream_t stream = nullptr;
    int device = 0;
    std::exception_ptr error{};
  };

  PartLauncher(Backend& backend, std::size_t count)
      : backend_(backend), parts_(count), next_(count) {}

  /// The caller fills these in before each launch.
  Part& operator[](std::size_t index) noexcept { return parts_[index]; }

  /// Returns once every part is on its stream, or else throws the first part's error.
  void launch() {
    int selected = parts_.front().device;
    const DeviceGuard guard(backend_, selected);
    has_error_ = false;
    finished_ = 0;
    next_ = 0;
    if (threaded_launches_ > 0) {
      --threaded_launches_;
      start_threads(parts_.size() - 1);
    }
    while (launch_next([&](int device) {
      if (std::exchange(selected, device) != device) backend_.select_device(device);
    })) {
    }
    // The monitor times this too, and its abort ends a launch that is still blocked.
    if (!is_finished()) Deadline::never().poll([&] { return is_finished(); });
    std::exception_ptr first;
    for (std::size_t i = parts_.size(); has_error_ && i-- > 0;) {
      if (parts_[i].error) first = std::exchange(parts_[i].error, nullptr);
    }
    if (first) std::rethrow_exception(first);
  }

  /// Starts a thread for each part that a launch has yet to reach. Any thread may call it, at any
  /// time.
  void unblock() noexcept {
    const std::size_t next = next_;
    if (next >= parts_.size()) return;
    // What blocked once may do so each time, and the monitor takes long to notice. It may also
    // have been a thread that was merely slow, so the threads are not used for good.
    threaded_launches_ = 1000;
    start_threads(parts_.size() - next);
  }

 private:
  [[nodiscard]] bool is_finished() const noexcept { return finished_ == parts_.size(); }

  /// Takes a part and launches it, unless an earlier one has failed. False if none was left.
  template <class Select>
  bool launch_next(const Select& select_device) noexcept {
    std::size_t index = next_;
    do {
      if (index == parts_.size()) return false;
    } while (!next_.compare_exchange_weak(index, index + 1));
    Part& part = parts_[index];
    try {
      select_device(part.device);
      if (!has_error_) backend_.launch_graph(part.graph, part.stream);
    } catch (...) {
      part.error = std::current_exception();
      has_error_ = true;
    }
    ++finished_;
    return true;
  }

  /// If the system refuses a thread, the monitor's next `unblock` tries again.
  void start_threads(std::size_t count) noexcept {
    ignore_errors([&] {
      for (; count != 0; --count) {
        start_detached_thread([self = shared_from_this()] {
          self->launch_next([&](int device) { self->backend_.init_helper_thread(device); });
        });
      }
    });
  }

  Backend& backend_;
  Vector<Part> parts_;
  std::atomic<std::size_t> next_;  // The number of parts, except during a launch.
  std::atomic<std::size_t> finished_{0};
  std::atomic<bool> has_error_{false};
  std::atomic<int> threaded_launches_{0};
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
