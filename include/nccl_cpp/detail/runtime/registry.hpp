#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "nccl_cpp/detail/backend/resource_op.hpp"
#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/process_state.hpp"
#include "nccl_cpp/detail/bootstrap/coordinator_client.hpp"
#include "nccl_cpp/detail/call/dispatch.hpp"
#include "nccl_cpp/detail/runtime/watchdog.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Tells streams apart. The handle alone does not, since all per-thread default streams share one.
inline const void* key_of(cudaStream_t stream) noexcept {
  if (stream == cudaStreamPerThread) return &process::per_thread_stream_key;
  return stream;
}

/// A captured graph. NCCL's teardown waits until it is destroyed, so any of its ranks may do that.
struct GraphExec {
  explicit GraphExec(Backend& its_backend) noexcept : backend(its_backend) {}

  void destroy() noexcept {
    if (void* graph = handle.exchange(nullptr))
      ignore_errors([&] { backend.destroy_graph(graph); });
  }

  Backend& backend;
  std::atomic<void*> handle{nullptr};
};

/// Memory, a stream, a graph or a handle of NCCL's whose owner has died.
struct DeferredRelease {
  Backend* backend;
  int device;
  void* memory;
  cudaStream_t stream;
  std::size_t bytes = 0;        // The size of memory that may be registered.
  bool is_registrable = false;  // The memory is from NCCL's allocator.
  RankPtr rank{};               // The rank that `resource` belongs to.
  std::shared_ptr<ResourceOp> resource{};
  std::shared_ptr<GraphExec> graph{};
};

/// What the capture of a `Graph` gathers besides its work.
struct CaptureState {
  std::shared_ptr<GraphExec> exec;
  /// A token that dies with the `Graph`, which a running launch of the graph may outlive.
  std::shared_ptr<const void> lifetime_token = new_shared<char>();
  // What was destroyed during the capture: buffers and streams, and the owners of communicators and
  // their handles.
  std::vector<DeferredRelease> deferred{};
  std::vector<std::shared_ptr<void>> owners{};
};

/// Knows every rank in the process and the streams on which each may have work in flight. Nothing
/// blocks under its mutex. A thread that needs a call lock too takes the call lock first.
struct Registry {
  std::mutex mutex;
  std::vector<RankPtr> ranks;
  std::vector<RankPtr> inherited;
  std::vector<DeferredRelease> deferred;
  std::atomic<bool> has_deferred{false};  // Lets `reclaim` skip the mutex.

  bool is_monitored = false;
  bool awaits_exit = false;
  std::atomic<bool> is_exiting{false};
  std::atomic<int> frees{0};  // Threads inside NCCL's teardown.

  /// Runs `free` and returns true, unless the process is exiting. NCCL's teardown calls CUDA, and
  /// so must not start or go on during the exit.
  template <class Free>
  bool unless_exiting(const Free& free) {
    ++frees;
    const struct UntilDone {
      std::atomic<int>& count;
      ~UntilDone() { --count; }
    } until_done{frees};
    if (is_exiting) return false;
    free();
    return true;
  }

  /// Keeps, for good, a rank that came through a fork: its threads and its GPU are the parent's.
  void leak_after_fork(const RankPtr& rank) {
    const std::lock_guard<std::mutex> lock(mutex);
    inherited.push_back(rank);
  }

  /// Waits for running work at exit. CUDA's shutdown would cut off work that other ranks may need,
  /// and it comes before a static object's destructor. The wait is short, since the program may be
  /// exiting because that work is stuck.
  void prepare_exit() {
    is_exiting = true;
    Deadline(Seconds(1)).poll([&] { return frees == 0; });
    const Deadline grace(Seconds(5));
    std::vector<RankPtr> open;
    (std::lock_guard<std::mutex>(mutex), open = ranks);
    for (const RankPtr& rank : open) {
      const auto is_over = [&] {
        const std::lock_guard<std::mutex> lock(mutex);
        return rank->error_state->failed() || !is_seen_running(*rank);
      };
      if (Deadline(std::min(grace.left(), rank->timeout.load())).poll(is_over)) continue;
      warn(rank->context("exit", rank->call_in_flight().get().site),
           "its work is still running, so other ranks may fail; wait for it first");
    }
  }

  /// Forgets a rank once its work is done. If the handle lives on, so may that work, which then
  /// keeps its deadline and still holds back the release of memory.
  void remove(Rank& rank, bool work_goes_on) {
    const std::lock_guard<std::mutex> lock(mutex);
    if (rank.detached.exchange(true)) return;
    const bool may_be_stuck = std::uncaught_exceptions() > 0 || rank.error_state->failed();
    for (const auto& tracker : rank.trackers) {
      if (work_goes_on && (tracker->can_query() || may_be_stuck)) continue;
      tracker->finished = tracker->reported = tracker->launched;
    }
    drop_detached();
  }

