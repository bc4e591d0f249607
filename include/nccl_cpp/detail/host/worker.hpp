#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/threads.hpp"
#include "nccl_cpp/detail/host/deadlock.hpp"
#include "nccl_cpp/detail/host/device_work.hpp"
#include "nccl_cpp/detail/host/quiescence.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::process {
/// Whether this is the thread of one of Host's streams.
NCCL_CPP_DETAIL_SHARED inline thread_local bool is_host_worker = false;
}  // namespace detail::process

namespace detail::host {

/// How long one step of a wait blocks before its caller looks for errors again.
inline constexpr std::chrono::milliseconds wait_step{10};

/// A point in a stream.
class Mark {
 public:
  void pass() {
    const std::lock_guard<std::mutex> lock(mutex_);
    time_ = Clock::now();
    passed_.notify_all();
  }
  void await() {
    std::unique_lock<std::mutex> lock(mutex_);
    passed_.wait(lock, [&] { return time_.has_value(); });
  }
  /// Rethrows what a function of its stream threw, if no wait has done so yet.
  std::function<void()> rethrow;
  const void* stream = nullptr;

  /// When the stream passed it, if it does within `limit`.
  std::optional<Clock::time_point> time(std::chrono::milliseconds limit = {}) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (limit.count() > 0) passed_.wait_for(lock, limit, [&] { return time_.has_value(); });
    return time_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable passed_;
  std::optional<Clock::time_point> time_;
};

/// A stream: a thread that runs tasks in order. Like a CUDA stream, it finishes them even after
/// it has been destroyed. Tasks and their exceptions are users' code, which may call the library,
/// so none is run or destroyed under a lock.
class Worker {
 public:
  explicit Worker(int device, std::shared_ptr<DeviceWork> work = new_shared<DeviceWork>())
      : device_(device) {
    state_->device_work = std::move(work);
    start_detached_thread([state = state_] {
      process::is_host_worker = true;
      Quiescence& all = process::quiescence();
      ++all.epoch;
      ++all.workers;
      state->run();
      --all.workers;
      ++all.epoch;
    });
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    const std::lock_guard<std::mutex> lock(state_->mutex);
    state_->closed = true;
    state_->has_work.notify_one();
  }

  [[nodiscard]] int device() const noexcept { return device_; }

  /// Identifies this stream in a `WaitReason`.
  [[nodiscard]] const void* key() const noexcept { return state_.get(); }

  /// Any thread may call `probe`, at any time, to learn what the task waits for.
  void push(std::function<void()> task, std::function<WaitReason()> probe = nullptr) {
    const std::lock_guard<std::mutex> lock(state_->mutex);
    ++process::quiescence().epoch;
    Task& added = state_->tasks.emplace_back();
    try {
      added.epoch = state_->device_work->begin_task();
    } catch (...) {
      state_->tasks.pop_back();
      throw;
    }
    added.run.swap(task);
    added.probe.swap(probe);
    state_->busy = true;
    state_->has_work.notify_one();
  }

  std::shared_ptr<Mark> mark() {
    auto mark = new_shared<Mark>();
    mark->stream = key();
    mark->rethrow = [state = state_] { state->rethrow(); };
    push([mark] { mark->pass(); });
    return mark;
  }

  void order_after(const std::shared_ptr<Mark>& mark) {
    push([mark] { mark->await(); },
         [mark, device = device_] {
           WaitReason wait_reason;
           wait_reason.waiters = {
               concat("stream of device ", device, ": waits for an event of another")};
           if (!mark->time()) wait_reason.needs = {{mark->stream}};
           return wait_reason;
         });
  }

  /// Adds what its task waits for, if it has one.
  void add_to(WaitReasons& all) const {
    std::unique_lock<std::mutex> lock(state_->mutex);
    if (!state_->busy) return;
    const std::function<WaitReason()> probe = state_->probe;
    const std::uint64_t task = state_->started;
    lock.unlock();
    WaitReason reason = probe ? probe() : WaitReason{};
    reason.task = task;
    all[key()] = std::move(reason);
  }

  [[nodiscard]] bool is_idle() const {
    const std::lock_guard<std::mutex> lock(state_->mutex);
    return !state_->busy;
  }

  /// One step of a wait. Rethrows, once, the first exception of a task.
  bool await() {
    std::unique_lock<std::mutex> lock(state_->mutex);
    const bool idle = state_->idle.wait_for(lock, wait_step, [&] { return !state_->busy; });
    lock.unlock();
    if (idle) state_->rethrow();
    return idle;
  }

 private:
  struct Task {
    std::function<void()> run;
    std::function<WaitReason()> probe;
    std::uint64_t epoch = 0;  // From `DeviceWork`.
  };
  struct State {
    std::shared_ptr<DeviceWork> device_work;
    std::mutex mutex;
    std::condition_variable has_work;
    std::condition_variable idle;
    std::deque<Task> tasks;
    std::function<WaitReason()> probe;  // The probe of the task that is running.
    std::uint64_t started = 0;
    std::exception_ptr error;
    bool busy = false;
    bool closed = false;

    void rethrow() {
      std::exception_ptr claimed;
      {
        const std::lock_guard<std::mutex> lock(mutex);
        std::swap(claimed, error);
      }
      if (claimed) std::rethrow_exception(claimed);
    }

    void warn_if_unclaimed() try { rethrow(); } catch (const std::exception& lost) {
      std::fprintf(stderr, "nccl_cpp: a stream's function threw, and nothing waited for it: %s\n",
                   lost.what());
    } catch (...) {
      std::fputs("nccl_cpp: a stream's function threw, and nothing waited for it\n", stderr);
    }

    void run() {
      std::unique_lock<std::mutex> lock(mutex);
      for (;;) {
        has_work.wait(lock, [&] { return closed || !tasks.empty(); });
        if (tasks.empty()) break;
        Task task = std::move(tasks.front());
        tasks.pop_front();
        probe.swap(task.probe);
        ++started;
        lock.unlock();
        run_and_destroy(task.run);
        lock.lock();
        probe = nullptr;
        ++process::quiescence().epoch;
        device_work->end_task(task.epoch);
        busy = !tasks.empty();
        if (!busy) idle.notify_all();
      }
      lock.unlock();
      warn_if_unclaimed();
    }

    void run_and_destroy(std::function<void()>& task) {
      std::exception_ptr thrown;
      try {
        task();
      } catch (...) {
        thrown = std::current_exception();
      }
      task = nullptr;
      if (!thrown) return;
      const std::lock_guard<std::mutex> lock(mutex);
      if (!error) std::swap(error, thrown);
    }
  };

  std::shared_ptr<State> state_ = new_shared<State>();
  int device_;
};

}  // namespace detail::host
NCCL_CPP_DETAIL_END_NAMESPACE
