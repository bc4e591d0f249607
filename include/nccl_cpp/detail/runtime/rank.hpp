#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "nccl_cpp/detail/backend/options.hpp"
#include "nccl_cpp/detail/bootstrap/coordinator_client.hpp"
#include "nccl_cpp/detail/debug/call_text.hpp"
#include "nccl_cpp/detail/debug/dump.hpp"
#include "nccl_cpp/detail/runtime/diagnosis.hpp"
#include "nccl_cpp/detail/runtime/process.hpp"
#include "nccl_cpp/detail/runtime/watchdog.hpp"

// The members of `Rank` that are not inline.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// A rank can die under a lock or on a thread of ours, and so must own none of the user's code.
inline Options without_handler(Options options) {
  options.watchdog_handler = nullptr;
  return options;
}

[[gnu::cold]] NCCL_CPP_DETAIL_API Rank::Rank(Backend& its_backend, Membership membership,
                                             Coordination coordination, const Options& its_options)
    : Membership(membership),
      Coordination(std::move(coordination)),
      backend(its_backend),
      runtime(runtime_table()),
      options(without_handler(its_options)),
      timeout(options.timeout),
      watchdog(options.watchdog ? new_shared<Watchdog>(backend, its_options.watchdog_handler)
                                : nullptr),
      is_non_blocking(backend.is_non_blocking(options)),
      is_checked(detail::is_checked(options)),
      origin{error_state, options.rma_signals.value_or(1), options.rma_contexts.value_or(1)},
      check{new_shared<ApprovedSerial>(0U)},
      dump{dump_folder()} {
  if (identity.world_rank < 0) identity = {error_state->name, rank};
  if (identity.label.empty()) identity.name = options.comm_name;
  if (!identity.name.empty()) identity.label = concat("communicator '", identity.name, "'");
}

[[gnu::cold]] NCCL_CPP_DETAIL_API Rank::~Rank() {
  ignore_errors([&] { leave(); });
  process::streams().forget(*this);
}

[[gnu::cold]] NCCL_CPP_DETAIL_API void Rank::fail(Fault cause) {
  if (cause.may_be_lost_peer()) fail_if_peer_left(*this, cause);
  diagnose(cause, {this});
  report_failure(*this, cause);
}

[[gnu::cold]] NCCL_CPP_DETAIL_API void Rank::join() {
  if (lifecycle.is_borrowed()) recorder.note_inexact();
  const Mode mode = is_checked ? Mode::checked : Mode::unchecked;
  coordinator->hold({Message::Kind::hold, error_state->name, rank, is_whole ? size : 0,
                     static_cast<std::uint64_t>(mode), identity.label, identity.world_rank},
                    &recorder);
  is_joined_ = true;
  if (const auto limit = keepalive_timeout(options)) coordinator->limit_silence(*limit);
}

NCCL_CPP_DETAIL_API void Rank::leave() {
  if (is_joined_.exchange(false)) coordinator->drop(*error_state, rank, &recorder);
}

NCCL_CPP_DETAIL_API bool Rank::wait_for_lock() noexcept {
  bool taken = false;
  Deadline::never().poll([&] { return (taken = call_lock.try_lock()) || has_failed(); });
  return taken;
}

NCCL_CPP_DETAIL_API bool Rank::poll() {
  if (!has_failed()) poll_kernels(*this);
  const std::unique_lock<CallLock> inside(call_lock, std::try_to_lock);
  if (!inside) return call_lock.is_in(CallKind::idle_free);
  ncclComm_t comm = lifecycle.handle();
  try {
    return comm == nullptr || has_failed() || backend.poll(comm) == Progress::done;
  } catch (const Fault& fault) {
    fail(fault);
    return true;
  }
}

NCCL_CPP_DETAIL_API void Rank::await_ready(ncclComm_t comm) const {
  const auto start = Clock::now();
  while (!has_failed()) {
    if (backend.poll(comm) == Progress::done) return;
    const Seconds waited = Clock::now() - start;
    waited < Seconds(0.01) ? std::this_thread::yield() : back_off(waited);
  }
  throw error_state->as_seen_by(rank);
}

[[gnu::cold]] NCCL_CPP_DETAIL_API Fault Rank::failure(const std::string& pending) const {
  Fault fault = error_state->as_seen_by(rank);
  // NCCL may notice a process's end before the coordinator does, and does not say whose it was.
  if (fault.kind == Fault::Kind::error && fault.may_be_lost_peer()) {
    const RankName exited = coordinator->exited(*error_state);
    if (exited.rank >= 0 && exited.rank != error_state->origin())
      fault.add_clause(exited.text() + " has exited");
  }
  if (!pending.empty() && fault.kind != Fault::Kind::mismatch &&
      fault.text.find(pending) == std::string::npos) {
    fault.add_clause("this rank's last call was " + pending);
  }
  if (lifecycle.is_leaked())
    fault.add_clause("it cannot be aborted from here and keeps running, so it is leaked");
  if (!identity.label.empty())
    fault.text = concat(identity.label, " on world rank ", identity.world_rank, ": ", fault.text);
  return fault;
}

[[gnu::cold]] NCCL_CPP_DETAIL_API Fault Rank::with_history(Fault fault) const {
  if (fault.kind != Fault::Kind::timeout || recorder.total() == 0) return fault;
  fault.text += concat("\nthe latest calls of rank ", rank, ":");
  for (const RecordedCall& call : recorder.last(quoted_calls))
    fault.text += "\n  " + describe(call);
  return fault;
}

[[gnu::cold]] NCCL_CPP_DETAIL_API Fault Rank::failure_for_dependants() const {
  Fault fault = error_state->as_seen_by(rank);
  if (fault.kind != Fault::Kind::timeout) fault.kind = Fault::Kind::error;
  fault.text = concat("its work depends on ",
                      identity.label.empty() ? "another communicator" : identity.label,
                      ", which failed: ", fault.text);
  return fault;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
