#pragma once

#include <mutex>
#include <new>

#include "nccl_cpp/detail/backend/nccl_launch.hpp"
#include "nccl_cpp/detail/call/launch.hpp"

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

inline bool is_self_transfer(const Call& call) noexcept {
  return !call.is_collective() && (sends_to_self(call) || receives_from_self(call));
}

/// Whether a group has to do more for this call than to launch it.
inline bool is_special(const Call& call) noexcept {
  return call.operation == Operation::barrier || call.is_one_sided() || is_self_transfer(call);
}

/// Records a call and hands it to the backend. It releases the call lock, which the caller has
/// taken.
inline void launch_fast(const RankPtr& owner, const Call& call, const StreamState& stream) try {
  Rank& rank = *owner;
  const std::lock_guard<CallLock> inside(rank.call_lock, std::adopt_lock);
  rank.recorder.note(call);
  StreamTracker* tracker = rank.work.recent_on(stream);
  if (tracker == nullptr) tracker = rank.runtime.switch_tracker(rank, stream.copy(), rank.device);
  tracker->last_call.set(call.context);
  rank.call_lock.begin_call(rank.work.next_number(), CallKind::call);
  if (launch_inline(rank.backend, call) == Progress::pending)
    rank.runtime.await_launch(rank, call.comm, call.stream);
  rank.work.note_launch(*tracker);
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
  Queue* const group = process::open_queue;
  const bool needs_no_checks = rank.backend.library().allows(call) && !is_self_transfer(call);
  if (__builtin_expect(needs_no_checks && group == nullptr && rank.call_lock.try_lock(), 1)) {
    call.comm = rank.lifecycle.handle();
    if (__builtin_expect(rank.fast_path.is_allowed() && !rank.has_failed(), 1))
      return launch_fast(owner, call, stream);
    rank.call_lock.unlock();
  } else if (needs_no_checks && group != nullptr && !is_special(call)) {
    // The call is written straight into the queue, since a copy of it would stall the processor.
    if (Call* queued = rank.runtime.queue_call(*group, owner, stream.handle, stream.backend,
                                               stream.device, is_direct_call(rank.backend, call))) {
      call.comm = rank.lifecycle.handle();
      new (queued) Call(call.copy());
      return;
    }
  }
  rank.runtime.dispatch_slow(owner, call.copy(), stream.copy(), group);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
