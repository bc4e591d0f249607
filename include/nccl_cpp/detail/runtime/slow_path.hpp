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

// What a call does when it cannot take the fast path.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

[[noreturn, gnu::cold]] inline void raise_failure(Rank& rank, Context context) {
  rank.error_reported = true;
  context.raise(rank.with_history(rank.failure()));
}

[[noreturn, gnu::cold]] inline void raise_launch_fault(const RankPtr& rank, const Fault& fault,
                                                       const char* name, const char* file,
                                                       int line) {
  const Context context = rank->context(name, {file, line});
  if (fault.is_refusal() && !rank->error_state->failed()) context.raise(fault);
  rank->error_reported = true;
  rank->fail(fault);
  abort_failed({rank});
  rank->raise_failure(context);
}

/// NCCL would take the per-thread stream for that of its own thread, which nothing waits for.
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

/// Refuses early what the launch would refuse, so that such a call is neither recorded nor
/// compared.
inline void admit(Rank& rank, Call& call, const StreamState& stream) {
  call.comm = ready_handle(rank, call.context);
  if (stream.handle == cudaStreamPerThread && rank.is_non_blocking)
    call.context.raise(per_thread_stream_fault(Fault::Kind::unsupported));
  call.context.attempt([&] { rank.backend.admit(call); });
  if (rank.is_checked) inspect(rank.backend, call, stream);
}

inline void add_to_group(Queue& queue, const RankPtr& rank, Call& call, const StreamState& stream) {
  if (call.operation < Operation::barrier) call.extras.config = queue.config;
  admit(*rank, call, stream);
  check_against_group(queue, queue.calls.size(), call, 0, rank->backend.library());
  queue.add(rank, call, stream, Role::whole, 0);
}

/// Returns once a launch that NCCL left pending is on its stream. Needs the call lock.
[[gnu::noinline]] inline void await_launch(const Rank& rank, ncclComm_t comm, cudaStream_t stream) {
  rank.await_ready(comm);
  // Only now does an adopted handle turn out to be non-blocking.
  if (stream == cudaStreamPerThread) throw per_thread_stream_fault(Fault::Kind::error);
}

inline void follow_launch(const Rank& rank, cudaStream_t stream, const Context& context) {
  rank.watchdog->follow(stream, context);
}

inline void fail_rank(Rank& rank, const Fault& cause) { rank.fail(cause); }

/// The slow path, for a call that needs more than a launch. `group` is the open group, or null. The
/// caller passes it, since a plugin that shares no process-wide state has its own variable for it.
inline void dispatch_slow(const RankPtr& owner, Call call, StreamState stream, Queue* group) try {
  if (group != nullptr) return add_to_group(*group, owner, call, stream);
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
  launch_alone(owner, call, stream, [&] {
    if (rank.watchdog) rank.watchdog->follow(call.stream, call.context);
  });
} catch (...) {
  abort_failed({owner});
  throw;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
