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
NCCL_CPP_DETAIL_SHARED inline unsigned forks = 0;
}  // namespace process

class CoordinatorClient;
struct GraphExec;
class Watchdog;

/// The work of one rank on one stream. Launches are numbered per rank, from 1.
struct StreamTracker {
  // Written under both the rank's gate and the registry's mutex; read under either.
  const void* key = nullptr;
  StreamState stream;
  // Written under the gate.
  std::atomic<std::uint64_t> launched{0};
  CallLabel last_call;
  // Under the registry's mutex.
  std::uint64_t finished = 0;  // The stream has passed this launch, well or badly.
  std::uint64_t reported = 0;  // It went well, or the user has been told that it did not.
  std::uint64_t orphaned = 0;  // The stream was destroyed after it; the handle may be reused.

  [[nodiscard]] bool running() const noexcept { return finished < launched; }
  [[nodiscard]] bool unreported() const noexcept { return reported < launched; }
  /// The user may have destroyed any other stream since, so it cannot be asked.
  [[nodiscard]] bool can_query() const noexcept { return stream.backend != nullptr; }
};

/// Device memory that a rank keeps for its operations.
struct ScratchBlock {
  void* memory = nullptr;
  std::size_t bytes = 0;
  const void* stream = nullptr;  // The key of the last one that used it.
  bool is_leased = false;
  bool is_pinned = false;             // A graph of the user's own has captured it.
  std::weak_ptr<const void> graph{};  // Or else this one has.
};

/// How many communicators of one kind have been made from a rank.
struct ChildCount {
  std::uint64_t kind;
  std::uint64_t count;
};

/// Whom a rank tells of its failure.
struct Coordination {
  std::shared_ptr<CoordinatorClient> coordinator;
  std::shared_ptr<ErrorState> error_state;
  bool is_whole;      // The circle has every rank of the communicator.
  unsigned term = 0;  // That of the circle when they met.
};

/// What has become of a rank's handle. It only moves forward, but from `revoked` back to `live`.
enum class Stage : std::uint8_t {
  live,
  abort_requested,  // A `AbortTask` has taken it on.
  aborting,         // NCCL has told its kernels and blocked calls to end.
  revoked,          // They have, and the handle is left.
  freed,            // By an abort.
  abandoned,        // It failed and cannot be aborted.
};

/// One rank of a communicator, as everything below `Communicator` sees it.
struct Rank : Membership, Coordination, std::enable_shared_from_this<Rank> {
  NCCL_CPP_DETAIL_API Rank(Backend& its_backend, Membership membership, Coordination coordination,
                           const Options& its_options);
  NCCL_CPP_DETAIL_API ~Rank();

  Backend& backend;
  const Runtime& runtime;
  const Options options;  // As given; `timeout` is the one in force.
  const unsigned forks = process::forks;
  std::atomic<Seconds> timeout;
  const std::unique_ptr<Watchdog> watchdog;
  const bool is_non_blocking;
  const bool is_checked;
  const bool needs_slow_path =
      watchdog || is_checked || is_non_blocking || options.profiler.begin != nullptr;
  std::atomic<bool> borrowed{false};  // The handle is for someone else to end.
  std::shared_ptr<ErrorState> abort_flag =
      error_state;                    // Equal for communicators that NCCL aborts together.
  std::atomic<bool> detached{false};  // Its owner is done with it.

