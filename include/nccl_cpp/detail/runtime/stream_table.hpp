#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/call/rank.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Knows the work that each rank has on each stream, and what the user has learnt of its outcome.
/// It forgets no work that is running or unreported, however many streams there are.
///
/// Nothing blocks under its mutex, which keeps a `Stream` from being destroyed, and a capture from
/// beginning, during a query.
class StreamTable {
 public:
  /// Finds or makes the tracker, which becomes the rank's recent one. Needs the call lock.
  StreamTracker& select(Rank& rank, const StreamState& stream, int device) {
    const StreamId id = StreamId::of(stream.handle, rank.backend, device);
    RankWork& work = rank.work;
    for (const TrackerPtr& tracker : OnStream(work.trackers_, id)) {
      if (tracker->is_listed_ && tracker->stream_.backend == stream.backend)
        return *(work.recent_ = tracker.get());
    }
    return add_tracker(rank, id, stream, device);
  }

  /// Appends the work on a stream that may be running, or whose outcome the user does not know.
  void find_work(const StreamId& id, Vector<Watch>& found) {
    constexpr unsigned most_idle_waits = 64;
    const std::lock_guard<std::mutex> lock(mutex_);
    bool has_retired = false;
    for (const TrackerPtr& tracker : OnStream(listed_, id)) {
      Rank& rank = *tracker->rank_;
      const bool goes_on = !rank.lifecycle.is_stopped() || rank.lifecycle.is_leaked();
      if (tracker->is_unreported() || (tracker->is_running() && goes_on)) {
        add_watch(tracker, found);
        tracker->idle_waits_ = 0;
      } else if (++tracker->idle_waits_ > most_idle_waits && rank.call_lock.try_lock()) {
        // So that later waits for this stream do not pass this rank again.
        const std::lock_guard<CallLock> inside(rank.call_lock, std::adopt_lock);
        has_retired = retire_if_idle(rank.work, tracker) || has_retired;
      }
    }
    if (has_retired) erase_unlisted();
  }

  /// Appends the work of `rank` whose outcome the user does not know.
  void find_unreported(const Rank& rank, Vector<Watch>& found) {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (const TrackerPtr& tracker : rank.work.trackers_) {
      if (tracker->is_unreported()) add_watch(tracker, found);
    }
  }

  /// Returns those of `watches` whose outcome the user has still not learnt.
  Vector<Watch> still_unreported(const Vector<Watch>& watches) {
    Vector<Watch> left;
    left.reserve(watches.size());
    const std::lock_guard<std::mutex> lock(mutex_);
    for (const Watch& watch : watches) {
      if (watch.tracker->reported_ < watch.launch) left.push_back(watch);
    }
    return left;
  }

  /// Notes that the user knows the outcome of the watched launch.
  void mark_reported(const Watch& watch, bool is_finished) {
    if (watch.tracker == nullptr) return;
    StreamTracker& tracker = *watch.tracker;
    const std::lock_guard<std::mutex> lock(mutex_);
    tracker.reported_ = std::max(tracker.reported_, watch.launch);
    if (is_finished) tracker.finished_ = std::max(tracker.finished_, watch.launch);
  }

  /// Whether a stream that can be queried still has work of `rank`.
  [[gnu::noinline]] bool is_seen_running(const Rank& rank) noexcept {
    const std::lock_guard<std::mutex> lock(mutex_);
    return any_of(rank.work.trackers_, [](const TrackerPtr& tracker) {
      return query(*tracker) && tracker->can_query();
    });
  }

  /// Whether a launch of `rank` is not yet known to have finished. This queries nothing.
  [[gnu::noinline]] bool may_be_running(const Rank& rank) noexcept {
    const std::lock_guard<std::mutex> lock(mutex_);
    return any_of(rank.work.trackers_,
                  [](const TrackerPtr& tracker) { return tracker->is_running(); });
  }

  /// Appends the work that `rank` may have running, and adds the devices of its streams.
  void find_running(const Rank& rank, Vector<Watch>& found, std::vector<int>& devices) {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (const TrackerPtr& tracker : rank.work.trackers_) {
      if (!tracker->is_running()) continue;
      add_watch(tracker, found);
      if (!contains(devices, tracker->stream_.device)) devices.push_back(tracker->stream_.device);
    }
  }

  void mark_finished(const Watch& watch) {
    const std::lock_guard<std::mutex> lock(mutex_);
    watch.tracker->finished_ = std::max(watch.tracker->finished_, watch.launch);
  }

