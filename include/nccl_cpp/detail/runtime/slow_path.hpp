#pragma once

#include <cstddef>
#include <mutex>

#include "nccl_cpp/detail/compose/queue.hpp"
#include "nccl_cpp/detail/debug/call_check.hpp"
#include "nccl_cpp/detail/debug/inspection.hpp"
#include "nccl_cpp/detail/debug/profiling.hpp"
#include "nccl_cpp/detail/runtime/abort.hpp"
#include "nccl_cpp/detail/runtime/handles.hpp"
#include "nccl_cpp/detail/runtime/registry.hpp"

namespace nccl_cpp::detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void raise_launch_fault(const RankPtr& rank,
                                                                      const Fault& fault,
                                                                      const char* name,
                                                                      const char* file, int line) {
  const Context context = rank->context(name, {file, line});
  if (fault.is_refusal() && !rank->error_state->failed()) context.raise(fault);
  rank->error_reported = true;
  rank->fail(fault);
  abort_failed({rank});
  rank->raise_failure(context);
}

inline bool sends_to_self(const Call& call) noexcept {
  return call.to == call.context.rank && !call.is_one_sided();
}
inline bool receives_from_self(const Call& call) noexcept {
  return call.from == call.context.rank && !call.is_one_sided();
}

/// Refuses a transfer from a rank to itself unless both halves are there and agree.
inline void check_self_transfer(const Call* send, const Call* recv) {
  if (send == nullptr || recv == nullptr) {
    const Call& call = send != nullptr ? *send : *recv;
    call.context.refuse("peer ", call.context.rank, " is this rank itself, which needs a matching ",
                        send != nullptr ? "recv" : "send", " in the same Group");
  }
  if (send->in_count != recv->out_count || send->element != recv->element) {
    recv->context.refuse("this rank sends itself ", send->in_count, " x ", send->element,
                         " but receives ", recv->out_count, " x ", recv->element);
  }
}

/// NCCL would take it for the default stream of its own thread, which nothing waits for.
inline Fault per_thread_stream_fault(Fault::Kind kind) {
  return {kind,
          "a non-blocking communicator launches from another thread, and so cannot use the "
          "per-thread default stream"};
}

/// The handle of a communicator that is ready for a call.
inline ncclComm_t ready_handle(Rank& rank, const Context& context) {
  ncclComm_t comm = rank.live_handle(context);
  if (rank.is_suspended) context.refuse("the communicator is suspended; resume it first");
  if (rank.has_deferred_handles) release_handles(rank, HandleScope::deferred, context);
  return comm;
}

/// Refuses what the launch would, so that it is neither recorded nor compared.
inline void admit(Rank& rank, Call& call, const StreamState& stream) {
  call.comm = ready_handle(rank, call.context);
  if (stream.handle == cudaStreamPerThread && rank.is_non_blocking)
    call.context.raise(per_thread_stream_fault(Fault::Kind::unsupported));
  call.context.attempt([&] { rank.backend.admit(call); });
  if (rank.is_checked) inspect(rank.backend, call, stream);
}

/// Refuses a call that this library cannot group with the first `count` of the queue.
inline void check_against_group(const Queue& queue, std::size_t count, const Call& call,
                                Phase phase, const Library& library) {
  for (std::size_t i = 0; library.limits_groups() && i < count; ++i) {
    const QueuedCall& earlier = queue.calls[i];
    if (!earlier.is_launched()) continue;
    call.context.attempt(
        [&] { library.require_for_group(earlier.call, call, earlier.phase == phase); });
  }
}

inline void add_to_group(Queue& queue, const RankPtr& rank, Call& call, const StreamState& stream) {
  if (call.operation < Operation::barrier) call.extras.config = queue.config;
  admit(*rank, call, stream);
  check_against_group(queue, queue.calls.size(), call, 0, rank->backend.library());
  queue.add(rank, call, stream, Role::whole, 0);
}

/// Returns once a launch that NCCL left pending is on its stream. Needs the gate.
[[gnu::noinline]] inline void await_launch(const Rank& rank, ncclComm_t comm, cudaStream_t stream) {
  rank.await_ready(comm);
  // Only now does an adopted handle turn out to be non-blocking.
  if (stream == cudaStreamPerThread) throw per_thread_stream_fault(Fault::Kind::error);
}

/// Hands a recorded call to the backend, and opens the gate, which the caller has taken.
template <class Implementation, class Then>
void launch_alone(const RankPtr& owner, const Call& call, const StreamState& stream,
                  const Then& then) try {
  Rank& rank = *owner;
  const std::lock_guard<CallLock> inside(rank.call_lock, std::adopt_lock);
  StreamTracker& tracker = track_call(rank, stream, call.context);
  rank.call_lock.begin_call(rank.launches, CallKind::call);
  if (launch_lowered(static_cast<Implementation&>(rank.backend), call) == Progress::pending)
    await_launch(rank, call.comm, tracker.stream.handle);
  note_launch(rank, tracker);
  then();
} catch (const Fault& fault) {
  raise_launch_fault(owner, fault, call.context.name, call.context.site.file,
                     call.context.site.line);
}

/// The way of a call that needs more than a launch.
[[gnu::noinline]] inline void dispatch_slow(const RankPtr& owner, Call call,
                                            StreamState stream) try {
  if (Queue* queue = process::open_queue) return add_to_group(*queue, owner, call, stream);
  if (sends_to_self(call) || receives_from_self(call)) {
    check_self_transfer(sends_to_self(call) ? &call : nullptr,
                        receives_from_self(call) ? &call : nullptr);
  }
  Rank& rank = *owner;
  admit(rank, call, stream);
  const ProfilerRange range(rank.options.profiler, call);
  if (rank.is_compared()) {
    CallCheck call_check(rank, call.context);
    call_check.add(call);
    call_check.submit();
    call_check.await();
  } else {
    rank.recorder.note(call);
  }
  std::unique_lock<CallLock> inside = rank.enter();
  if (inside) check_propagated_errors(rank, call.stream);
  call.comm = rank.live_handle(call.context);
  if (!rank.needs_slow_path) rank.fast_path_epoch = rank.failures_seen;
  inside.release();
  launch_alone<Backend>(owner, call, stream, [&] {
    if (rank.watchdog) rank.watchdog->follow(call.stream, call.context);
  });
} catch (...) {
  abort_failed({owner});
  throw;
}

/// The one path of every operation. It goes straight to the backend if nothing in the process has
/// failed since the rank's last call.
///
/// Each public operation is flattened, with all of this inlined into it. What leaves the fast path
/// takes copies, so the `Call` stays in registers and the backend's switch folds away.
template <class Implementation>
void dispatch(const RankPtr& owner, Call& call, const StreamState& stream) {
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
      return launch_alone<Implementation>(owner, call, stream, [] {});
    }
    rank.call_lock.unlock();
  }
  dispatch_slow(owner, call.copy(), stream.copy());
}

}  // namespace nccl_cpp::detail
