#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/checks.hpp"
#include "nccl_cpp/detail/base/process_state.hpp"
#include "nccl_cpp/detail/host/host_devices.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::host {

/// Stands in for CUDA's stream capture. Each captured stream gets an inner stream that only the
/// graph uses. What is enqueued on the captured stream is recorded, and enqueued on the inner one
/// at every launch.
class HostGraphs : public HostDevices {
 public:
  using HostDevices::HostDevices;

  void begin_capture(cudaStream_t stream) override {
    if (is_capturing(stream)) throw mistake(refusals::captured_twice);
    const std::lock_guard<std::mutex> lock(mutex_);
    join(stream, new_shared<Recording>());
  }
  std::uint64_t capture_of(cudaStream_t stream) noexcept override {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = branches_.find(key(stream));
    return found == branches_.end()
               ? 0
               : reinterpret_cast<std::uintptr_t>(found->second.recording.get());
  }
  bool is_capturing(cudaStream_t stream) noexcept override { return capture_of(stream) != 0; }
  bool stream_is_idle(cudaStream_t stream) noexcept override {
    return !is_capturing(stream) && HostDevices::stream_is_idle(stream);
  }

  void* end_capture(cudaStream_t stream, bool is_wanted) override {
    std::unique_lock<std::mutex> lock(mutex_);
    const Branch origin = branches_.at(key(stream));
    erase_all(branches_, origin.recording);
    erase_all(marks_, origin.recording);
    lock.unlock();
    void* graph = graphs_.add(origin.recording);
    const bool is_joined = origin.follows.size() == origin.recording->pieces;
    if (is_wanted && is_joined) return graph;
    destroy_graph(graph);
    if (is_joined) return nullptr;
    throw Fault{Fault::Kind::error,
                "a stream of the capture has work that is not joined to the first"};
  }

  void launch_graph(void* graph, cudaStream_t stream) override {
    const std::shared_ptr<Recording> recording = graphs_.find(graph);
    const std::shared_ptr<Worker> outer = worker(stream, current_device());
    worker(recording->inner_streams.front(), 0)->order_after(outer->mark());
    for (const std::function<void()>& step : recording->steps) step();
    for (cudaStream_t inner : recording->inner_streams) {
      const std::shared_ptr<Mark> end = worker(inner, 0)->mark();
      outer->order_after(end);
      outer->push([end] { end->rethrow(); });
    }
  }
  void destroy_graph(void* graph) override {
    const std::shared_ptr<Recording> recording = graphs_.remove(graph);
    for (cudaStream_t inner : recording->inner_streams) destroy_stream(inner);
  }

  void record_event(cudaEvent_t event, cudaStream_t stream) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    marks_.erase(event);
    const auto found = branches_.find(key(stream));
    if (found == branches_.end()) return HostDevices::record_event(event, stream);
    Branch& point = marks_[event] = found->second;
    point.mark = new_shared<std::shared_ptr<Mark>>();
    point.recording->steps.emplace_back(
        [inner = worker(point.inner, 0), mark = point.mark] { *mark = inner->mark(); });
  }
  void order_after(cudaStream_t stream, cudaEvent_t event) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = marks_.find(event);
    if (found == marks_.end()) {
      if (branches_.count(key(stream)) == 0) return HostDevices::order_after(stream, event);
      throw mistake("a captured stream cannot wait for an event from outside the capture");
    }
    const Branch& point = found->second;
    Branch& branch = join(stream, point.recording);
    branch.follows.insert(point.follows.begin(), point.follows.end());
    point.recording->steps.emplace_back(
        [inner = worker(branch.inner, 0), mark = point.mark] { inner->order_after(*mark); });
  }

 protected:
  void push(cudaStream_t stream, std::function<void()> task) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = branches_.find(key(stream));
    if (found == branches_.end()) return HostDevices::push(stream, std::move(task));
    found->second.follows.insert(found->second.recording->pieces++);
    found->second.recording->steps.emplace_back(
        [inner = worker(found->second.inner, 0), task = std::move(task)] { inner->push(task); });
  }

  /// Calls `start(calls)` for the calls of one group: now, or at each launch of their graph.
  template <class Start>
  void start_or_capture(std::vector<Call> calls, const Start& start) {
    std::unique_lock<std::mutex> lock(mutex_);
    const auto is_captured = [&](const Call& call) {
      return branches_.count(key(call.stream)) != 0;
    };
    if (!any_of(calls, is_captured)) return lock.unlock(), start(calls);
    if (!all_of(calls, is_captured)) throw mistake("a group has both captured streams and others");
    Recording& recording = *branches_.at(key(calls.front().stream)).recording;
    for (Call& call : calls) {
      Branch& branch = branches_.at(key(call.stream));
      branch.follows.insert(recording.pieces++);
      call.stream = branch.inner;
    }
    recording.steps.emplace_back([start, calls = std::move(calls)] { start(calls); });
  }

 private:
  struct Recording {
    // The inner streams. The first stands for the stream that began the capture.
    std::vector<cudaStream_t> inner_streams;
    std::vector<std::function<void()>> steps;
    std::size_t pieces = 0;  // How many pieces of work have been captured.
  };
  /// A stream of a capture, or the point in it where an event was recorded.
  struct Branch {
    std::shared_ptr<Recording> recording;
    cudaStream_t inner = nullptr;
    std::set<std::size_t> follows;                // The pieces of work that come before it.
    std::shared_ptr<std::shared_ptr<Mark>> mark;  // An event's, in the latest launch.
  };

  using Key = std::pair<cudaStream_t, std::uint64_t>;
  static Key key(cudaStream_t stream) noexcept {
    return {stream, stream == cudaStreamPerThread ? process::thread_serial() : 0};
  }

  static Fault mistake(const char* text) { return {Fault::Kind::error, text}; }

  Branch& join(cudaStream_t stream, const std::shared_ptr<Recording>& recording) {
    if (branches_.count(key(stream)) != 0) return branches_[key(stream)];
    const DeviceGuard guard(*this, worker(stream, current_device())->device());
    return branches_[key(stream)] = {
               recording, recording->inner_streams.emplace_back(create_stream(0, 0)), {}, {}};
  }

  template <class Handle>
  static void erase_all(std::map<Handle, Branch>& all, const std::shared_ptr<Recording>& of) {
    for (auto one = all.begin(); one != all.end();)
      one = one->second.recording == of ? all.erase(one) : ++one;
  }

  std::mutex mutex_;
  std::map<Key, Branch> branches_;
  std::map<cudaEvent_t, Branch> marks_;
  Handles<void*, Recording> graphs_{"graph"};
};

}  // namespace detail::host
NCCL_CPP_DETAIL_END_NAMESPACE
