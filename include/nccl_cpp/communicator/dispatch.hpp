#pragma once

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <vector>

#include "nccl_cpp/gpu/queue.hpp"
#include "nccl_cpp/gpu/registry.hpp"
#include "nccl_cpp/gpu/stop.hpp"

namespace nccl_cpp::detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void raise_launch_fault(Rank& rank,
                                                                      const Fault& fault,
                                                                      Context context) {
  if (fault.is_refusal() && !rank.fate->failed()) context.raise(fault);
  rank.fail(fault);
  rank.raise_failure(context);
}

inline bool sends_to_self(const Call& call) noexcept { return call.to == call.context.rank; }
inline bool receives_from_self(const Call& call) noexcept { return call.from == call.context.rank; }

/// Refuses a transfer from a rank to itself unless both halves are there and agree.
[[gnu::noinline]] inline void check_self_transfer(const Call* send, const Call* recv) {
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

/// Pairs each rank's sends to itself with its receives from itself, in order.
inline void check_self_transfers(const Queue& queue) {
  const auto end = queue.calls.end();
  const auto either = [](const QueuedCall& queued) {
    return sends_to_self(queued.call) || receives_from_self(queued.call);
  };
  if (std::none_of(queue.calls.begin(), end, either)) return;
  for (const RankPtr& rank : queue.ranks) {
    const auto next = [&](auto from, bool (*half)(const Call&) noexcept) {
      return std::find_if(from, end, [&](const QueuedCall& queued) {
        return queued.rank == rank.get() && half(queued.call);
      });
    };
    auto send = next(queue.calls.begin(), sends_to_self);
    auto recv = next(queue.calls.begin(), receives_from_self);
    for (; send != end || recv != end;
         send = next(send + 1, sends_to_self), recv = next(recv + 1, receives_from_self)) {
      check_self_transfer(send != end ? &send->call : nullptr, recv != end ? &recv->call : nullptr);
    }
  }
}

[[gnu::noinline]] inline void hold_back(Queue& queue, const RankPtr& rank, Call call,
                                        StreamState stream) {
  call.comm = rank->live_handle(call.context);
  call.context.attempt([&] {
    rank->backend.admit(call);
    const Library& library = rank->backend.library();
    if (!library.limits_groups()) return;
    for (const QueuedCall& earlier : queue.calls) library.require_for_group(earlier.call, call);
  });
  queue.add(rank, call, stream);
}

/// Returns once a launch that NCCL left pending is on its stream. Needs the gate.
[[gnu::noinline]] inline void settle_launch(const Rank& rank, ncclComm_t comm,
                                            cudaStream_t stream) {
  rank.settle(comm);
  // Only now does an adopted handle turn out to be non-blocking.
  if (stream == cudaStreamPerThread) throw per_thread_stream_fault(Fault::Kind::error);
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
  const std::lock_guard<Gate> inside = rank.enter(call.context);
  check_for_contagion(rank, call.stream);
  call.comm = rank.live_handle(call.context);
  auto& backend = static_cast<Implementation&>(rank.backend);
  try {
    backend.admit(call);
    Lane& lane = label_lane(rank, stream, call.context);
    rank.gate.begin_visit(rank.launches, Visit::call);
    if (backend.launch(call) == Progress::pending) settle_launch(rank, call.comm, call.stream);
    note_launch(rank, lane);
    if (rank.watchdog) rank.watchdog->follow(call.stream, call.context.copy());
  } catch (const Fault& fault) {
    raise_launch_fault(rank, fault, call.context.copy());
  }
} catch (...) {
  stop_failed({owner});
  throw;
}

/// NCCL drops a whole group that fails, so all of its ranks fail.
template <class = void>
[[noreturn]] void raise_group_fault(const Queue& queue, const Fault& fault,
                                    const Context& context) {
  const auto failed = [](const RankPtr& rank) { return rank->fate->failed(); };
  const auto found = std::find_if(queue.ranks.begin(), queue.ranks.end(), failed);
  if (found == queue.ranks.end() && fault.is_refusal()) context.raise(fault);
  // After an interruption, NCCL's error is only its echo.
  const Fault cause = found != queue.ranks.end() ? (*found)->failure() : fault;
  const auto at_fault = [&](const QueuedCall& queued) { return &queued.call.context == &context; };
  const auto call = std::find_if(queue.calls.begin(), queue.calls.end(), at_fault);
  if (call != queue.calls.end()) call->rank->fail(cause);
  for (const RankPtr& rank : queue.ranks) {
    rank->fail(cause);
    rank->given_up = true;
  }
  context.raise(cause);
}

/// Launches a queue's calls and ends the group that is open on `outer`, whether or not it throws.
template <class = void>
void launch_queue(const Queue& queue, Backend& outer, Context context) {
  const Gates gates(queue.ranks);
  try {
    check_self_transfers(queue);
    for (const QueuedCall& queued : queue.calls) {
      if (gates.has_all()) check_for_contagion(*queued.rank, queued.call.stream);
      static_cast<void>(queued.rank->live_handle(queued.call.context));
    }
    for (const QueuedCall& queued : queue.calls) {
      label_lane(*queued.rank, queued.stream, queued.call.context);
      queued.rank->gate.begin_visit(queued.rank->launches, Visit::call);
    }
  } catch (...) {
    quietly([&] { outer.group_end(); });
    throw;
  }
  if (queue.ranks.size() == 1) context = queue.ranks.front()->context(context.name, context.site);

  const Context* at_fault = &context;
  bool pending = false;
  bool outer_is_open = true;
  const auto launch_on = [&](Backend& backend) {
    for (const QueuedCall& queued : queue.calls) {
      if (&queued.rank->backend != &backend) continue;
      at_fault = &queued.call.context;
      backend.launch(queued.call);
    }
    at_fault = &context;
  };
  try {
    for (auto rank = queue.ranks.begin(); rank != queue.ranks.end(); ++rank) {
      Backend& backend = (*rank)->backend;
      const auto same = [&](const RankPtr& other) { return &other->backend == &backend; };
      if (std::any_of(queue.ranks.begin(), rank, same)) continue;
      pending |= grouped(backend, [&] { launch_on(backend); }) == Progress::pending;
    }
    outer_is_open = false;
    pending |= outer.group_end() == Progress::pending;
    for (const QueuedCall& queued : queue.calls) {
      Rank& rank = *queued.rank;
      if (pending) settle_launch(rank, queued.call.comm, queued.call.stream);
      note_launch(rank, label_lane(rank, queued.stream, queued.call.context));
      if (rank.watchdog) rank.watchdog->follow(queued.call.stream, queued.call.context);
    }
  } catch (const Fault& fault) {
    if (outer_is_open) quietly([&] { outer.group_end(); });
    if (queue.ranks.empty()) context.raise(fault);
    raise_group_fault(queue, fault, *at_fault);
  }
}

}  // namespace nccl_cpp::detail
