#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/call/call_lock.hpp"
#include "nccl_cpp/detail/call/error_state.hpp"
#include "nccl_cpp/detail/call/recorder.hpp"
#include "nccl_cpp/detail/call/runtime.hpp"
#include "nccl_cpp/options.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

namespace process {
/// How many forks lie between the first process and this one.
[[gnu::used]] NCCL_CPP_DETAIL_SHARED inline unsigned forks = 0;
}  // namespace process

class CoordinatorClient;
struct GraphExec;
class Watchdog;

/// The work of one rank on one stream. Launches are numbered per rank, from 1.
struct StreamTracker {
  // The stream's identity. Writing it takes both the rank's call lock and the registry's mutex, so
  // either is enough to read it.
  const void* key = nullptr;
  StreamState stream;
  // Written under the call lock.
  std::atomic<std::uint64_t> launched{0};
  CallLabel last_call;
  // Guarded by the registry's mutex.
  std::uint64_t finished = 0;  // The stream has passed this launch, well or badly.
  std::uint64_t reported = 0;  // It went well, or the user has been told that it did not.
  /// The stream was destroyed after this launch, so its handle may be reused.
  std::uint64_t orphaned = 0;

  [[nodiscard]] bool running() const noexcept { return finished < launched; }
  [[nodiscard]] bool unreported() const noexcept { return reported < launched; }
  /// Only a `Stream` can be queried. The user may have destroyed any other stream since.
  [[nodiscard]] bool can_query() const noexcept { return stream.backend != nullptr; }
};

/// Device memory that a rank keeps for its operations.
struct ScratchBlock {
  void* memory = nullptr;
  std::size_t bytes = 0;
  const void* stream = nullptr;  // The key of the last stream that used it.
  bool is_leased = false;
  /// A graph that the user captured by hand uses it, so it is never reused.
  bool is_in_user_graph = false;
  /// The `Graph` that uses it, if any. It is not reused while that lives.
  std::weak_ptr<const void> graph{};
};

/// How many communicators of one kind have been made from a rank.
struct ChildCount {
  std::uint64_t kind;
  std::uint64_t count;
};

/// How a rank tells the other ranks of its failure, and learns of theirs.
struct Coordination {
  std::shared_ptr<CoordinatorClient> coordinator;
  std::shared_ptr<ErrorState> error_state;
  /// Whether the coordinator reaches every rank of the communicator.
  bool is_whole;
  /// The coordinator client's term when the ranks met.
  unsigned term = 0;
};

/// What has become of a rank's handle. The stage only moves forward, except that it returns to
/// `live` from `revoked`, or when an `AbortTask` cannot start.
enum class Stage : std::uint8_t {
  live,
  abort_requested,  // An `AbortTask` has taken the rank on.
  aborting,         // NCCL has told its kernels and blocked calls to end.
  revoked,          // They have ended, and the handle remains.
  freed,            // An abort or a destroy has taken the handle.
  abandoned,        // The rank failed and cannot be aborted.
};

/// One rank of a communicator, as everything below `Communicator` sees it.
struct Rank : Membership, Coordination, std::enable_shared_from_this<Rank> {
  NCCL_CPP_DETAIL_API Rank(Backend& its_backend, Membership membership, Coordination coordination,
                           const Options& its_options);
  NCCL_CPP_DETAIL_API ~Rank();

  // Settings.
  Backend& backend;
  const Runtime& runtime;
  /// The options as they were given. `timeout` below is the one in force.
  const Options options;
  const unsigned forks = process::forks;
  std::atomic<Seconds> timeout;
  const std::shared_ptr<Watchdog> watchdog;
  const bool is_non_blocking;
  const bool is_checked;
  const bool needs_slow_path =
      watchdog || is_checked || is_non_blocking || options.profiler.begin != nullptr;

  // Ownership and lifecycle.
  /// Someone else owns the handle, so we neither destroy nor abort it.
  std::atomic<bool> borrowed{false};
  /// This is equal for communicators that NCCL aborts together.
  std::shared_ptr<ErrorState> abort_flag = error_state;
  /// The owner is done with the rank.
  std::atomic<bool> detached{false};
  /// The handle is null until it is made, and once it is closed or aborted.
  std::atomic<ncclComm_t> handle{nullptr};
  std::atomic<Stage> stage{Stage::live};
  /// How often the rank's `AbortTask` has put off the free.
  std::atomic<unsigned> deferrals{0};
  /// How many open groups hold calls of this rank.
  std::atomic<int> queued{0};
  /// The owner knows that the rank has failed, so closing it is silent.
  std::atomic<bool> error_reported{false};
  /// The owner makes no more raw calls, so the handle can be freed.
  std::atomic<bool> released{false};
  /// The rank is registered with its coordinator, as it is from `join` to `leave`.
  std::atomic<bool> is_joined{false};
  /// The rank's work went on after it failed.
  std::atomic<bool> leaked{false};

  // Launches.
  CallLock call_lock;
  /// Only the monitor's thread uses this.
  CallSample sample;
  /// This is guarded as `StreamTracker::key` is, and never shrinks.
  std::vector<std::shared_ptr<StreamTracker>> trackers;
  /// The tracker whose last call is the call in flight. It is written under the call lock.
  std::atomic<StreamTracker*> recent_tracker{nullptr};
  /// The number of the latest launch. It is guarded by the call lock.
  std::uint64_t launches = 0;
  /// The process's failure count when no failure was last found that could propagate to this rank.
  /// It is guarded by the call lock.
  unsigned failures_seen = 0;
  /// The fast path is allowed while this equals the process's failure count.
  std::atomic<std::uint64_t> fast_path_epoch{UINT64_MAX};

