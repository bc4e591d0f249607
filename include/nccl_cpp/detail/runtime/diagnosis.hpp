#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "nccl_cpp/detail/base/machine.hpp"
#include "nccl_cpp/detail/bootstrap/coordinator_client.hpp"
#include "nccl_cpp/detail/call/rank.hpp"
#include "nccl_cpp/detail/runtime/process.hpp"

// Finds the process that is at fault, and reports a failure to the other ranks.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// How many of a rank's calls a message lists.
inline constexpr std::size_t quoted_calls = 4;

/// For example "all_reduce (train.cpp:88)".
inline std::string name_and_site(const Context& call) {
  return concat(call.name, " (", call.site, ")");
}

inline RankName name_of(const Rank& rank) {
  return {rank.rank, rank.identity.world_rank, process_name()};
}

/// Adds to a fault who the communicators of `ranks` are waiting for, if the other ranks may be its
/// cause. They are asked now.
[[gnu::cold]] inline void diagnose(Fault& fault, const Vector<Rank*>& ranks) {
  const Deadline asked = Deadline::never();
  Vector<Rank*> asking;
  for (Rank* rank : ranks) {
    const bool may_be_stuck =
        fault.kind == Fault::Kind::timeout || (fault.nccl != ncclSuccess && rank->is_compared());
    const auto is_peer = [&](const Rank* other) { return other->error_state == rank->error_state; };
    if (!may_be_stuck || rank->has_failed() || any_of(asking, is_peer)) continue;
    rank->coordinator->ask(*rank->error_state);
    asking.push_back(rank);
  }
  for (const Rank* rank : asking) {
    const std::string answer = rank->coordinator->diagnosis(*rank->error_state, asked);
    const std::size_t lines = std::min(answer.find('\n'), answer.size());
    for (std::size_t at = 2, end = 0; at < lines; at = end + 2) {
      end = std::min(answer.find("; ", at), lines);
      fault.add_clause(answer.substr(at, end - at));
    }
    const RankName exited = rank->coordinator->exited(*rank->error_state);
    if (exited.rank >= 0) fault.add_clause(exited.text() + " has exited");
    if (fault.kind == Fault::Kind::timeout && process::state().malloc_probe.allocating > 0 &&
        rank->backend.nccl2_api() != nullptr) {
      fault.add_clause(
          "a thread of this process is inside an allocation, which may be waiting for this work, "
          "so allocate earlier, or set NCCL_CPP_MEMORY_POOL=1 if that is cudaMalloc");
    }
    fault.text += answer.substr(lines);
  }
}

inline bool has_stream(const RecordedCall& call) {
  std::size_t at = 0;
  while (at < operation_names.size() && call.operation != operation_names[at]) ++at;
  return has_stream(static_cast<Operation>(at));
}

/// Lists the calls of a rank that no wait has seen finish, in lines that each start with a newline.
[[gnu::cold]] inline std::string describe_pending(const Rank& rank) {
  Vector<RecordedCall> calls =
      rank.recorder.last(std::max<std::uint64_t>(rank.recorder.since_wait(), 1));
  erase_where(calls, [](const RecordedCall& call) { return !has_stream(call); });
  const std::string& label = rank.identity.label;
  std::string text = concat("\npending on rank ", rank.rank, " of ",
                            label.empty() ? "the world communicator" : label, ":");
  const std::size_t first = calls.size() - std::min(calls.size(), quoted_calls);
  if (first != 0) text += "\n  earlier calls, and";
  for (std::size_t at = first; at < calls.size(); ++at) text += "\n  " + describe(calls[at]);
  return text;
}

/// Fails a rank with a cause that needs no more diagnosis.
[[gnu::cold]] inline void report_failure(Rank& rank, const Fault& cause) {
  if (!rank.has_failed()) rank.coordinator->fail(*rank.error_state, cause, name_of(rank));
  if (cause.kind == Fault::Kind::death) rank.leave();
}

/// Fails a rank if one of its waiting kernels has reported a failure, and returns whether one has.
inline bool poll_kernels(Rank& rank) {
  try {
    if (WaitingKernels* kernels = rank.attachments.kernels()) kernels->poll(rank.timeout);
    return false;
  } catch (const Fault& fault) {
    rank.fail(fault);
    return true;
  }
}

/// Fails a rank if a peer has left without doing its part. `symptom` is what NCCL has reported of
/// that, if anything.
inline void fail_if_peer_left(Rank& rank, const Fault& symptom = {}) {
  Fault cause{
      Fault::Kind::timeout,
      rank.coordinator->check_departures(*rank.error_state, {rank.rank, rank.identity.world_rank}),
      symptom.nccl};
  if (cause.text.empty()) return;
  if (!symptom.text.empty()) cause.add_clause(symptom.text);
  rank.coordinator->fail(*rank.error_state, cause, {});
}

/// Calls `fail_if_peer_left` once a rank's work has lasted a while. Brief work is left alone, since
/// NCCL may finish a small send without the peer.
inline void check_departures(Rank& rank, Seconds waited) {
  if (waited >= Seconds(0.25) && !rank.has_failed()) fail_if_peer_left(rank);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
