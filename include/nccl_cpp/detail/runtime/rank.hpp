#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "nccl_cpp/detail/backend/options.hpp"
#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/debug/call_text.hpp"
#include "nccl_cpp/detail/runtime/registry.hpp"

// The members of `Rank` that are not inline.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

NCCL_CPP_DETAIL_API Rank::Rank(Backend& its_backend, Membership membership,
                               Coordination coordination, const Options& its_options)
    : Membership(membership),
      Coordination(std::move(coordination)),
      backend(its_backend),
      runtime(runtime_table()),
      options(its_options),
      timeout(its_options.timeout),
      watchdog(options.watchdog ? new_shared<Watchdog>(backend, device) : nullptr),
      is_non_blocking(backend.is_non_blocking(options)),
      is_checked(detail::is_checked(options)),
      approved(new_shared<ApprovedSerial>(0U)) {}

NCCL_CPP_DETAIL_API Rank::~Rank() = default;

NCCL_CPP_DETAIL_API bool Rank::may_be_running() const noexcept {
  return any_of(trackers, [](const auto& tracker) { return tracker->running(); });
}

NCCL_CPP_DETAIL_API void Rank::fail(Fault cause) {
  const bool may_be_mistake = cause.kind == Fault::Kind::timeout || cause.nccl != ncclSuccess;
  if (is_compared() && may_be_mistake && !error_state->failed())
    cause.text += coordinator->diagnose(*error_state);
  coordinator->fail(*error_state, cause, rank);
  if (cause.kind == Fault::Kind::death) leave();
}

NCCL_CPP_DETAIL_API void Rank::join() {
  coordinator->hold(*error_state, rank, is_checked ? Mode::checked : Mode::unchecked);
  is_joined = true;
}

NCCL_CPP_DETAIL_API void Rank::leave() {
  if (is_joined.exchange(false)) coordinator->drop(*error_state, rank);
}

NCCL_CPP_DETAIL_API bool Rank::wait_for_lock() noexcept {
  bool taken = false;
  Deadline::never().poll([&] { return (taken = call_lock.try_lock()) || error_state->failed(); });
  return taken;
}

NCCL_CPP_DETAIL_API bool Rank::poll() {
  const std::unique_lock<CallLock> inside(call_lock, std::try_to_lock);
  if (!inside) return false;
  ncclComm_t comm = handle;
  try {
    return comm == nullptr || error_state->failed() || backend.poll(comm) == Progress::done;
  } catch (const Fault& fault) {
    fail(fault);
    return true;
  }
}

NCCL_CPP_DETAIL_API void Rank::await_ready(ncclComm_t comm) const {
  const auto start = Clock::now();
  while (!error_state->failed()) {
    if (backend.poll(comm) == Progress::done) return;
    const Seconds waited = Clock::now() - start;
    waited < Seconds(0.01) ? std::this_thread::yield() : back_off(waited);
  }
  throw error_state->as_seen_by(rank);
}

NCCL_CPP_DETAIL_API Fault Rank::failure(const std::string& pending) const {
  Fault fault = error_state->as_seen_by(rank);
  std::string more;
  if (!pending.empty() && fault.kind != Fault::Kind::mismatch &&
      fault.text.find(pending) == std::string::npos) {
    more += "; this rank's last call was " + pending;
  }
  if (leaked) more += "; it cannot be aborted from here and keeps running, so it is leaked";
  fault.text.insert(std::min(fault.text.find('\n'), fault.text.size()), more);
  return fault;
}

NCCL_CPP_DETAIL_API Fault Rank::with_history(Fault fault) const {
  constexpr std::uint64_t quoted_calls = 4;
  if (fault.kind != Fault::Kind::timeout || recorder.total() == 0) return fault;
  fault.text += concat("\nthe latest calls of rank ", rank, ":");
  for (const RecordedCall& call : recorder.last(quoted_calls))
    fault.text += "\n  " + describe(call);
  return fault;
}

NCCL_CPP_DETAIL_API Fault Rank::failure_for_dependants() const {
  Fault fault = error_state->as_seen_by(rank);
  if (fault.kind != Fault::Kind::timeout) fault.kind = Fault::Kind::error;
  fault.text = "its work depends on another communicator, which failed: " + fault.text;
  return fault;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
