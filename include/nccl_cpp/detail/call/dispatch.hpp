#pragma once

#include <atomic>
#include <mutex>

#include "nccl_cpp/detail/backend/nccl_launch.hpp"
#include "nccl_cpp/detail/call/rank.hpp"

// The fast path: from a validated `Call` to NCCL, inline.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline Rank& require(const RankPtr& rank, const char* name, CallSite site) {
  if (rank == nullptr) {
    Context{name, site}.refuse(refusals::empty_communicator);
  }
  if (rank->is_inherited())
    Context{name, site}.refuse("the communicator belongs to the process that forked this one");
  return *rank;
}

/// Returns the context of a call on a communicator, and refuses one that is empty or came through a
/// fork.
inline Context context_of(const RankPtr& rank, const char* name, CallSite site) {
  return require(rank, name, site).context(name, site);
}

inline bool sends_to_self(const Call& call) noexcept {
  return call.to == call.context.rank && !call.is_one_sided();
}
inline bool receives_from_self(const Call& call) noexcept {
  return call.from == call.context.rank && !call.is_one_sided();
}

/// Returns the tracker of `rank` on `stream`, and makes `context` its last call. Needs the call
/// lock.
inline StreamTracker& track_call(Rank& rank, const StreamState& stream, const Context& context) {
  StreamTracker* tracker = rank.recent_tracker.load(std::memory_order_relaxed);
  // The key of a per-thread stream is never its handle.
  if (tracker == nullptr || tracker->key != stream.handle ||
      tracker->stream.backend != stream.backend) {
    tracker = rank.runtime.switch_tracker(rank, stream.copy());
  }
  tracker->last_call.set(context);
  return *tracker;
}

/// Records that the tracker's last call is now on its stream. Needs the call lock.
inline void note_launch(Rank& rank, StreamTracker& tracker) noexcept {
  tracker.launched.store(++rank.launches, std::memory_order_release);
}

/// Hands a recorded call to the backend, and releases the call lock, which the caller has taken.
template <class Then>
void launch_alone(const RankPtr& owner, const Call& call, const StreamState& stream,
                  const Then& then) try {
  Rank& rank = *owner;
  const std::lock_guard<CallLock> inside(rank.call_lock, std::adopt_lock);
  StreamTracker& tracker = track_call(rank, stream, call.context);
  rank.call_lock.begin_call(rank.launches, CallKind::call);
  if (launch_inline(rank.backend, call) == Progress::pending)
    rank.runtime.await_launch(rank, call.comm, tracker.stream.handle);
  note_launch(rank, tracker);
  then();
} catch (const Fault& fault) {
  owner->runtime.raise_launch_fault(owner, fault, call.context.name, call.context.site.file,
                                    call.context.site.line);
}

/// Every operation goes through here. It goes straight to the backend if nothing in the process has
/// failed since the rank's last call.
///
/// Each public operation is flattened, with all of this inlined into it. What leaves the fast path
/// takes copies, so the `Call` stays in registers and the backend's switch folds away.
inline void dispatch(const RankPtr& owner, Call& call, const StreamState& stream) {
  Rank& rank = *owner;
  const bool is_plain =
      process::open_queue == nullptr && rank.backend.library().allows(call) &&
      (call.is_collective() || !(sends_to_self(call) || receives_from_self(call)));
  if (__builtin_expect(is_plain && rank.call_lock.try_lock(), 1)) {
    call.comm = rank.handle.load(std::memory_order_acquire);
    const bool is_current_epoch = rank.fast_path_epoch.load(std::memory_order_relaxed) ==
                                      process::failures.load(std::memory_order_relaxed) &&
                                  !rank.error_state->failed();
    if (__builtin_expect(is_current_epoch, 1)) {
      rank.recorder.note(call);
      return launch_alone(owner, call, stream, [] {});
    }
    rank.call_lock.unlock();
  }
  rank.runtime.dispatch_slow(owner, call.copy(), stream.copy(), process::open_queue);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
