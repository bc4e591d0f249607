#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/compose/group_launch.hpp"
#include "nccl_cpp/detail/runtime/creation.hpp"

// Calls of NCCL's that are on no stream, and may wait for other ranks.
namespace nccl_cpp::detail {

/// Runs `call` under the gates of `ranks` and their shortest timeout. Any fault but a refusal fails
/// them, since only their abort ends it.
inline void run_blocking(const std::vector<RankPtr>& ranks, const Context& context,
                         std::function<void()> call) {
  Seconds timeout = Seconds::max();
  for (const RankPtr& rank : ranks) timeout = std::min(timeout, rank->timeout.load());
  try {
    run_with_deadline(ranks, ranks, Deadline(timeout), std::move(call));
  } catch (const Fault& fault) {
    if (fault.is_refusal()) context.raise(fault);
    for (const RankPtr& rank : ranks) {
      rank->error_reported = true;
      rank->fail(fault);
    }
    abort_failed(ranks);
    ranks.front()->raise_failure(context);
  }
}

/// Records, and in checked mode compares, a call that all ranks make and no stream carries.
inline void record_collective(const std::vector<RankPtr>& ranks, Operation operation,
                              const Context& context) try {
  std::vector<QueuedCall> records;
  records.reserve(ranks.size());
  for (const RankPtr& rank : ranks) {
    Call call{rank->context(context.name, context.site), operation};
    call.comm = operation == Operation::resume ? rank->live_handle(call.context)
                                               : ready_handle(*rank, call.context);
    records.emplace_back(call, rank.get(), StreamState(), Role::record, 0);
  }
  record_and_compare(records, context);
} catch (...) {
  abort_failed(ranks);
  throw;
}

/// Does `resources[i]` on `ranks[i]`, all in one group.
inline void run_resource_ops(const std::vector<RankPtr>& ranks,
                             std::vector<std::shared_ptr<ResourceOp>> resources,
                             const Context& context) {
  // Under the gates an abort can take a handle, but not free it.
  std::vector<std::pair<Rank*, ncclComm_t>> targets;
  targets.reserve(ranks.size());
  for (const RankPtr& rank : ranks) targets.emplace_back(rank.get(), rank->handle);
  run_blocking(ranks, context, [targets, resources = std::move(resources)] {
    Backend& backend = targets.front().first->backend;
    grouped(backend, [&] {
      for (std::size_t i = 0; i < targets.size(); ++i) {
        backend.select_device(targets[i].first->device);
        backend.begin_resource_op(targets[i].second, *resources[i]);
      }
    });
    for (const auto& [rank, comm] : targets) rank->await_ready(comm);
  });
}

/// Returns `question(backend, handle)`, which does not block, asked under the rank's gate.
template <class Question>
auto query(Rank& rank, Feature feature, const Context& context, const Question& question) {
  return context.attempt([&] {
    rank.backend.library().require_with_header(feature);
    const DeviceGuard guard(rank.backend, rank.device);
    const std::lock_guard<CallLock> inside = rank.enter(context);
    return question(rank.backend, rank.live_handle(context));
  });
}

/// NCCL's estimate for the calls that a queue holds.
inline Seconds estimate_queue(const Queue& queue, Backend& backend, const Context& context) {
  context.attempt([&] { backend.library().require_with_header(Feature::estimates); });
  std::vector<Call> calls;
  for (const QueuedCall& queued : queue.calls) {
    const Call& call = queued.call;
    // NCCL would take a transfer's peer for connected from then on.
    if (queued.role != Role::whole || call.operation >= Operation::gather) {
      context.refuse(
          "NCCL estimates only all_reduce, reduce, broadcast, all_gather and reduce_scatter with "
          "its own reductions, not ",
          call);
    }
    if (&queued.rank->backend != &backend)
      context.refuse("the group holds another backend's ", call);
    if (queued.rank->is_non_blocking)
      context.raise(
          {Fault::Kind::unsupported, "NCCL gives no estimate on a non-blocking communicator"});
    // It would really launch the copy that stands in for a one-rank collective.
    if (call.context.size > 1) calls.push_back(call);
  }
  const auto result = std::make_shared<Seconds>(0);
  if (!calls.empty())
    run_blocking(queue.ranks, context,
                 [result, calls, &backend] { *result = backend.estimate(calls); });
  return *result;
}

}  // namespace nccl_cpp::detail