  /// Appends the work of healthy ranks that shares a stream with running work of `failed`.
  [[gnu::cold]] void find_dependants(const Rank& failed, Vector<Watch>& found) {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (const TrackerPtr& own : failed.work.trackers_) {
      for (const TrackerPtr& other : OnStream(listed_, own->id_)) {
        if (!other->rank_->has_failed() && other->is_running() && query(*own))
          add_watch(other, found);
      }
    }
  }

  /// Whether `rank` has unreported work on a stream that still exists: on `id`, or else on any.
  bool has_unreported(const Rank& rank, const StreamId* id = nullptr) {
    const std::lock_guard<std::mutex> lock(mutex_);
    return any_of(rank.work.trackers_, [&](const TrackerPtr& tracker) {
      return tracker->is_listed_ && tracker->is_unreported() &&
             (id == nullptr || tracker->id_ == *id);
    });
  }

  /// The rank's call that is in flight, or that a free in flight is waiting for.
  Context call_in_flight(const Rank& rank) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const StreamTracker* recent = rank.work.recent_;
    return recent != nullptr ? recent->last_call.get() : Context{"a free", {"", 0}};
  }

  /// Makes the rank's running work its call in flight, for a free that waits for that work. Returns
  /// whether there is any. Needs the call lock.
  bool select_running(Rank& rank) noexcept {
    const std::lock_guard<std::mutex> lock(mutex_);
    bool is_any = false;
    for (const TrackerPtr& tracker : rank.work.trackers_) {
      if (!tracker->is_running()) continue;
      is_any = true;
      rank.work.recent_ = tracker.get();
      // Nothing else will wait for the work of a detached rank.
      if (rank.lifecycle.is_detached()) tracker->finished_ = tracker->launched_;
    }
    return is_any;
  }

  /// Counts the rank's work as finished and reported. `keeps_ours` leaves out the work on a
  /// `Stream`, and `keeps_others` that on the user's own streams.
  void finish(const Rank& rank, bool keeps_ours, bool keeps_others) noexcept {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (const TrackerPtr& tracker : rank.work.trackers_) {
      if (!(tracker->can_query() ? keeps_ours : keeps_others))
        tracker->finished_ = tracker->reported_ = tracker->launched_;
    }
  }

  /// Hides the rank's work from later waits.
  void forget(const Rank& rank) noexcept {
    const std::lock_guard<std::mutex> lock(mutex_);
    bool was_listed = false;
    for (const TrackerPtr& tracker : rank.work.trackers_) {
      was_listed = was_listed || tracker->is_listed_;
      unlist_as_finished(*tracker);
    }
    if (was_listed) erase_unlisted();
  }

  /// Whether a dead `Stream` has no more work of any rank. If so, nothing will query it again.
  bool forget_if_idle(const StreamState& stream) noexcept {
    const StreamId id = StreamId::of(stream.handle, *stream.backend, stream.device);
    const std::lock_guard<std::mutex> lock(mutex_);
    const OnStream trackers(listed_, id);
    for (const TrackerPtr& tracker : trackers) {
      if (tracker->is_running() && !stream.backend->stream_is_idle(stream.handle)) return false;
    }
    for (const TrackerPtr& tracker : trackers) unlist_as_finished(*tracker);
    if (trackers.begin() != trackers.end()) erase_unlisted();
    return true;
  }

  /// Runs `action`, which may make a stream join a capture. A query would invalidate that.
  template <class Action>
  void without_queries(const Action& action) {
    const std::lock_guard<std::mutex> lock(mutex_);
    action();
  }

  /// How many trackers the rank has, for tests.
  std::size_t count(const Rank& rank) {
    const std::lock_guard<std::mutex> lock(mutex_);
    return rank.work.trackers_.size();
  }

 private:
  using Trackers = Vector<TrackerPtr>;

  /// The trackers of one stream in a sorted list.
  class OnStream {
   public:
    OnStream(const Trackers& sorted, const StreamId& id) noexcept {
      const auto is_before = [&](const TrackerPtr& tracker) { return tracker->id_ < id; };
      begin_ = end_ = std::partition_point(sorted.begin(), sorted.end(), is_before);
      while (end_ != sorted.end() && (*end_)->id_ == id) ++end_;
    }

    [[nodiscard]] const TrackerPtr* begin() const noexcept { return begin_; }
    [[nodiscard]] const TrackerPtr* end() const noexcept { return end_; }

   private:
    const TrackerPtr* begin_;
    const TrackerPtr* end_;
  };

  [[gnu::cold]] StreamTracker& add_tracker(Rank& rank, const StreamId& id,
                                           const StreamState& stream, int device) {
    RankWork& work = rank.work;
    const std::lock_guard<std::mutex> lock(mutex_);
    if (work.trackers_.size() >= work.prune_at_) prune(work);
    if (work.spare_.empty()) work.spare_.push_back(new_shared<StreamTracker>());
    const TrackerPtr tracker = std::move(work.spare_.back());
    work.spare_.pop_back();
    tracker->rank_ = &rank;
    tracker->id_ = id;
    tracker->idle_waits_ = 0;
    tracker->stream_ = {stream.handle, stream.backend, device};
    const bool is_ambiguous =
        stream.handle == cudaStreamPerThread || (stream.is_default() && device != rank.device);
    tracker->fast_handle_ = is_ambiguous ? nullptr : stream.handle;
    insert(work.trackers_, tracker);
    insert(listed_, tracker);
    tracker->is_listed_ = true;
    return *(work.recent_ = tracker.get());
  }

  static void insert(Trackers& sorted, const TrackerPtr& tracker) {
    sorted.push_back(tracker);
    for (std::size_t at = sorted.size() - 1; at > 0 && tracker->id_ < sorted[at - 1]->id_; --at)
      sorted[at].swap(sorted[at - 1]);
  }

  /// Whether the tracker's work may still be running, after a query if its stream allows one.
  static bool query(StreamTracker& tracker) noexcept {
    if (!tracker.is_running() || !tracker.can_query()) return tracker.is_running();
    const std::uint64_t launch = tracker.launched_;
    if (tracker.stream_.backend->stream_is_idle(tracker.stream_.handle)) tracker.finished_ = launch;
    return tracker.is_running();
  }

  /// The watch takes the rank at once, so that the rank cannot die under the mutex.
  [[gnu::noinline]] static void add_watch(const TrackerPtr& tracker, Vector<Watch>& found) {
    found.push_back({nullptr, tracker, tracker->launched_, !tracker->is_unreported()});
    found.back().rank = tracker->rank_->weak_from_this().lock();
    if (found.back().rank == nullptr) found.pop_back();
  }

  static void unlist(StreamTracker& tracker) noexcept {
    tracker.fast_handle_ = nullptr;
    tracker.is_listed_ = false;
  }

  static void unlist_as_finished(StreamTracker& tracker) noexcept {
    tracker.finished_ = tracker.launched_;
    unlist(tracker);
  }

  [[gnu::noinline]] void erase_unlisted() noexcept {
    erase_where(listed_, [](const TrackerPtr& tracker) { return !tracker->is_listed_; });
  }

  static bool is_idle(const StreamTracker& tracker) noexcept {
    return !tracker.is_running() && !tracker.is_unreported();
  }

  /// A spare tracker can serve another stream even while an event has it, since its numbers only
  /// grow.
  static bool retire_if_idle(RankWork& work, const TrackerPtr& tracker) {
    if (!is_idle(*tracker)) return false;
    work.spare_.push_back(tracker);
    unlist(*tracker);
    if (work.recent_ == tracker.get()) work.recent_ = nullptr;
    erase_where(work.trackers_, [&](const TrackerPtr& other) { return other == tracker; });
    return true;
  }

  /// Drops the trackers that are idle, or whose streams are gone. Of the latter, the newest that is
  /// unreported stays, so that a flush still throws the rank's failure.
  [[gnu::cold]] void prune(RankWork& work) {
    const StreamTracker* kept = nullptr;
    for (const TrackerPtr& tracker : work.trackers_) {
      if (is_idle(*tracker)) {
        unlist(*tracker);
        work.spare_.push_back(tracker);
      }
      if (tracker->is_listed_ || !tracker->is_unreported()) continue;
      if (kept == nullptr || kept->launched_ < tracker->launched_) kept = tracker.get();
    }
    work.recent_ = nullptr;
    erase_where(work.trackers_, [&](const TrackerPtr& tracker) {
      return !tracker->is_listed_ && tracker.get() != kept;
    });
    erase_unlisted();
    work.prune_at_ = 2 * work.trackers_.size() + 32;
  }

  std::mutex mutex_;
  Trackers listed_;  // Of all ranks, sorted by stream.
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
