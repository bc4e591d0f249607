#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/host/allocations.hpp"
#include "nccl_cpp/detail/host/free_rule.hpp"
#include "nccl_cpp/detail/host/handles.hpp"
#include "nccl_cpp/detail/host/host_event.hpp"
#include "nccl_cpp/detail/host/instance.hpp"
#include "nccl_cpp/detail/host/worker.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

namespace process {
NCCL_CPP_DETAIL_SHARED inline thread_local int host_device = 0;
}

namespace host {

/// The part of the simulator that stands in for the CUDA runtime.
class HostDevices : public HostInterface {
 public:
  using HostInterface::HostInterface;

  int device_count() override { return 4; }
  bool has_device(int /*device*/) override { return true; }
  std::string gpu_id(int device) override { return concat("simulated:", device); }
  int current_device() override { return process::host_device; }
  void select_device(int device) override { process::host_device = device; }

  void init_helper_thread(int device) override { select_device(device); }

  void await_device() override { device_state(current_device()).work->await(); }

  HostStats stats() override {
    HostStats all{{}, free_rule_.blocked()};
    const std::lock_guard<std::mutex> lock(mutex_);
    for (const auto& device : devices_) all.contexts.push_back(device.first);
    return all;
  }

  void* allocate(std::size_t bytes) override {
    return allocations.add(bytes, use_current_device(), MemoryKind::device).memory.get();
  }
  void* allocate_registrable(std::size_t bytes) override {
    return allocations.add(bytes, use_current_device(), MemoryKind::registrable).memory.get();
  }
  void* allocate_pinned(std::size_t bytes) override {
    use_current_device();
    return allocations.add(bytes, -1, MemoryKind::pinned).memory.get();
  }

  void simulate_free_wait(const void* memory, FunctionRef<bool()> must_stop) override {
    if (const std::optional<Allocation> found = allocations.find(memory))
      free_rule_.await(work_before_free(*found), must_stop);
  }
  /// This keeps the memory until the work that CUDA would wait for is done.
  void deallocate(void* memory) override {
    const Allocation freed = allocations.remove(memory);
    for (const auto& device : work_before_free(freed)) device.second->keep(freed.memory);
  }
  void deallocate_registrable(void* memory) override { deallocate(memory); }
  void deallocate_pinned(void* memory) override { deallocate(memory); }

  /// What is written before the stream gets here is lost.
  void* allocate_async(std::size_t bytes, cudaStream_t stream) override {
    const std::shared_ptr<Worker> queue = worker(stream, current_device());
    const bool must_wait = is_capturing(stream) || !queue->is_idle();
    const Allocation made = allocations.add(bytes, queue->device(), MemoryKind::pool);
    if (must_wait)
      push(stream, [made] { std::memset(made.memory.get(), unwritten_byte, made.bytes); });
    return made.memory.get();
  }
  void deallocate_async(void* memory, cudaStream_t stream) override {
    push(stream, [this, freed = allocations.remove(memory)] {
      allocations.poison(freed);
      device_state(freed.device).work->keep(freed.memory);
    });
  }
  void share_pool(int device, int peer) override { device_state(device).pool.grant(peer); }

  /// Any memory will do as device memory, but only that of a `Buffer` has a device and an end.
  Memory locate(const void* address) override {
    const std::optional<Allocation> found = allocations.find(address);
    if (!found) return {};
    const auto begin = reinterpret_cast<std::uintptr_t>(found->memory.get());
    return {true, found->device, begin + found->bytes, found->kind == MemoryKind::registrable};
  }
  void copy(void* to, const void* from, std::size_t bytes, cudaStream_t /*stream*/) override {
    std::memcpy(to, from, bytes);
  }
  void copy_async(void* to, const void* from, std::size_t bytes, cudaStream_t stream) override {
    enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  }
  void copy_rows_async(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                       std::size_t width, std::size_t rows, cudaStream_t stream) override {
    enqueue(stream, [=] {
      for (std::size_t row = 0; row < rows; ++row) {
        std::memcpy(static_cast<char*>(to) + row * to_pitch,
                    static_cast<const char*>(from) + row * from_pitch, width);
      }
    });
  }
  void fill(void* memory, int value, std::size_t bytes, cudaStream_t stream) override {
    enqueue(stream, [=] { std::memset(memory, value, bytes); });
  }

  cudaStream_t create_stream(int /*priority*/, unsigned /*flags*/) override {
    const int device = current_device();
    return streams_.add(new_shared<Worker>(device, device_state(device).work));
  }
  void destroy_stream(cudaStream_t stream) override {
    // It stays listed until it has drained, so that a deadlock of its work is found.
    const std::shared_ptr<Worker> worker = streams_.find(stream);
    if (worker->is_idle()) {
      streams_.remove(stream);
    } else {
      worker->push([this, stream] { streams_.remove(stream); });
    }
  }
  int device_of(cudaStream_t stream) override { return streams_.find(stream)->device(); }
  void launch_host_function(cudaStream_t stream, void (*function)(void*), void* argument) override {
    push(stream, [=] { function(argument); });
  }
  bool stream_is_idle(cudaStream_t stream) noexcept override {
    bool idle = true;
    ignore_errors([&] { idle = streams_.find(stream)->is_idle(); });
    return idle;
  }
  bool await_stream(cudaStream_t stream, const Waiting& waiting) override {
    return sleep(waiting, [&] { return worker(stream, current_device())->await(); });
  }

