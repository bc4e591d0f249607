#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "nccl_cpp/detail/call/attachments.hpp"
#include "nccl_cpp/detail/call/error_state.hpp"
#include "nccl_cpp/detail/call/identity.hpp"
#include "nccl_cpp/detail/call/lifecycle.hpp"
#include "nccl_cpp/detail/call/one_thread.hpp"
#include "nccl_cpp/detail/call/recorder.hpp"
#include "nccl_cpp/detail/call/scratch.hpp"
#include "nccl_cpp/options.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

namespace process {
/// How many forks lie between the first process and this one.
[[gnu::used]] NCCL_CPP_DETAIL_SHARED inline unsigned forks = 0;
}  // namespace process

class CoordinatorClient;
class Watchdog;
struct Reforming;

/// How a rank tells the other ranks of its failure, and learns of theirs.
struct Coordination {
  std::shared_ptr<CoordinatorClient> coordinator;
  std::shared_ptr<ErrorState> error_state;
  /// Whether the coordinator reaches every rank of the communicator.
  bool is_whole;
  /// The coordinator client's term when the ranks met.
  unsigned term = 0;
  Identity identity{};
};

/// Says whether a rank's calls may go straight to NCCL.
class FastPath {
 public:
  [[nodiscard]] bool is_allowed() const noexcept {
    return epoch_.load(std::memory_order_relaxed) == process::epoch.load(std::memory_order_relaxed);
  }
  /// Allows it for as long as `process::epoch` has this value.
  void allow(unsigned epoch) noexcept { epoch_ = epoch; }
  void forbid() noexcept { epoch_ = UINT64_MAX; }

  /// The process's failure count when no failure was last found that could propagate to the rank.
  /// It is guarded by the call lock.
  unsigned failures_seen = 0;

 private:
  std::atomic<std::uint64_t> epoch_{UINT64_MAX};
};

/// Counts the open groups that hold calls of a rank. Only the thread that uses the rank writes it,
/// so that takes no atomic instruction.
class GroupCount {
 public:
  void add(int change) noexcept {
    count_.store(count_.load(std::memory_order_relaxed) + change, std::memory_order_release);
  }
  [[nodiscard]] bool any() const noexcept { return count_ > 0; }

 private:
  std::atomic<int> count_{0};
};

/// What a rank's handle was made with. All of it is set before the rank is registered.
struct Origin {
  /// This is equal for communicators that NCCL aborts together.
  std::shared_ptr<ErrorState> abort_flag;
  /// How many signals and contexts one-sided calls may name.
  int signals;
  int signal_contexts;
};

/// A rank's part in checked mode.
struct CheckState {
  /// The serial number of the latest message of signatures that the coordinator has approved.
  const std::shared_ptr<std::atomic<std::uint64_t>> approved;
  std::uint64_t sent = 0;  // How many such messages the rank has sent.
  /// The thread that made the rank's last call, or 0 if that is not known.
  std::atomic<std::uint64_t> calling_thread{0};
  bool has_warned_unchecked = false;
  /// A transfer of registered memory waits for its other half, until one has waited in vain.
  bool awaits_halves = true;
  const std::uint64_t creating_thread = process::thread_serial();

  /// The thread that used the rank last, or else the one that made it.
  [[nodiscard]] std::uint64_t thread() const noexcept {
    const std::uint64_t calling = calling_thread;
    return calling != 0 ? calling : creating_thread;
  }
};

/// The communicators that have been made from a rank.
struct Children {
  struct Count {
    std::uint64_t kind;
    std::uint64_t count;
  };

  Vector<Count> counts;
  MaybeId growth_id;
  /// The state of a `reform` that has thrown, and may be called again.
  std::shared_ptr<Reforming> reforming;
  bool is_reformed = false;
};

/// Where a failed rank's history goes, once. The folder is empty if no file is wanted.
struct DumpFile {
  const std::string folder;
  std::once_flag is_written{};
};

/// One rank of a communicator, as everything below `Communicator` sees it.
struct Rank : Membership, Coordination, std::enable_shared_from_this<Rank> {
  NCCL_CPP_DETAIL_API Rank(Backend& its_backend, Membership membership, Coordination coordination,
                           const Options& its_options);
  NCCL_CPP_DETAIL_API ~Rank();