  // Memory, handles and graphs.
  /// The first barrier allocates this.
  void* barrier_byte = nullptr;
  /// This never shrinks, because a lease keeps an index into it.
  std::vector<ScratchBlock> scratch;
  /// The operations whose handles are alive. The registry's mutex guards this and `graphs`.
  std::vector<const ResourceOp*> resources;
  std::vector<std::weak_ptr<GraphExec>> graphs;
  std::atomic<bool> has_deferred_handles{false};
  bool is_suspended = false;
  /// The last barrier of `StreamCapture::sync_local_peers` that this rank has reached.
  std::atomic<std::uint64_t> capture_barrier{0};

  // The history of calls, and its dump.
  Recorder recorder;
  /// This is set before the rank enters the registry.
  std::string dump_folder;
  std::once_flag dumped;

  // Checked mode.
  /// The thread that made the rank's last call, or 0 if that is not known.
  std::atomic<std::uint64_t> calling_thread{0};
  /// How many messages of call signatures the rank has sent.
  std::uint64_t signatures = 0;
  /// The serial number of the latest such message that the coordinator has approved.
  const std::shared_ptr<std::atomic<std::uint64_t>> approved;
  bool has_warned_unchecked = false;

  // Child communicators.
  std::vector<ChildCount> children;
  MaybeId growth_id;
  bool is_reformed = false;
  /// NCCL may write new handles there until this rank is aborted.
  std::shared_ptr<PendingInit> pending_init;

  [[nodiscard]] Context context(const char* name, CallSite site) const noexcept {
    return {name, site, rank, size};
  }
  [[nodiscard]] bool is_on(const Backend& other, int on_device) const noexcept {
    return &backend == &other && device == on_device;
  }
  /// The call that is in flight under the call lock, or that a free in flight is waiting for.
  [[nodiscard]] const CallLabel& call_in_flight() const noexcept {
    return recent_tracker.load()->last_call;
  }
  [[nodiscard]] bool is_inherited() const noexcept { return forks != process::forks; }

  /// Without an abort, a failure leaves the rank's kernels running and its handle alive.
  [[nodiscard]] bool can_abort() const noexcept {
    return !borrowed && backend.library().has(Feature::abort);
  }

  /// Whether a failure also ends a call that is blocked inside NCCL.
  [[nodiscard]] bool can_interrupt() const noexcept {
    return can_abort() && backend.library().has(Feature::interrupt);
  }
  [[nodiscard]] bool is_compared() const noexcept { return is_checked && is_whole; }

  [[nodiscard]] bool is_stopped() const noexcept {
    const Stage now = stage;
    return now == Stage::aborting || now == Stage::revoked || now == Stage::freed;
  }

  /// Whether a launch is not yet known to have finished. Needs the registry's mutex.
  [[nodiscard]] NCCL_CPP_DETAIL_API bool may_be_running() const noexcept;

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
  [[gnu::cold]] NCCL_CPP_DETAIL_API bool wait_for_lock() noexcept;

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

  /// As `enter`, but throws the failure.
  [[nodiscard]] std::lock_guard<CallLock> enter(const Context& context) {
    if (!call_lock.try_lock() && !wait_for_lock()) raise_failure(context);
    return {call_lock, std::adopt_lock};
  }

  /// The handle of a communicator that is neither failed nor closed.
  [[nodiscard]] ncclComm_t live_handle(const Context& context) {
    ncclComm_t comm = handle.load(std::memory_order_acquire);
    if (error_state->failed()) raise_failure(context);
    if (comm == nullptr) context.refuse("the communicator is closed");
    return comm;
  }
};

/// Holds the call locks of several ranks, up to the first that `Rank::enter` fails to take.
class CallLocks {
 public:
  explicit CallLocks(const std::vector<RankPtr>& ranks) noexcept : ranks_(ranks) {
    while (held_ < ranks.size() && ranks[held_]->enter().release() != nullptr) ++held_;
  }
  CallLocks(const CallLocks&) = delete;
  CallLocks& operator=(const CallLocks&) = delete;
  ~CallLocks() {
    while (held_ > 0) ranks_[--held_]->call_lock.unlock();
  }

  [[nodiscard]] bool has_all() const noexcept { return held_ == ranks_.size(); }

 private:
  const std::vector<RankPtr>& ranks_;
  std::size_t held_ = 0;
};

/// Keeps a block of a rank's scratch memory from being given out again.
class ScratchLease {
 public:
  ScratchLease(Rank& rank, std::size_t block) noexcept : rank_(&rank), block_(block) {
    rank.scratch[block].is_leased = true;
  }
  ScratchLease(ScratchLease&& other) noexcept
      : rank_(std::exchange(other.rank_, nullptr)), block_(other.block_) {}
  ScratchLease& operator=(ScratchLease&&) = delete;
  ~ScratchLease() {
    if (rank_ != nullptr) rank_->scratch[block_].is_leased = false;
  }

  [[nodiscard]] char* memory() const noexcept {
    return static_cast<char*>(rank_->scratch[block_].memory);
  }

 private:
  Rank* rank_;
  std::size_t block_;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
