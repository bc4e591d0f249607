#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/base/async_call.hpp"
#include "nccl_cpp/detail/base/function.hpp"
#include "nccl_cpp/detail/base/thread_cache.hpp"
#include "nccl_cpp/detail/debug/same_thread.hpp"
#include "nccl_cpp/detail/runtime/abort.hpp"
#include "nccl_cpp/detail/runtime/diagnosis.hpp"
#include "nccl_cpp/detail/runtime/reuse.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Every wait in the library goes through this class. A wait ends when the work does, when a
/// watched rank fails, or at the shortest timeout among those ranks. In the last two cases it
/// aborts what failed and throws.
class Wait {
 public:
  explicit Wait(const Context& context) : context_(context) { refuse_inside_capture(context); }
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait() {
    if (is_waiting_) count_waiters(-1);
    lists_->watches.clear();
    lists_->streams.clear();
  }

  void watch(const Watch& watch) { lists_->watches.push_back(watch); }

  /// Adds a stream to wait for, and watches every rank that has work on it.
  void add(Backend& backend, int device, const StreamState& stream) {
    lists_->streams.push_back({stream.handle, &backend, device});
    process::streams().find_work(StreamId::of(stream.handle, backend, device), lists_->watches);
  }

  /// Watches the work of `rank` whose outcome the user does not know.
  void add_unreported(const Rank& rank) {
    process::streams().find_unreported(rank, lists_->watches);
  }

  /// Checks once, without blocking. Throws what a wait would throw at once, and returns whether a
  /// wait would end, given whether the work `is_done`.
  bool check_once(bool is_done) {
    const bool has_succeeded = poll_ranks() && is_done;
    raise_any_failure();
    if (has_succeeded) finish(true);
    return has_succeeded;
  }

  /// Waits for the streams that were added.
  void run() {
    std::size_t next = 0;
    const Vector<StreamState>& streams = lists_->streams;
    until([&](const Waiting& waiting) {
      while (next < streams.size() && await(streams[next], waiting)) ++next;
      return next == streams.size();
    });
  }

  /// Waits until `step(waiting)`, which blocks only briefly, returns true. Unless
  /// `proves_finished`, work on streams that cannot be queried still counts as running afterwards.
  void until(FunctionRef<bool(const Waiting&)> step, bool proves_finished = true) {
    is_waiting_ = true;
    count_waiters(1);
    const auto start = Clock::now();
    Seconds limit = Seconds::max();
    for (const Watch& watch : lists_->watches) limit = std::min(limit, watch.rank->timeout.load());
    for (Seconds waited{0};; waited = Clock::now() - start) {
      bool done = false;
      try {
        done = step(Waiting{waited, start.time_since_epoch() + limit});
      } catch (const Fault& fault) {
        if (!fault.is_refusal()) fail_all(fault);
        // A rank's failure has the diagnosis too.
        if (fault.kind == Fault::Kind::timeout) raise_any_failure();
        abort_failed_ranks();
        context_.raise(fault);
      }
      // Errors are read after the streams, because a failed operation drains its stream too.
      const bool polled = poll_ranks();
      if (!(done && polled)) check_deadline(Clock::now() - start);
      raise_any_failure();
      if (done && polled) break;
      if (done) back_off(waited);
    }
    finish(proves_finished);
  }

 private:
  static bool await(const StreamState& stream, const Waiting& waiting) {
    if (!stream.is_default()) return stream.backend->await_stream(stream.handle, waiting);
    const DeviceGuard guard(*stream.backend, stream.device);
    return stream.backend->await_stream(stream.handle, waiting);
  }
  struct Lists {
    Vector<Watch> watches;
    Vector<StreamState> streams;  // Each with its backend and device, whoever owns it.
  };

  void count_waiters(int change) {
    for (const Watch& watch : lists_->watches) {
      if (watch.rank->watchdog) watch.rank->watchdog->waiters += change;
    }
  }

  /// Collects asynchronous errors. False if a rank could not be polled, or may have missed another
  /// rank's failure.
  [[gnu::noinline]] bool poll_ranks() {
    bool all = true;
    const Rank* previous = nullptr;
    for (const Watch& watch : lists_->watches) {
      Rank& rank = *watch.rank;
      if (std::exchange(previous, &rank) == &rank) continue;
      if (!rank.poll() || !(watch.known || rank.coordinator->is_current())) all = false;
    }
    return all;
  }

  /// Empty if the wait covers no call of `rank`.
  [[nodiscard]] std::string last_call(const RankPtr& rank) const {
    for (const Watch& watch : lists_->watches) {
      if (watch.rank == rank && watch.tracker != nullptr)
        return name_and_site(watch.tracker->last_call.get());
    }
    return {};
  }

  /// The ranks that have work on the streams, each once.
  [[nodiscard]] Vector<Rank*> busy_ranks() const {
    Vector<Rank*> busy;
    for (const Watch& watch : lists_->watches) {
      if (watch.tracker != nullptr && !contains(busy, watch.rank.get()))
        busy.push_back(watch.rank.get());
    }
    return busy;
  }

  /// A value call waits by itself, so a thread that makes one for each of its ranks never gets past
  /// the first. Returns the end of a message if this wait looks like that, and otherwise nothing.
  [[gnu::cold, nodiscard]] std::string one_thread_advice(bool needs_same_thread) const {
    const Vector<Rank*> busy = busy_ranks();
    if (busy.size() != 1 || !busy.front()->one_thread_advice.is_replaced()) return {};
    const IdlePeer peer = find_idle_peer(*busy.front());
    if (needs_same_thread && !peer.is_same_thread) return {};
    return peer.advice(busy.front()->one_thread_advice.text());
  }

