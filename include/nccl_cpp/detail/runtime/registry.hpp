#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "nccl_cpp/detail/base/process_state.hpp"
#include "nccl_cpp/detail/call/rank.hpp"

namespace nccl_cpp::detail {

/// A rank whose deadline and errors a wait observes, and the launch that it waits for, if any.
struct Watch {
  RankPtr rank;
  Lane* lane = nullptr;
  std::uint64_t launch = 0;
  bool known = false;  // Its failure has been reported, so only the deadline is left to observe.
};

namespace process {
NCCL_CPP_DETAIL_SHARED inline thread_local char per_thread_stream_key = 0;
}

/// Tells streams apart: every thread's own default stream has the same handle.
inline const void* key_of(cudaStream_t stream) noexcept {
  if (stream == cudaStreamPerThread) return &process::per_thread_stream_key;
  return stream;
}

/// Memory, a stream, a graph or a handle of NCCL's whose owner has died.
struct Retired {
  Backend* backend;
  int device;
  void* memory;
  cudaStream_t stream;
  std::size_t bytes = 0;        // Of memory that may be registered.
  bool is_registrable = false;  // It is from NCCL's allocator.
  RankPtr rank{};               // For a handle.
  std::shared_ptr<Chore> chore{};
  std::shared_ptr<Replay> graph{};
};

/// Knows every rank in the process and the streams on which each may have work in flight.
/// Nothing blocks under its mutex, and whoever needs a gate too takes the gate first.
struct Registry {
  std::mutex mutex;
  std::vector<RankPtr> ranks;
  std::vector<RankPtr> inherited;
  std::vector<Retired> retired;
  std::atomic<bool> has_retired{false};  // Lets a sweep skip the mutex.

  bool is_monitored = false;
  bool awaits_exit = false;
  std::atomic<bool> is_exiting{false};
  std::atomic<int> frees{0};  // Threads inside NCCL's teardown.

  /// NCCL's teardown calls CUDA, and so must not start or go on while the process exits.
  /// Runs `free` and returns true unless it does.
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
  void bury(const RankPtr& rank) {
    const std::lock_guard<std::mutex> lock(mutex);
    inherited.push_back(rank);
  }

  /// CUDA's shutdown cuts off work that other ranks may need, and comes before a static object's
  /// destructor. The wait is short, since the program may be exiting because that work is stuck.
  void prepare_exit() {
    is_exiting = true;
    Deadline(Seconds(1)).poll([&] { return frees == 0; });
    const Deadline grace(Seconds(5));
    std::vector<RankPtr> open;
    (std::lock_guard<std::mutex>(mutex), open = ranks);
    for (const RankPtr& rank : open) {
      const auto is_over = [&] {
        const std::lock_guard<std::mutex> lock(mutex);
        return rank->fate->failed() || !is_seen_running(*rank);
      };
      if (Deadline(std::min(grace.left(), rank->timeout.load())).poll(is_over)) continue;
      warn(rank->context("exit", rank->visitor().get().site),
           "its work is still running, so other ranks may fail; wait for it first");
    }
  }

  /// Forgets a rank once its work is done. If the handle lives on, so may that work, and with it
  /// the deadline and the protection of memory.
  void remove(Rank& rank, bool work_goes_on) {
    const std::lock_guard<std::mutex> lock(mutex);
    if (rank.departed.exchange(true)) return;
    const bool may_be_stuck = std::uncaught_exceptions() > 0 || rank.fate->failed();
    for (const auto& lane : rank.lanes) {
      if (work_goes_on && (lane->can_query() || may_be_stuck)) continue;
      lane->finished = lane->reported = lane->launched;
    }
    drop_departed();
  }

  /// Destroys the graphs that have captured a rank which will launch none of them again.
  void destroy_graphs(Rank& rank) noexcept {
    std::vector<std::weak_ptr<Replay>> graphs;
    (std::lock_guard<std::mutex>(mutex), graphs.swap(rank.graphs));
    for (const std::weak_ptr<Replay>& graph : graphs) {
      if (const std::shared_ptr<Replay> living = graph.lock()) living->destroy();
    }
  }

  /// Needs the mutex.
  void drop_departed() {
    const auto gone = [](const RankPtr& rank) {
      return rank->departed && !is_seen_running(*rank) && !rank->may_be_running();
    };
    ranks.erase(std::remove_if(ranks.begin(), ranks.end(), gone), ranks.end());
  }

