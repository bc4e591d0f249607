#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/host/handles.hpp"
#include "nccl_cpp/detail/host/instance.hpp"
#include "nccl_cpp/detail/host/worker.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

namespace process {
NCCL_CPP_DETAIL_SHARED inline thread_local int host_device = 0;
}

namespace host {

/// The half of the simulator that stands in for the CUDA runtime.
class HostDevices : public HostInterface {
 public:
  using HostInterface::HostInterface;

  int device_count() override { return 4; }
  bool has_device(int /*device*/) override { return true; }
  int current_device() override { return process::host_device; }
  void select_device(int device) override { process::host_device = device; }

  void init_helper_thread(int device) override { select_device(device); }

  void await_device() override {
    std::vector<std::shared_ptr<Mark>> marks;
    streams_.for_each([&](Worker& stream) {
      if (stream.device() == current_device() && !stream.is_idle()) marks.push_back(stream.mark());
    });
    for (const auto& mark : marks) mark->await();
  }

  // These are the alignments that cudaMalloc and a window have.
  void* allocate(std::size_t bytes) override { return allocate_aligned(bytes, 256); }
  void* allocate_registrable(std::size_t bytes) override { return allocate_aligned(bytes, 4096); }
  void* allocate_aligned(std::size_t bytes, std::size_t alignment) {
    void* memory = nullptr;
    if (posix_memalign(&memory, alignment, bytes) != 0) {
      throw Fault{Fault::Kind::error, concat("out of memory for ", bytes, " bytes"), ncclSuccess,
                  cudaErrorMemoryAllocation};
    }
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      const auto begin = reinterpret_cast<std::uintptr_t>(memory);
      blocks_[begin] = {true, current_device(), begin + bytes};
    }
    // Fresh pages are zero, which would hide a read of memory that nothing wrote.
    return std::memset(memory, 0xCD, bytes);
  }
  void deallocate(void* memory) override {
    (std::lock_guard<std::mutex>(mutex_), blocks_.erase(reinterpret_cast<std::uintptr_t>(memory)));
    const std::shared_ptr<void> until_passed(memory, [](void* block) { std::free(block); });
    streams_.for_each([&](Worker& stream) {
      if (stream.device() == current_device() && !stream.is_idle()) stream.push([until_passed] {});
    });
  }
  void deallocate_registrable(void* memory) override { deallocate(memory); }

  /// Any memory will do as device memory, but only that of a `Buffer` has a device and an end.
  Memory locate(const void* address) override {
    const auto at = reinterpret_cast<std::uintptr_t>(address);
    const std::lock_guard<std::mutex> lock(mutex_);
    auto block = blocks_.upper_bound(at);
    return block != blocks_.begin() && at < (--block)->second.end ? block->second : Memory{};
  }
  void copy(void* to, const void* from, std::size_t bytes, cudaStream_t /*stream*/) override {
    std::memcpy(to, from, bytes);
  }
  void clear(void* memory, std::size_t bytes, cudaStream_t stream) override {
    enqueue(stream, [=] { std::memset(memory, 0, bytes); });
  }

  cudaStream_t create_stream(int /*priority*/, unsigned /*flags*/) override {
    return streams_.add(new_shared<Worker>(current_device()));
  }
  void destroy_stream(cudaStream_t stream) override {
    // It stays listed until it has drained, so that memory under its work is not freed.
    const std::shared_ptr<Worker> worker = streams_.find(stream);
    if (worker->is_idle()) {
      streams_.remove(stream);
    } else {
      worker->push([this, stream] { streams_.remove(stream); });
    }
  }
  int device_of(cudaStream_t stream) override { return streams_.find(stream)->device(); }
  bool stream_is_idle(cudaStream_t stream) noexcept override {
    bool idle = true;
    ignore_errors([&] { idle = streams_.find(stream)->is_idle(); });
    return idle;
  }
  bool await_stream(cudaStream_t stream, const Waiting& waiting) override {
    return sleep(waiting, [&] { return worker(stream, current_device())->await(); });
  }