  /// Destroys the graphs that have captured `rank`, which will launch none of them again.
  void destroy_graphs(Rank& rank) noexcept {
    std::vector<std::weak_ptr<GraphExec>> graphs;
    (std::lock_guard<std::mutex>(mutex), graphs.swap(rank.graphs));
    for (const std::weak_ptr<GraphExec>& graph : graphs) {
      if (const std::shared_ptr<GraphExec> living = graph.lock()) living->destroy();
    }
  }

  /// Forgets the detached ranks whose work is done. Needs the mutex.
  void drop_detached() {
    const auto gone = [](const RankPtr& rank) {
      return rank->detached && !is_seen_running(*rank) && !rank->may_be_running();
    };
    erase_where(ranks, gone);
  }

  /// Appends the work on `stream` that may be running, or whose outcome the user does not know.
  void find_work(const Backend& backend, int device, const StreamState& stream,
                 std::vector<Watch>& found) {
    const void* key = key_of(stream.handle);
    const std::lock_guard<std::mutex> lock(mutex);
    for (const RankPtr& rank : ranks) {
      if (stream.is_default() && !rank->is_on(backend, device)) continue;
      for (const auto& tracker : rank->trackers) {
        if (tracker->key != key || tracker->orphaned >= tracker->launched) continue;
        if (tracker->unreported() ||
            (tracker->running() && (!rank->is_stopped() || rank->leaked))) {
          found.push_back({rank, tracker.get(), tracker->launched, !tracker->unreported()});
        }
      }
    }
  }

  /// Drops the work whose outcome the user has learnt since it was found.
  void drop_reported(std::vector<Watch>& watches) {
    const auto known = [](const Watch& watch) { return watch.tracker->reported >= watch.launch; };
    const std::lock_guard<std::mutex> lock(mutex);
    erase_where(watches, known);
  }

  void mark_reported(const Watch& watch, bool finished) {
    if (watch.tracker == nullptr) return;
    const std::lock_guard<std::mutex> lock(mutex);
    watch.tracker->reported = std::max(watch.tracker->reported, watch.launch);
    if (finished) watch.tracker->finished = std::max(watch.tracker->finished, watch.launch);
  }

  /// Whether a stream that can be queried still has work of `rank`. Needs the mutex, which keeps
  /// those streams from being destroyed meanwhile.
  static bool is_seen_running(const Rank& rank) noexcept {
    bool running = false;
    for (const auto& tracker : rank.trackers) {
      if (!tracker->running() || !tracker->can_query()) continue;
      const std::uint64_t launch = tracker->launched;
      if (rank.backend.stream_is_idle(tracker->stream.handle)) tracker->finished = launch;
      running = running || tracker->running();
    }
    return running;
  }

  /// Whether another communicator may have work on the device of `rank`. With `only_if_seen`, only
  /// work on streams that can be queried counts. Needs the mutex.
  [[nodiscard]] bool has_other_work(const Rank& rank, bool only_if_seen) const {
    return any_of(ranks, [&](const RankPtr& other) {
      if (other->error_state == rank.error_state || !other->is_on(rank.backend, rank.device) ||
          other->is_stopped())
        return false;
      return is_seen_running(*other) || (!only_if_seen && other->may_be_running());
    });
  }

  /// Whether `rank` shares its device with a local peer, whose call its work may be waiting for.
  /// Needs the mutex.
  [[nodiscard]] bool shares_device(const Rank& rank) const {
    return any_of(ranks, [&](const RankPtr& other) {
      return other.get() != &rank && other->error_state->name == rank.error_state->name &&
             other->is_on(rank.backend, rank.device);
    });
  }

  /// Needs the rank's call lock. Allocates only for a stream that the rank has not used before.
  StreamTracker& tracker_for(Rank& rank, const StreamState& stream) {
    // Bounds the table of a program that keeps making streams and never waits through us.
    constexpr std::size_t enough_trackers = 64;
    const void* key = key_of(stream.handle);
    for (const auto& tracker : rank.trackers) {
      if (tracker->key == key && tracker->stream.backend == stream.backend) return *tracker;
    }
    const std::lock_guard<std::mutex> lock(mutex);
    StreamTracker* tracker = nullptr;
    if (rank.trackers.size() >= enough_trackers) {
      for (const auto& other : rank.trackers) {
        const bool needed = other->can_query() && other->running();
        if (!needed && (tracker == nullptr || other->launched < tracker->launched))
          tracker = other.get();
      }
    }
    if (tracker == nullptr) tracker = rank.trackers.emplace_back(new_shared<StreamTracker>()).get();
    tracker->finished = tracker->reported = tracker->launched;
    tracker->key = key;
    tracker->stream = stream;
    return *tracker;
  }
};

namespace process {
inline Registry& registry() {
  using Instance = PerProcess<Registry>;
  const auto make = [] {
    return new Instance([] {
      ++forks;
      if (auto* instance = registry_singleton.peek<Instance>()) instance->renew();
    });
  };
  return registry_singleton.get<Instance>(make).get();
}
}  // namespace process

[[gnu::cold, gnu::noinline]] inline StreamTracker* switch_tracker(Rank& rank, StreamState stream) {
  return rank.recent_tracker = &process::registry().tracker_for(rank, stream);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