  /// Appends the work on `stream` that may be running, or whose outcome the user does not know.
  void find_work(const Backend& backend, int device, const StreamState& stream,
                 std::vector<Watch>& found) {
    const void* key = key_of(stream.handle);
    const std::lock_guard<std::mutex> lock(mutex);
    for (const RankPtr& rank : ranks) {
      if (stream.is_default() && !rank->is_on(backend, device)) continue;
      for (const auto& lane : rank->lanes) {
        if (lane->key != key || lane->orphaned >= lane->launched) continue;
        if (lane->unreported() || (lane->running() && (!rank->is_stopped() || rank->leaked))) {
          found.push_back({rank, lane.get(), lane->launched, !lane->unreported()});
        }
      }
    }
  }

  /// Drops the work whose outcome the user has learnt since it was found.
  void drop_reported(std::vector<Watch>& watches) {
    const auto known = [](const Watch& watch) { return watch.lane->reported >= watch.launch; };
    const std::lock_guard<std::mutex> lock(mutex);
    watches.erase(std::remove_if(watches.begin(), watches.end(), known), watches.end());
  }

  void mark_reported(const Watch& watch, bool finished) {
    if (watch.lane == nullptr) return;
    const std::lock_guard<std::mutex> lock(mutex);
    watch.lane->reported = std::max(watch.lane->reported, watch.launch);
    if (finished) watch.lane->finished = std::max(watch.lane->finished, watch.launch);
  }

  /// Asks the streams that can be asked whether any still has work of `rank`. Needs the mutex,
  /// which keeps those streams from being destroyed meanwhile.
  static bool is_seen_running(const Rank& rank) noexcept {
    bool running = false;
    for (const auto& lane : rank.lanes) {
      if (!lane->running() || !lane->can_query()) continue;
      const std::uint64_t launch = lane->launched;
      if (rank.backend.stream_is_idle(lane->stream.handle)) lane->finished = launch;
      running = running || lane->running();
    }
    return running;
  }

  /// Whether another communicator has, or unless `only_if_seen` may have, work on the device of
  /// `rank`. Needs the mutex.
  [[nodiscard]] bool has_other_work(const Rank& rank, bool only_if_seen) const {
    return std::any_of(ranks.begin(), ranks.end(), [&](const RankPtr& other) {
      if (other->fate == rank.fate || !other->is_on(rank.backend, rank.device) ||
          other->is_stopped())
        return false;
      return is_seen_running(*other) || (!only_if_seen && other->may_be_running());
    });
  }

  /// With another rank of the same communicator, whose call its work may be waiting for. Needs the
  /// mutex.
  [[nodiscard]] bool shares_device(const Rank& rank) const {
    return std::any_of(ranks.begin(), ranks.end(), [&](const RankPtr& other) {
      return other.get() != &rank && other->fate->name == rank.fate->name &&
             other->is_on(rank.backend, rank.device);
    });
  }

  /// Needs the rank's gate. Allocates only for a stream that the rank has not used before.
  Lane& lane_for(Rank& rank, const StreamState& stream) {
    // Bounds the table of a program that keeps making streams and never waits through us.
    constexpr std::size_t enough_lanes = 64;
    const void* key = key_of(stream.handle);
    for (const auto& lane : rank.lanes) {
      if (lane->key == key && lane->stream.backend == stream.backend) return *lane;
    }
    const std::lock_guard<std::mutex> lock(mutex);
    Lane* lane = nullptr;
    if (rank.lanes.size() >= enough_lanes) {
      for (const auto& other : rank.lanes) {
        const bool needed = other->can_query() && other->running();
        if (!needed && (lane == nullptr || other->launched < lane->launched)) lane = other.get();
      }
    }
    if (lane == nullptr) lane = rank.lanes.emplace_back(std::make_unique<Lane>()).get();
    lane->finished = lane->reported = lane->launched;
    lane->key = key;
    lane->stream = stream;
    return *lane;
  }
};

namespace process {
NCCL_CPP_DETAIL_SHARED inline Registry& registry() {
  static PerProcess<Registry> instance([] {
    ++forks;
    instance.renew();
  });
  return instance.get();
}
}  // namespace process

[[gnu::cold, gnu::noinline]] inline Lane* switch_lane(Rank& rank, StreamState stream) {
  return rank.recent_lane = &process::registry().lane_for(rank, stream);
}

/// The lane of `rank` on `stream`, with `context` as its last call. Needs the rank's gate.
inline Lane& label_lane(Rank& rank, const StreamState& stream, const Context& context) {
  Lane* lane = rank.recent_lane.load(std::memory_order_relaxed);
  // The key of a per-thread stream is never its handle.
  if (lane == nullptr || lane->key != stream.handle || lane->stream.backend != stream.backend) {
    lane = switch_lane(rank, stream.copy());
  }
  lane->last_call.set(context);
  return *lane;
}

/// Records that the lane's last call is now on its stream. Needs the rank's gate.
inline void note_launch(Rank& rank, Lane& lane) noexcept {
  lane.launched.store(++rank.launches, std::memory_order_release);
}

}  // namespace nccl_cpp::detail