  [[gnu::cold]] void check_deadline(Seconds waited) {
    if (waited > Seconds(1) && !std::exchange(has_sought_advice_, true)) {
      const std::string advice = one_thread_advice(true);
      if (!advice.empty()) warn(context_, "still blocked after 1 s" + advice);
    }
    const Vector<Watch>& watches = lists_->watches;
    for (const Watch& watch : watches) {
      if (watch.tracker != nullptr) check_departures(*watch.rank, waited);
    }
    const auto late =
        find_if(watches, [&](const Watch& watch) { return waited > watch.rank->timeout.load(); });
    if (late == watches.end()) return;
    Fault fault{Fault::Kind::timeout, timed_out(late->rank->timeout)};
    const std::string call = last_call(late->rank);
    if (!call.empty()) fault.add_clause("the last call was " + call);
    if (!late->rank->coordinator->is_current()) fault.add_clause(no_answer);
    fail_all(std::move(fault));
    for (Watch& watch : lists_->watches) watch.known = false;
  }

  [[gnu::cold]] void fail_all(Fault fault) {
    Vector<Rank*> stuck = busy_ranks();
    // Raw calls leave no trace.
    if (stuck.empty() && !lists_->watches.empty())
      stuck.push_back(lists_->watches.front().rank.get());
    if (fault.kind == Fault::Kind::timeout) fault.text += one_thread_advice(false);
    diagnose(fault, stuck);
    for (const Watch& watch : lists_->watches) report_failure(*watch.rank, fault);
  }

  /// Aborts the watched ranks that have failed, and returns the first of them, or null.
  RankPtr abort_failed_ranks() {
    Vector<RankPtr> failed;
    for (const Watch& watch : lists_->watches) {
      if (watch.known || !watch.rank->has_failed()) continue;
      failed.push_back(watch.rank);
      process::streams().mark_reported(watch, false);
    }
    if (failed.empty()) return nullptr;
    abort_failed(failed);
    return failed.front();
  }

  [[gnu::noinline]] void raise_any_failure() {
    if (const RankPtr rank = abort_failed_ranks()) {
      rank->lifecycle.report_error();
      rank->context(context_.name, context_.site)
          .raise(with_calls(*rank, rank->failure(last_call(rank))));
    }
  }

  /// Adds to a timeout the pending calls of each communicator, or the history of the only one.
  [[gnu::cold]] Fault with_calls(const Rank& failed, Fault fault) const {
    const Vector<Rank*> busy = busy_ranks();
    const auto is_peer = [&](const Rank* rank) { return rank->error_state == failed.error_state; };
    if (fault.kind != Fault::Kind::timeout || busy.empty()) return fault;
    if (failed.identity.label.empty() && all_of(busy, is_peer)) return failed.with_history(fault);
    for (const Rank* rank : busy) fault.text += describe_pending(*rank);
    return fault;
  }

  void finish(bool proves_finished) {
    if (proves_finished) {
      for (const Watch& watch : lists_->watches) {
        process::streams().mark_reported(watch, true);
        if (watch.tracker != nullptr) watch.rank->recorder.note_wait();
      }
    }
    reclaim();
  }

  bool is_waiting_ = false;
  bool has_sought_advice_ = false;
  Context context_;
  ThreadCached<Lists> lists_;
};

inline void wait_for_targets(const WaitTarget* targets, std::size_t count, const Context& context) {
  Wait wait(context);
  for (const WaitTarget* target = targets; target != targets + count; ++target) {
    const RankPtr& rank = *target->rank;
    wait.watch({rank});  // Watch the rank even if it has no work on the stream.
    wait.add(rank->backend, rank->device, target->stream);
  }
  wait.run();
}

/// Waits for a stream, under the deadline of the ranks that have work on it.
inline void wait_for_stream(Backend& backend, int device, const StreamState& stream,
                            const Context& context) {
  Wait wait(context);
  wait.add(backend, device, stream);
  wait.run();
}

/// Whether `rank` has work on `stream` that no wait has covered.
inline bool has_unreported(const Rank& rank, const StreamId& stream) {
  return process::streams().has_unreported(rank, &stream);
}

[[gnu::cold]] inline AsyncCall await_device_async(Backend& backend, int device) {
  return AsyncCall([&backend, device] {
    // The destroy reports a sticky CUDA error, and CUDA's shutdown needs no report.
    ignore_errors([&] {
      backend.init_helper_thread(device);
      backend.await_device();
    });
  });
}

/// Waits for the work of `rank` on every `Stream`, including those whose release is deferred, and
/// throws a failure of its work that has not been reported yet. Returns whether all of its work is
/// known to be over.
inline bool flush(const RankPtr& rank, const Context& context,
                  FlushScope scope = FlushScope::our_streams) {
  StreamTable& streams = process::streams();
  Wait wait(context);
  wait.add_unreported(*rank);
  std::optional<AsyncCall> device;
  bool is_complete = false;
  const auto step = [&](const Waiting& waiting) {
    if (device) return is_complete = device->await();
    // The wait throws if the work of a failed rank matters.
    if (rank->has_failed()) return is_complete = true;
    if (streams.is_seen_running(*rank)) {
      rank->backend.await_peers(waiting);
      return false;
    }
    is_complete = !streams.may_be_running(*rank);
    if (is_complete || scope == FlushScope::our_streams || has_other_work(*rank, false))
      return true;
    device = await_device_async(rank->backend, rank->device);
    return false;
  };
  wait.until(step, false);
  return is_complete;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
