#pragma once

#include <mutex>

#include "nccl_cpp/communicator/comparison.hpp"
#include "nccl_cpp/communicator/inspection.hpp"
#include "nccl_cpp/communicator/profiling.hpp"
#include "nccl_cpp/gpu/queue.hpp"
#include "nccl_cpp/gpu/registry.hpp"
#include "nccl_cpp/gpu/stop.hpp"

namespace nccl_cpp::detail {

template <class = void>
[[noreturn, gnu::cold, gnu::noinline]] void raise_launch_fault(Rank& rank, const Fault& fault,
                                                               Context context) {
  if (fault.is_refusal() && !rank.fate->failed()) context.raise(fault);
  rank.fail(fault);
  rank.raise_failure(context);
}

inline bool sends_to_self(const Call& call) noexcept { return call.to == call.context.rank; }
inline bool receives_from_self(const Call& call) noexcept { return call.from == call.context.rank; }

/// Refuses a transfer from a rank to itself unless both halves are there and agree.
template <class = void>
[[gnu::noinline]] void check_self_transfer(const Call* send, const Call* recv) {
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

/// Refuses what the launch would, so that it is neither recorded nor compared.
template <class Implementation>
void admit(Rank& rank, const Call& call, const StreamState& stream) try {
  if (rank.fate->failed()) rank.raise_failure(call.context.copy());
  if (stream.handle == cudaStreamPerThread && rank.is_non_blocking)
    throw per_thread_stream_fault(Fault::Kind::unsupported);
  static_cast<Implementation&>(rank.backend).admit(call);
} catch (const Fault& fault) {
  call.context.copy().raise(fault);
}

template <class = void>
[[gnu::noinline]] void hold_back(Queue& queue, const RankPtr& rank, Call call, StreamState stream) {
  call.comm = rank->live_handle(call.context);
  admit<Backend>(*rank, call, stream);
  call.context.attempt([&] {
    const Library& library = rank->backend.library();
    if (!library.limits_groups()) return;
    for (const QueuedCall& earlier : queue.calls) library.require_for_group(earlier.call, call);
  });
  if (rank->is_checked) inspect(rank->backend, call, stream);
  queue.add(rank, call, stream);
}

/// Returns once a launch that NCCL left pending is on its stream. Needs the gate.
template <class = void>
[[gnu::noinline]] void settle_launch(const Rank& rank, ncclComm_t comm, cudaStream_t stream) {
  rank.settle(comm);
  // Only now does an adopted handle turn out to be non-blocking.
  if (stream == cudaStreamPerThread) throw per_thread_stream_fault(Fault::Kind::error);
}

/// Hands an admitted and recorded call to the backend. `then` runs before the gate opens again.
template <class Implementation, class Then>
void launch_alone(Rank& rank, Call& call, const StreamState& stream, const Then& then) {
  const std::lock_guard<Gate> inside = rank.enter(call.context);
  check_for_contagion(rank, call.stream);
  call.comm = rank.live_handle(call.context);
  try {
    Lane& lane = label_lane(rank, stream, call.context);
    rank.gate.begin_visit(rank.launches, Visit::call);
    if (static_cast<Implementation&>(rank.backend).launch(call) == Progress::pending)
      settle_launch(rank, call.comm, call.stream);
    note_launch(rank, lane);
    then();
  } catch (const Fault& fault) {
    raise_launch_fault(rank, fault, call.context.copy());
  }
}

/// The way of a call under a watchdog, a profiler or checked mode.
template <class = void>
[[gnu::noinline]] void launch_observed(Rank& rank, Call call, StreamState stream) {
  const ProfilerRange range(rank.options.profiler, call);
  if (rank.is_checked) inspect(rank.backend, call, stream);
  if (rank.is_compared()) {
    Comparison comparison(rank, call.context);
    comparison.add(call);
    comparison.submit();
    comparison.await();
  } else {
    rank.recorder.note(call);
  }
  launch_alone<Backend>(rank, call, stream, [&] {
    if (rank.watchdog) rank.watchdog->follow(call.stream, call.context);
  });
}

/// The one path of every operation: into the open group, or else straight to the backend.
///
/// Each public operation is flattened, with all of this inlined into it. What leaves the fast path
/// takes copies, so the `Call` stays in registers and the backend's switch folds away.
template <class Implementation>
void dispatch(const RankPtr& owner, Call& call, const StreamState& stream) try {
  if (Queue* queue = process::open_queue)
    return hold_back(*queue, owner, call.copy(), stream.copy());
  if (!call.is_collective() && (sends_to_self(call) || receives_from_self(call))) {
    const Call copy = call.copy();
    check_self_transfer(sends_to_self(call) ? &copy : nullptr,
                        receives_from_self(call) ? &copy : nullptr);
  }
  Rank& rank = *owner;
  admit<Implementation>(rank, call, stream);
  if (rank.is_observed) return launch_observed(rank, call.copy(), stream.copy());
  rank.recorder.note(call);
  launch_alone<Implementation>(rank, call, stream, [] {});
} catch (...) {
  stop_failed({owner});
  throw;
}

}  // namespace nccl_cpp::detail
