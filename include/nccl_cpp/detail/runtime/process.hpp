#pragma once

#include <atomic>
#include <cstdlib>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/base/process_state.hpp"
#include "nccl_cpp/detail/runtime/malloc_probe.hpp"
#include "nccl_cpp/detail/runtime/pool_access.hpp"
#include "nccl_cpp/detail/runtime/registry.hpp"
#include "nccl_cpp/detail/runtime/release_queue.hpp"
#include "nccl_cpp/detail/runtime/running_frees.hpp"
#include "nccl_cpp/detail/runtime/stream_table.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Keeps our threads out of NCCL's teardown and of CUDA while the process exits.
class ExitGuard {
 public:
  /// Runs `action` and returns true, unless the process is exiting.
  template <class Action>
  bool unless_exiting(const Action& action) {
    ++inside_;
    const ScopeExit leave([this] { --inside_; });
    if (is_exiting_) return false;
    action();
    return true;
  }

  void begin_exit() {
    is_exiting_ = true;
    Deadline(Seconds(1)).poll([&] { return inside_ == 0; });
  }

  [[nodiscard]] bool is_exiting() const noexcept { return is_exiting_; }

  /// Has `handler` called at exit, once however often this is called.
  void install(void (*handler)()) {
    if (!is_installed_.exchange(true)) std::atexit(handler);
  }

 private:
  std::atomic<bool> is_exiting_{false};
  std::atomic<bool> is_installed_{false};
  std::atomic<int> inside_{0};
};

/// What the runtime keeps once for the process. Each part has its own lock, and docs/design.md
/// gives their order.
struct ProcessState {
  Registry registry;
  StreamTable streams;
  ReleaseQueue releases;
  RunningFrees frees;
  PoolAccess pools;
  MallocProbe malloc_probe;
  ExitGuard exit;
  /// How many threads are capturing a `Graph`. A free or a wait for a device would invalidate that.
  std::atomic<int> captures{0};
};

namespace process {

inline ProcessState& state() {
  using Instance = PerProcess<ProcessState>;
  const auto make = [] {
    return new Instance([] {
      ++forks;
      if (auto* instance = state_singleton.peek<Instance>()) instance->renew();
    });
  };
  return state_singleton.get<Instance>(make).get();
}

inline Registry& registry() { return state().registry; }
inline StreamTable& streams() { return state().streams; }
inline bool is_exiting() { return state().exit.is_exiting(); }

}  // namespace process

/// Whether another communicator may have work on the device of `rank`. With `only_if_seen`, only
/// work on streams that can be queried counts.
[[gnu::cold]] inline bool has_other_work(const Rank& rank, bool only_if_seen) {
  StreamTable& streams = process::streams();
  return process::registry().any([&](const Rank& other) {
    if (other.error_state == rank.error_state || !other.is_on(rank.backend, rank.device) ||
        other.lifecycle.is_stopped())
      return false;
    return streams.is_seen_running(other) || (!only_if_seen && streams.may_be_running(other));
  });
}

/// Whether a failed rank still has a handle of ours, because no thread could be started to abort
/// it.
inline bool awaits_abort(const Rank& rank) noexcept {
  return rank.has_failed() && rank.lifecycle.stage() == Stage::live && rank.can_abort() &&
         rank.lifecycle.handle() != nullptr;
}

/// Forgets a detached rank whose work is done.
[[gnu::cold]] inline void drop_if_done(const RankPtr& rank) {
  StreamTable& streams = process::streams();
  const Stage stage = rank->lifecycle.stage();
  if (awaits_abort(*rank) || streams.is_seen_running(*rank)) return;
  if (stage != Stage::freed && streams.may_be_running(*rank)) return;
  streams.forget(*rank);
  process::registry().remove(rank);
}

[[gnu::cold]] inline void drop_detached() {
  for (const RankPtr& rank : process::registry().detached()) drop_if_done(rank);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
