#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/backend/backend.hpp"
#include "nccl_cpp/detail/base/thread_serial.hpp"
#include "nccl_cpp/detail/bootstrap/coordinator_client.hpp"
#include "nccl_cpp/detail/call/call_lock.hpp"
#include "nccl_cpp/detail/call/recorder.hpp"
#include "nccl_cpp/detail/runtime/graph_exec.hpp"
#include "nccl_cpp/detail/runtime/watchdog.hpp"
#include "nccl_cpp/stream_ref.hpp"

namespace nccl_cpp::detail {

namespace process {
/// How many forks lie between the first process and this one.
NCCL_CPP_DETAIL_SHARED inline unsigned forks = 0;
}  // namespace process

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
  Rank(Backend& its_backend, Membership membership, Coordination coordination,
       const Options& its_options)
      : Membership(membership),
        Coordination(std::move(coordination)),
        backend(its_backend),
        options(its_options),
        timeout(its_options.timeout),
        watchdog(options.watchdog ? std::make_unique<Watchdog>(backend, device) : nullptr) {}

  Backend& backend;
  const Options options;  // As given; `timeout` is the one in force.
  const unsigned forks = process::forks;
  std::atomic<Seconds> timeout;
  const std::unique_ptr<Watchdog> watchdog;
  const bool is_non_blocking = backend.is_non_blocking(options);
  const bool is_checked = detail::is_checked(options);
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
  const std::shared_ptr<Passed> passed = std::make_shared<Passed>(0);
  bool has_warned_unchecked = false;

  // For making communicators from this one.
  std::map<std::uint64_t, std::uint64_t> children;  // How many there are of each kind.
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
  [[nodiscard]] bool may_be_running() const noexcept {
    return std::any_of(trackers.begin(), trackers.end(),
                       [](const auto& tracker) { return tracker->running(); });
  }

  /// Fails the communicator, and tells the other ranks.
  void fail(Fault cause) {
    const bool may_be_mistake = cause.kind == Fault::Kind::timeout || cause.nccl != ncclSuccess;
    if (is_compared() && may_be_mistake && !error_state->failed())
      cause.text += coordinator->diagnose(*error_state);
    coordinator->fail(*error_state, cause, rank);
    if (cause.kind == Fault::Kind::death) leave();
  }

  void join() {
    coordinator->hold(*error_state, rank, is_checked ? Mode::checked : Mode::unchecked);
    is_held = true;
  }

  /// Tells the other ranks that it will make no more calls.
  void leave() {
    if (is_held.exchange(false)) coordinator->drop(*error_state, rank);
  }

  /// Takes the gate, unless the communicator fails first: its holder may never come back.
  [[nodiscard]] std::unique_lock<CallLock> enter() noexcept {
    if (call_lock.try_lock() || wait_for_lock()) return {call_lock, std::adopt_lock};
    return {};
  }
  [[gnu::cold, gnu::noinline]] bool wait_for_lock() noexcept {
    bool taken = false;
    Deadline::never().poll([&] { return (taken = call_lock.try_lock()) || error_state->failed(); });
    return taken;
  }

  /// Turns NCCL's asynchronous error into a failure. False if it could not be asked just now.
  bool poll() {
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

  /// Returns once a non-blocking communicator is ready, or throws its failure. Needs the gate.
  [[gnu::noinline]] void await_ready(ncclComm_t comm) const {
    const auto start = Clock::now();
    while (!error_state->failed()) {
      if (backend.poll(comm) == Progress::done) return;
      const Seconds waited = Clock::now() - start;
      waited < std::chrono::milliseconds(10) ? std::this_thread::yield() : back_off(waited);
    }
    throw error_state->as_seen_by(rank);
  }

  [[nodiscard]] Fault failure(const std::string& pending = {}) const {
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

  /// A fault for this rank's user: a timeout quotes the recorder.
  [[nodiscard]] Fault with_history(Fault fault) const {
    constexpr std::uint64_t quoted_calls = 4;
    if (fault.kind != Fault::Kind::timeout || recorder.total() == 0) return fault;
    fault.text += concat("\nthe latest calls of rank ", rank, ":");
    for (const RecordedCall& call : recorder.last(quoted_calls))
      fault.text += "\n  " + to_string(call);
    return fault;
  }

  [[nodiscard]] Fault failure_for_dependants() const {
    Fault fault = error_state->as_seen_by(rank);
    if (fault.kind != Fault::Kind::timeout) fault.kind = Fault::Kind::error;
    fault.text = "its work depends on another communicator, which failed: " + fault.text;
    return fault;
  }

  [[noreturn, gnu::cold, gnu::noinline]] void raise_failure(Context context) {
    error_reported = true;
    context.raise(with_history(failure()));
  }

  /// As `enter`, but throws the failure.
  [[nodiscard]] std::lock_guard<CallLock> enter(const Context& context) {
    if (!call_lock.try_lock() && !wait_for_lock()) raise_failure(context.copy());
    return {call_lock, std::adopt_lock};
  }

  /// The handle of a communicator that is neither failed nor closed.
  [[nodiscard]] ncclComm_t live_handle(const Context& context) {
    ncclComm_t comm = handle.load(std::memory_order_acquire);
    if (error_state->failed()) raise_failure(context.copy());
    if (comm == nullptr) context.refuse("the communicator is closed");
    return comm;
  }
};
using RankPtr = std::shared_ptr<Rank>;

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

}  // namespace nccl_cpp::detail