  std::atomic<ncclComm_t> handle{nullptr};  // Null until made, and once closed or aborted.
  std::atomic<Stage> stage{Stage::live};
  std::atomic<unsigned> deferrals{0};       // How often its `AbortTask` has put off the free.
  std::atomic<int> queued{0};               // Open groups that hold calls of this rank.
  std::atomic<bool> error_reported{false};  // Its owner knows that it failed, so closing is silent.
  std::atomic<bool> released{false};  // Its owner makes no more raw calls, so it can be freed.
  std::atomic<bool> is_held{false};   // It has a place in its circle.
  std::atomic<bool> leaked{false};    // Its work went on after it failed.
  CallLock call_lock;
  CallSample sample;  // Only the monitor's thread uses it.
  std::vector<std::unique_ptr<StreamTracker>>
      trackers;  // Guarded as `StreamTracker::key` is; never shrinks.
  std::atomic<StreamTracker*> recent_tracker{
      nullptr};                // Written under the gate. Its last call is a visit's.
  std::uint64_t launches = 0;  // Under the gate.
  unsigned failures_seen = 0;  // Under the gate.
  std::atomic<std::uint64_t> fast_path_epoch{
      UINT64_MAX};                    // `failures_seen`, if a call needs no care.
  void* barrier_byte = nullptr;       // Allocated by the first barrier.
  std::vector<ScratchBlock> scratch;  // Never shrinks.
  std::vector<const ResourceOp*>
      resources;  // Those whose handles live. Under the registry's mutex.
  std::vector<std::weak_ptr<GraphExec>> graphs;  // Likewise.
  std::atomic<bool> has_deferred_handles{false};
  bool is_suspended = false;
  std::atomic<std::uint64_t> capture_barrier{0};  // The last that it has come to.

  Recorder recorder;
  std::string dump_folder;  // Set before the rank is registered.
  std::once_flag dumped;

  // For comparing its calls with the other ranks'.
  std::atomic<std::uint64_t> calling_thread{0};  // The thread that made its last call, if known.
  std::uint64_t signatures = 0;                  // How many messages it has sent.
  const std::shared_ptr<std::atomic<std::uint64_t>> passed;
  bool has_warned_unchecked = false;

  // For making communicators from this one.
  std::vector<ChildCount> children;
  MaybeId growth_id;
  bool is_reformed = false;
  std::shared_ptr<PendingInit> pending_init;  // NCCL may write there until this rank is aborted.

  [[nodiscard]] Context context(const char* name, CallSite site) const noexcept {
    return {name, site, rank, size};
  }
  [[nodiscard]] bool is_on(const Backend& other, int on_device) const noexcept {
    return &backend == &other && device == on_device;
  }
  /// The call that a visit to the gate is, or is waiting for.
  [[nodiscard]] const CallLabel& call_in_flight() const noexcept {
    return recent_tracker.load()->last_call;
  }
  [[nodiscard]] bool is_inherited() const noexcept { return forks != process::forks; }

  /// If not, a failure leaves its kernels running and its handle alive.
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

  /// Needs the registry's mutex.
  [[nodiscard]] NCCL_CPP_DETAIL_API bool may_be_running() const noexcept;

  /// Fails the communicator, and tells the other ranks.
  NCCL_CPP_DETAIL_API void fail(Fault cause);

  NCCL_CPP_DETAIL_API void join();

  /// Tells the other ranks that it will make no more calls.
  NCCL_CPP_DETAIL_API void leave();

  /// Takes the gate, unless the communicator fails first: its holder may never come back.
  [[nodiscard]] std::unique_lock<CallLock> enter() noexcept {
    if (call_lock.try_lock() || wait_for_lock()) return {call_lock, std::adopt_lock};
    return {};
  }
  [[gnu::cold]] NCCL_CPP_DETAIL_API bool wait_for_lock() noexcept;

  /// Turns NCCL's asynchronous error into a failure. False if it could not be asked just now.
  NCCL_CPP_DETAIL_API bool poll();

  /// Returns once a non-blocking communicator is ready, or throws its failure. Needs the gate.
  NCCL_CPP_DETAIL_API void await_ready(ncclComm_t comm) const;

  [[nodiscard]] NCCL_CPP_DETAIL_API Fault failure(const std::string& pending = {}) const;

  /// A fault for this rank's user: a timeout quotes the recorder.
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

/// Holds the gates of several ranks, up to the first that `Rank::enter` gives up on.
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