  cudaEvent_t create_event(unsigned flags) override {
    return events_.add(new_shared<HostEvent>(HostEvent{flags, nullptr}));
  }
  void destroy_event(cudaEvent_t event) override { events_.remove(event); }
  void record_event(cudaEvent_t event, cudaStream_t stream) override {
    events_.find(event)->mark = worker(stream, current_device())->mark();
  }
  void order_after(cudaStream_t stream, cudaEvent_t event) override {
    if (const auto mark = events_.find(event)->mark)
      worker(stream, current_device())->order_after(mark);
  }
  bool event_has_passed(cudaEvent_t event) override {
    const auto mark = events_.find(event)->mark;
    return !mark || mark->time();
  }
  bool await_event(cudaEvent_t event, const Waiting& waiting) override {
    const auto mark = events_.find(event)->mark;
    if (mark && !sleep(waiting, [&] { return mark->time(wait_step).has_value(); })) return false;
    if (mark) mark->rethrow();
    return true;
  }
  Seconds time_between(cudaEvent_t start, cudaEvent_t end) override {
    return time_of(end) - time_of(start);
  }

  void await_peers(const Waiting& waiting) override {
    sleep(waiting, [&] { return back_off(waiting.waited * 10), false; });
  }

 protected:
  void push(cudaStream_t stream, std::function<void()> task) override {
    worker(stream, current_device())->push(std::move(task));
  }

  /// Looks for a deadlock that no thread can end.
  void look_for_deadlock() {
    deadlock_detector_.scan([&] { return wait_reasons(); });
  }

  std::shared_ptr<Worker> worker(cudaStream_t stream, int device) {
    if (stream != cudaStreamLegacy && stream != cudaStreamPerThread) return streams_.find(stream);
    const auto thread = stream == cudaStreamLegacy ? std::thread::id() : std::this_thread::get_id();
    const std::lock_guard<std::mutex> lock(mutex_);
    std::shared_ptr<Worker>& found = default_streams_[{device, thread}];
    if (!found) streams_.add(found = new_shared<Worker>(device));
    return found;
  }

 private:
  struct HostEvent {
    unsigned flags;
    std::shared_ptr<Mark> mark;
  };

  WaitReasons wait_reasons() {
    WaitReasons all;
    streams_.for_each([&](const Worker& stream) { stream.add_to(all); });
    return all;
  }

  /// Takes one `step` of a wait, and throws instead if nothing in the process can move. A wait that
  /// polls leaves the other kinds of deadlock to the poll, whose report says more.
  template <class Step>
  bool sleep(const Waiting& waiting, const Step& step) {
    const BlockedThread blocked(waiting);
    if (waiting.waited < DeadlockDetector::confirmation_delay || !blocked.is_first_of_all())
      return step();
    const WaitReasons all = wait_reasons();
    const std::string report = describe_quiescence(all);
    if (report.empty() || (waiting.polls && !Deadlock(all).tasks.empty()) ||
        !blocked.is_first_of_all())
      return step();
    ++process::quiescence().epoch;
    throw Fault{Fault::Kind::timeout, report};
  }

  Clock::time_point time_of(cudaEvent_t handle) {
    const auto event = events_.find(handle);
    if (!event->mark || (event->flags & cudaEventDisableTiming) != 0) {
      throw Fault{Fault::Kind::error, "an event was never recorded, or has timing disabled",
                  ncclSuccess, cudaErrorInvalidResourceHandle};
    }
    if (const auto time = event->mark->time()) return *time;
    throw Fault{Fault::Kind::error, "an event has not passed yet", ncclSuccess, cudaErrorNotReady};
  }

  Handles<cudaStream_t, Worker> streams_{"stream"};
  Handles<cudaEvent_t, HostEvent> events_{"event"};
  std::mutex mutex_;
  std::map<std::pair<int, std::thread::id>, std::shared_ptr<Worker>> default_streams_;
  std::map<std::uintptr_t, Memory> blocks_;
  DeadlockDetector deadlock_detector_;
};

}  // namespace host
}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
