#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "nccl_cpp/core/spare.hpp"
#include "nccl_cpp/gpu/abort.hpp"
#include "nccl_cpp/gpu/registry.hpp"
#include "nccl_cpp/gpu/release.hpp"

namespace nccl_cpp::detail {

/// Every wait in the library. It ends when the work does, when a watched rank fails, or at the
/// shortest timeout among those ranks; in the last two cases it aborts what failed and throws.
class Wait {
 public:
  explicit Wait(const Context& context) : context_(context) {}
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait() {
    lists_->watches.clear();
    lists_->streams.clear();
  }

  void watch(const Watch& watch) { lists_->watches.push_back(watch); }

  /// Adds a stream to wait for, and watches every rank that has work on it.
  void add(Backend& backend, int device, const StreamState& stream) {
    lists_->streams.push_back({&backend, device, stream});
    process::registry().find_work(backend, device, stream, lists_->watches);
  }

  /// Throws what a wait would throw at once, without waiting.
  void look() {
    poll_ranks();
    raise_any_failure();
  }

  /// Waits for the streams that were added.
  void run() {
    std::size_t next = 0;
    const std::vector<Target>& streams = lists_->streams;
    until([&](Seconds waited) {
      while (next < streams.size() && streams[next].await(waited)) ++next;
      return next == streams.size();
    });
  }

  /// Waits until `step(waited)`, which blocks only briefly, returns true. Unless `proves_finished`,
  /// the work on streams that cannot be asked is still taken to be running afterwards.
  template <class Step>
  void until(const Step& step, bool proves_finished = true) {
    const auto start = Clock::now();
    for (Seconds waited{0};; waited = Clock::now() - start) {
      bool done = false;
      try {
        done = step(waited);
      } catch (const Fault& fault) {
        if (!fault.is_refusal()) fail_all(fault);
        abort_failed();
        context_.raise(fault);
      }
      // Errors are read after the streams, because a failed operation drains its stream too.
      const bool polled = poll_ranks();
      if (!(done && polled)) check_deadline(Clock::now() - start);
      raise_any_failure();
      if (done && polled) break;
      if (done) std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    if (proves_finished) {
      for (const Watch& watch : lists_->watches) process::registry().mark_reported(watch, true);
    }
    sweep();
  }

 private:
  struct Target {
    Backend* backend;
    int device;
    StreamState stream;

    [[nodiscard]] bool await(Seconds waited) const {
      if (!stream.is_default()) return backend->await_stream(stream.handle, waited);
      const DeviceGuard guard(*backend, device);
      return backend->await_stream(stream.handle, waited);
    }
  };
  struct Lists {
    std::vector<Watch> watches;
    std::vector<Target> streams;
  };

  /// Collects asynchronous errors. False if a rank could not be asked just now.
  bool poll_ranks() {
    bool all = true;
    const Rank* previous = nullptr;
    for (const Watch& watch : lists_->watches) {
      Rank& rank = *watch.rank;
      if (std::exchange(previous, &rank) == &rank) continue;
      const std::unique_lock<Gate> inside(rank.gate, std::try_to_lock);
      ncclComm_t comm = rank.handle;
      try {
        if (!inside || (comm != nullptr && rank.backend.poll(comm) == Progress::pending)) {
          all = false;
        }
      } catch (const Fault& fault) {
        rank.fail(fault);
      }
    }
    return all;
  }

  void check_deadline(Seconds waited) {
    const std::vector<Watch>& watches = lists_->watches;
    const auto late = std::find_if(watches.begin(), watches.end(), [&](const Watch& watch) {
      return waited > watch.rank->timeout;
    });
    if (late == watches.end()) return;
    const auto limit = std::chrono::round<std::chrono::milliseconds>(late->rank->timeout);
    std::string text = concat("timed out after ", limit.count(), " ms");
    const auto work = std::find_if(watches.begin(), watches.end(), [&](const Watch& watch) {
      return watch.rank == late->rank && watch.lane != nullptr;
    });
    if (work != watches.end()) text += concat("; the last call was ", work->lane->last_call());
    if (!late->rank->can_abort()) text += "; it cannot be aborted from here and keeps running";
    fail_all({Fault::Kind::timeout, text});
    for (Watch& watch : lists_->watches) watch.known = false;
  }

  void fail_all(const Fault& fault) {
    for (const Watch& watch : lists_->watches) watch.rank->fail(fault);
  }

  /// Returns the first failed rank, if there is one.
  RankPtr abort_failed() {
    std::vector<RankPtr> failed;
    for (const Watch& watch : lists_->watches) {
      if (watch.known || !watch.rank->fate->failed()) continue;
      failed.push_back(watch.rank);
      process::registry().mark_reported(watch, false);
    }
    if (failed.empty()) return nullptr;
    abort_ranks(failed, [] {});
    return failed.front();
  }

  void raise_any_failure() {
    if (const RankPtr rank = abort_failed()) {
      rank->raise_failure(rank->context(context_.name, context_.site));
    }
  }

  Context context_;
  Spare<Lists> lists_;
};

/// Waits for a stream, under the deadline of the ranks that have work on it.
inline void wait_for_stream(Backend& backend, int device, const StreamState& stream,
                            const Context& context) {
  Wait wait(context);
  wait.add(backend, device, stream);
  wait.run();
}

/// Waits for the work of `rank` on every `Stream`, living or retired, and reports a failure of
/// any of its work that the user has not heard of.
inline void flush(const RankPtr& rank, const Context& context) {
  Registry& registry = process::registry();
  Wait wait(context);
  {
    const std::lock_guard<std::mutex> lock(registry.mutex);
    for (const auto& lane : rank->lanes) {
      if (lane->unreported()) wait.watch({rank, lane.get(), lane->launched});
    }
  }
  const auto step = [&](Seconds waited) {
    if (waited.count() > 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
    const std::lock_guard<std::mutex> lock(registry.mutex);
    return rank->fate->failed() || !Registry::is_seen_running(*rank);
  };
  wait.until(step, false);
}

}  // namespace nccl_cpp::detail
