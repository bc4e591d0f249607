#pragma once

#include <atomic>
#include <cstddef>

#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/compose/queue.hpp"
#include "nccl_cpp/detail/debug/call_check.hpp"
#include "nccl_cpp/detail/debug/inspection.hpp"
#include "nccl_cpp/detail/debug/profiling.hpp"
#include "nccl_cpp/detail/debug/same_thread.hpp"
#include "nccl_cpp/detail/runtime/abort.hpp"
#include "nccl_cpp/detail/runtime/process.hpp"
#include "nccl_cpp/detail/runtime/resources.hpp"

// What a call does when it cannot take the fast path.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

[[noreturn, gnu::cold]] inline void raise_failure(Rank& rank, Context context) {
  rank.lifecycle.report_error();
  context.raise(rank.with_history(rank.failure()));
}

[[noreturn, gnu::cold]] inline void raise_launch_fault(const RankPtr& rank, const Fault& fault,
                                                       const char* name, const char* file,
                                                       int line) {
  fail_ranks(rank, *rank, fault, rank->context(name, {file, line}));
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
  if (rank.lifecycle.is_suspended())
    context.refuse("the communicator is suspended; resume it first");
  if (rank.attachments.has_dead()) release_resources_of(rank, ResourceScope::dead, context);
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

/// Adds a call whose rank or stream may be new, or for which the queue must grow. It is `noinline`
/// so that `queue_call` makes no other call, and need not save registers.
[[gnu::noinline]] inline Call* queue_any_call(Queue& group, const RankPtr& owner,
                                              cudaStream_t handle, Backend* its_backend,
                                              int its_device, bool is_direct) {
  const StreamState stream{handle, its_backend, its_device};
  group.add_stream(owner, stream.copy());
  return &group.calls.emplace_back(owner.get(), stream, is_direct).call;
}

/// The fast path into a group. Returns the place for a call that needs no more checks, or else
/// null.
inline Call* queue_call(Queue& group, const RankPtr& owner, cudaStream_t handle,
                        Backend* its_backend, int its_device, bool is_direct) {
  Rank* const rank = owner.get();
  const Backend& backend = rank->backend;
  if (!rank->fast_path.is_allowed() || group.config != nullptr || backend.nccl2_api() == nullptr ||
      backend.library().limits_groups())
    return nullptr;
  const StreamState stream{handle, its_backend, its_device};
  if (group.calls.is_full() || group.streams.empty() || !group.streams.back().is_of(rank, stream))
    return queue_any_call(group, owner, handle, its_backend, its_device, is_direct);
  group.streams.back().last = group.calls.size();
  return &group.calls.emplace_back(rank, stream, is_direct).call;
}

/// Returns once a launch that NCCL left pending is on its stream. Needs the call lock.
[[gnu::noinline]] inline void await_launch(const Rank& rank, ncclComm_t comm, cudaStream_t stream) {
  rank.await_ready(comm);
  // Only now does an adopted handle turn out to be non-blocking.
  if (stream == cudaStreamPerThread) throw per_thread_stream_fault(Fault::Kind::error);
}

[[gnu::cold, gnu::noinline]] inline StreamTracker* switch_tracker(Rank& rank, StreamState stream,
                                                                  int device) {
  note_calling_thread(rank);
  return &process::streams().select(rank, stream, device);
}

inline StreamTracker& track_call(Rank& rank, const StreamState& stream, int device,
                                 const Context& context) {
  StreamTracker* tracker = device == rank.device ? rank.work.recent_on(stream) : nullptr;
  if (tracker == nullptr) tracker = switch_tracker(rank, stream, device);
  tracker->last_call.set(context);
  return *tracker;
}

/// Waits for a free that began before the rank was created, and could deadlock with its kernel.
[[gnu::cold, gnu::noinline]] inline void await_frees(Rank& rank, Context context) {
  const RunningFrees& frees = process::state().frees;
  Deadline::never().poll([&] { return !frees.any_on(rank.backend) || rank.has_failed(); });
  if (rank.has_failed()) rank.raise_failure(context);
}

/// Throws the rank's failure, or else returns its handle and has the monitor time the launch. Needs
/// the call lock.
inline ncclComm_t begin_launch(Rank& rank, const StreamState& stream, int device,
                               const Context& context) {
  if (rank.fast_path.failures_seen != process::failures.load(std::memory_order_relaxed))
    check_propagated_errors(rank, StreamId::of(stream.handle, rank.backend, device));
  ncclComm_t comm = rank.live_handle(context);
  note_calling_thread(rank);
  track_call(rank, stream, device, context);
  rank.call_lock.begin_call(rank.work.next_number(), CallKind::call);
  if (process::state().frees.any()) await_frees(rank, context.copy());
  return comm;
}

/// Lets the rank's next calls go straight to NCCL, if they need no more than that. Needs the call
/// lock.
inline void allow_fast_path(Rank& rank) noexcept {
  const unsigned epoch = process::epoch;
  if (rank.watchdog || rank.is_checked || rank.is_non_blocking ||
      rank.options.profiler.begin != nullptr || process::open_capture != nullptr ||
      rank.fast_path.failures_seen != process::failures)
    return;
  rank.fast_path.allow(epoch);
  // Another thread may have destroyed a registration since the call was admitted.
  if (rank.attachments.has_dead()) rank.fast_path.forbid();
}

/// Records that a launch is on its stream, or in the `Graph` that is being captured. Needs the call
/// lock.
inline void end_launch(Rank& rank, const StreamState& stream, int device, const Context& context) {
  if (CaptureState* capture = process::open_capture) {
    const DeviceGuard guard(rank.backend, device);
    const std::size_t part = capture->part_capturing(rank.backend, stream.handle);
    if (part != CaptureState::no_part) {
      if (rank.recorder.has_transfers()) rank.recorder.note_inexact();
      return capture->add(rank, part);
    }
  }
  rank.work.next_number();
  rank.work.note_launch(track_call(rank, stream, device, context));
  if (rank.watchdog) rank.watchdog->follow(stream.handle, device, context);
  if (!rank.fast_path.is_allowed()) allow_fast_path(rank);
}

inline void launch_alone(const RankPtr& owner, Call& call, const StreamState& stream) {
  if (is_self_transfer(call)) {
    check_self_transfer(sends_to_self(call) ? &call : nullptr,
                        receives_from_self(call) ? &call : nullptr);
  }
  Rank& rank = *owner;
  admit(rank, call, stream);
  if (const CaptureState* capture = process::open_capture) {
    const QueuedCall only(call, &rank, stream, Role::whole, 0);
    capture->admit(*capture, &only, &only + 1);
  }
  const ProfilerRange range(rank.options.profiler, call);
  if (rank.is_compared()) {
    CallCheck call_check(rank, call.context);
    call_check.add(call);
    call_check.submit();
    call_check.await();
  } else {
    rank.recorder.note(call);
  }
  launch_on(owner, call.context, [&](CurrentCall& /*current*/) {
    call.comm = begin_launch(rank, stream, rank.device, call.context);
    if (launch_lowered(rank.backend, call) == Progress::pending)
      await_launch(rank, call.comm, call.stream);
    end_launch(rank, stream, rank.device, call.context);
  });
}

/// The slow path, for a call that needs more than a launch. `group` is the open group, or null. The
/// caller passes it, since a plugin that shares no process-wide state has its own variable for it.
inline void dispatch_slow(const RankPtr& owner, Call&& call, const StreamState& stream,
                          Queue* group) {
  aborting_on_error(owner, [&] {
    group != nullptr ? add_to_group(*group, owner, call, stream)
                     : launch_alone(owner, call, stream);
  });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