  Backend& backend;
  const Runtime& runtime;
  /// The options as they were given, except that the watchdog has the handler.
  const Options options;
  std::atomic<Seconds> timeout;
  const std::shared_ptr<Watchdog> watchdog;
  const bool is_non_blocking;
  const bool is_checked;

  Lifecycle lifecycle;
  CallLock call_lock;
  CallSample sample;
  FastPath fast_path;
  RankWork work;
  GroupCount queued;
  /// The last barrier of `meet_on_device` that this rank has reached.
  std::atomic<std::uint64_t> device_barrier{0};
  OneThreadAdvice one_thread_advice;
  Scratch scratch;
  Attachments attachments;
  Origin origin;
  /// NCCL may write new handles there, this rank's or a child's, until this rank is aborted.
  std::shared_ptr<PendingInit> pending_init;
  Children children;
  CheckState check;
  DumpFile dump;
  Recorder recorder;

  [[nodiscard]] Context context(const char* name, CallSite site) const noexcept {
    return {name, site, rank, size};
  }

  [[nodiscard]] bool is_on(const Backend& other, int on_device) const noexcept {
    return &backend == &other && device == on_device;
  }
  [[nodiscard]] bool is_inherited() const noexcept { return forks_ != process::forks; }
  [[nodiscard]] bool is_compared() const noexcept { return is_checked && is_whole; }
  [[nodiscard]] bool has_failed() const noexcept { return error_state->failed(); }

  /// Without an abort, a failure leaves the rank's kernels running and its handle alive.
  [[nodiscard]] bool can_abort() const noexcept {
    return !lifecycle.is_borrowed() && backend.library().has(Feature::abort);
  }

  /// Whether a failure also ends a call that is blocked inside NCCL.
  [[nodiscard]] bool can_interrupt() const noexcept {
    return can_abort() && backend.library().has(Feature::interrupt);
  }

  /// Fails the communicator, and tells the other ranks.
  NCCL_CPP_DETAIL_API void fail(Fault cause);

  /// Registers the rank with its coordinator, so that the end of its process fails the others.
  NCCL_CPP_DETAIL_API void join();
  /// Tells the other ranks that this one will make no more calls.
  NCCL_CPP_DETAIL_API void leave();

  /// Takes the call lock, unless the communicator fails first: the lock's holder may never return.
  [[nodiscard]] std::unique_lock<CallLock> enter() noexcept {
    if (call_lock.try_lock() || wait_for_lock()) return {call_lock, std::adopt_lock};
    return {};
  }

  /// As `enter`, but throws the failure.
  [[nodiscard]] std::lock_guard<CallLock> enter(const Context& context) {
    if (!call_lock.try_lock() && !wait_for_lock()) raise_failure(context);
    return {call_lock, std::adopt_lock};
  }

  /// Turns NCCL's asynchronous error into a failure. False if NCCL could not be asked just now.
  NCCL_CPP_DETAIL_API bool poll();

  /// Returns once a non-blocking communicator is ready, or throws its failure. Needs the call lock.
  NCCL_CPP_DETAIL_API void await_ready(ncclComm_t comm) const;

  [[nodiscard]] NCCL_CPP_DETAIL_API Fault failure(const std::string& pending = {}) const;
  /// Adds the rank's latest calls to the text of a timeout.
  [[nodiscard]] NCCL_CPP_DETAIL_API Fault with_history(Fault fault) const;
  [[nodiscard]] NCCL_CPP_DETAIL_API Fault failure_for_dependants() const;

  /// Throws the failure, which then counts as reported.
  [[noreturn]] void raise_failure(const Context& context) {
    runtime.raise_failure(*this, context.copy());
    __builtin_unreachable();
  }

  /// The handle of a communicator that is neither failed nor closed.
  [[nodiscard]] ncclComm_t live_handle(const Context& context) {
    ncclComm_t comm = lifecycle.handle();
    if (has_failed()) raise_failure(context);
    if (comm == nullptr) context.refuse("the communicator is closed");
    return comm;
  }

 private:
  [[gnu::cold]] NCCL_CPP_DETAIL_API bool wait_for_lock() noexcept;

  const unsigned forks_ = process::forks;
  std::atomic<bool> is_joined_{false};
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