  cudaEvent_t create_event(unsigned flags) override {
    return events_.add(new_shared<HostEvent>(use_current_device(), flags));
  }
  void destroy_event(cudaEvent_t event) override { events_.remove(event); }
  void record_event(cudaEvent_t event, cudaStream_t stream) override {
    check_event_device(event, stream);
    events_.find(event)->record(worker(stream, current_device())->mark());
  }
  void order_after(cudaStream_t stream, cudaEvent_t event) override {
    if (const auto mark = events_.find(event)->mark())
      worker(stream, current_device())->order_after(mark);
  }
  bool event_has_passed(cudaEvent_t event) override {
    const auto mark = events_.find(event)->mark();
    return !mark || mark->time();
  }
  bool await_event(cudaEvent_t event, const Waiting& waiting) override {
    const auto mark = events_.find(event)->mark();
    if (mark && !sleep(waiting, [&] { return mark->time(wait_step).has_value(); })) return false;
    if (mark) mark->rethrow();
    return true;
  }
  Seconds time_between(cudaEvent_t start, cudaEvent_t end) override {
    const std::shared_ptr<HostEvent> first = events_.find(start);
    const std::shared_ptr<HostEvent> last = events_.find(end);
    if (first->device() != last->device()) {
      throw HostEvent::misuse(concat("the events are on devices ", first->device(), " and ",
                                     last->device(), ", but two timed events must share one"));
    }
    return last->time() - first->time();
  }

  void await_peers(const Waiting& waiting) override {
    sleep(waiting, [&] {
      back_off(waiting.waited * 10);
      return false;
    });
  }

 protected:
  void push(cudaStream_t stream, std::function<void()> task) override {
    worker(stream, current_device())->push(std::move(task));
  }

  /// The devices that share a communicator with `device`. NCCL gives them access to its memory.
  virtual std::set<int> peers_of(int device) = 0;

  /// Gives the device a context, as any use does in CUDA.
  void use_device(int device) { device_state(device); }

  /// Looks for a deadlock that no thread can end.
  void look_for_deadlock() {
    deadlock_detector_.scan([&] { return wait_reasons(); });
  }

  std::shared_ptr<Worker> worker(cudaStream_t stream, int device) {
    if (stream != cudaStreamLegacy && stream != cudaStreamPerThread) return streams_.find(stream);
    const auto thread = stream == cudaStreamLegacy ? std::thread::id() : std::this_thread::get_id();
    DeviceState& state = device_state(device);
    const std::lock_guard<std::mutex> lock(mutex_);
    std::shared_ptr<Worker>& found = state.default_streams[thread];
    if (!found) streams_.add(found = new_shared<Worker>(device, state.work));
    return found;
  }

  void check_event_device(cudaEvent_t event, cudaStream_t stream) {
    const int own = events_.find(event)->device();
    const int device = worker(stream, current_device())->device();
    if (device == own) return;
    throw HostEvent::misuse(concat("the stream is on device ", device,
                                   ", but the event is on device ", own,
                                   ", and only a stream of that device can record it"));
  }

  const PoolPeers& pool_of(int device) { return device_state(device).pool; }

  Allocations allocations;

 private:
  /// Stands for a context, so only a device that has been used has one.
  struct DeviceState {
    explicit DeviceState(int device) : pool(device) {}

    std::shared_ptr<DeviceWork> work = new_shared<DeviceWork>();
    PoolPeers pool;
    std::map<std::thread::id, std::shared_ptr<Worker>> default_streams;  // Under `mutex_`.
  };

  DeviceState& device_state(int device) {
    const std::lock_guard<std::mutex> lock(mutex_);
    return devices_.try_emplace(device, device).first->second;
  }

  int use_current_device() {
    use_device(current_device());
    return current_device();
  }

  BusyDevices busy_devices() {
    BusyDevices busy;
    const std::lock_guard<std::mutex> lock(mutex_);
    for (const auto& [device, state] : devices_) {
      if (state.work->is_busy()) busy.emplace(device, state.work);
    }
    return busy;
  }

  /// The work that a free waits for. That of pinned memory waits for all devices, and that of
  /// memory from `cudaMalloc` for its device and the peers. Any other waits only for its device.
  BusyDevices work_before_free(const Allocation& allocation) {
    BusyDevices busy = busy_devices();
    if (allocation.device < 0 || busy.empty()) return busy;
    std::set<int> affected;
    if (allocation.kind == MemoryKind::device) affected = peers_of(allocation.device);
    affected.insert(allocation.device);
    for (auto one = busy.begin(); one != busy.end();)
      one = affected.count(one->first) != 0 ? std::next(one) : busy.erase(one);
    return busy;
  }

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
    const auto start = Clock::now();
    if (waiting.waited < DeadlockDetector::confirmation_delay || start < next_scan_.load() ||
        !blocked.is_first_of_all())
      return step();
    const WaitReasons all = wait_reasons();
    const std::string report = describe_quiescence(all);
    // A function may run for long beside many streams. Scans then take a tenth of the time at most.
    if (report.empty()) next_scan_ = start + 10 * (Clock::now() - start);
    if (report.empty() || (waiting.polls && !Deadlock(all).tasks.empty()) ||
        !blocked.is_first_of_all())
      return step();
    ++process::quiescence().epoch;
    throw Fault{Fault::Kind::timeout, report};
  }

  Handles<cudaStream_t, Worker> streams_{"stream"};
  Handles<cudaEvent_t, HostEvent> events_{"event"};
  std::mutex mutex_;
  std::map<int, DeviceState> devices_;
  std::atomic<Clock::time_point> next_scan_{Clock::time_point()};
  DeadlockDetector deadlock_detector_;
  FreeRule free_rule_;
};

}  // namespace host
}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
