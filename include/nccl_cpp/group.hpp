#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <optional>
#include <type_traits>
#include <utility>

#include "nccl_cpp/detail/base/thread_cache.hpp"
#include "nccl_cpp/detail/compose/blocking_calls.hpp"
#include "nccl_cpp/detail/runtime/wait.hpp"
#include "nccl_cpp/linked.hpp"

namespace nccl_cpp {
namespace detail {

/// One level of a thread's nested groups. The outermost owns the queue; the others mark it.
class GroupLevel {
 public:
  GroupLevel(Backend& backend, CallSite site) : backend_(backend), site_(site) {
    if (process::open_queue == nullptr) own_queue_.emplace();
    queue_ = own_queue_ ? &**own_queue_ : process::open_queue;
    Context{"Group", site}.attempt([&] { backend.group_start(); });
    calls_ = queue_->calls.size();
    ranks_ = queue_->ranks.size();
    leases_ = queue_->leases.size();
    outer_config_ = queue_->config;
    outer_ = std::exchange(queue_->innermost, this);
    process::open_queue = queue_;
  }
  GroupLevel(const GroupLevel&) = delete;
  GroupLevel& operator=(const GroupLevel&) = delete;
  ~GroupLevel() noexcept(false) {  // NOLINT(bugprone-exception-escape): a failed launch throws.
    if (queue_ == nullptr) return;
    const Context context{"Group", site_};
    if (std::uncaught_exceptions() > exceptions_) {
      ignore_errors([&] { cancel(context); });
    } else if (queue_->innermost != this) {
      cancel(context);
      context.refuse("destroyed before a Group nested in it, so both were cancelled");
    } else {
      end(context);
    }
  }

  /// The thread's queue, for as long as this level is open.
  [[nodiscard]] Queue& open_queue(const Context& context) const {
    if (queue_ == nullptr) context.refuse("the group has already ended or been cancelled");
    check_thread(context);
    return *queue_;
  }
  [[nodiscard]] bool is_outermost() const noexcept { return outer_ == nullptr; }

  void configure(const CallConfig& config, const Context& context) {
    context.attempt([&] { backend_.library().require_with_header(Feature::call_config); });
    queue_->config = &queue_->configs.emplace_front(config);
  }

  [[nodiscard]] Seconds estimate(const Context& context) const {
    return estimate_queue(open_queue(context), backend_, context);
  }

  void end(const Context& context) {
    if (open_queue(context).innermost != this) {
      context.refuse("the Group nested in it (", queue_->innermost->site_, ") is still open");
    }
    Queue& queue = leave();
    if (outer_ != nullptr) {
      context.attempt([&] { backend_.group_end(); });
      return;
    }
    try {
      launch_queue(queue, backend_, context);
      queue.statuses.clear();
      wait_for_barriers(queue);
    } catch (...) {
      abort_failed(queue.ranks);
      clear(queue);
      throw;
    }
    clear(queue);
  }

  void cancel(const Context& context) {
    if (queue_ == nullptr) return;
    check_thread(context);
    while (queue_->innermost != this) queue_->innermost->drop();
    drop();
  }

 private:
  void check_thread(const Context& context) const {
    if (process::open_queue != queue_) context.refuse("the group was opened by another thread");
  }

  Queue& leave() noexcept {
    queue_->innermost = outer_;
    queue_->config = outer_config_;
    if (outer_ == nullptr) process::open_queue = nullptr;
    return *std::exchange(queue_, nullptr);
  }

  void drop() noexcept {
    Queue& queue = leave();
    ignore_errors([&] { backend_.group_end(); });
    queue.truncate(calls_, ranks_, leases_);
    if (outer_ == nullptr) clear(queue);
  }

  /// Also releases the owners that died inside the group.
  void clear(Queue& queue) noexcept {
    queue.truncate(0, 0, 0);
    queue.tasks.clear();
    queue.configs.clear();
    queue.is_one_operation = false;
    queue.kept.clear();
    own_queue_.reset();
    reclaim();
  }

  static void wait_for_barriers(const Queue& queue) {
    std::optional<Wait> wait;
    for (const QueuedCall& queued : queue.calls) {
      if (queued.call.operation != Operation::barrier) continue;
      if (!wait) wait.emplace(queued.call.context);
      wait->add(queued.rank->backend, queued.rank->device, queued.stream);
    }
    if (wait) wait->run();
  }

  Backend& backend_;
  CallSite site_;
  int exceptions_ = std::uncaught_exceptions();
  std::optional<ThreadCached<Queue>> own_queue_;
  Queue* queue_ = nullptr;  // Null once ended or cancelled.
  GroupLevel* outer_ = nullptr;
  std::size_t calls_ = 0;
  std::size_t ranks_ = 0;
  std::size_t leases_ = 0;
  const CallConfig* outer_config_ = nullptr;
};
}  // namespace detail

/// Holds back this thread's operations and launches them together when its scope ends: all of
/// them or, if an exception leaves the scope, none. They must not depend on each other.
///
/// Groups nest, and only the outermost launches. Raw NCCL calls made meanwhile join the same NCCL
/// group, ahead of ours, and cannot be cancelled. The destructor throws if the launch fails.
template <class B = Linked>
class Group {
 public:
  explicit Group(CallSite site = CallSite::current())
      : level_(detail::backend_for<B>({"Group", site}), site) {}

  /// Gives `config` to the collectives that are made in it, and in the groups nested in it.
  template <class Config, std::enable_if_t<std::is_same_v<Config, CallConfig>, int> = 0>
  explicit Group(const Config& config, CallSite site = CallSite::current()) : Group(site) {
    static_assert(detail::if_used<features::call_config, Config>,
                  "nccl_cpp: a CallConfig needs NCCL 2.32");
    level_.configure(config, {"Group", site});
  }

  Group(const Group&) = delete;             // nccl_cpp: a Group belongs to its scope
  Group& operator=(const Group&) = delete;  // nccl_cpp: a Group belongs to its scope

  /// Ends the group before its scope does.
  void end(CallSite site = CallSite::current()) { level_.end({"Group::end", site}); }

  /// How long NCCL's model expects the held calls to take. They stay held. All ranks must ask,
  /// since NCCL may connect them, and the group must have no raw calls.
  [[nodiscard]] std::chrono::duration<double> estimate(CallSite site = CallSite::current()) const {
    static_assert(detail::if_used<features::estimates, B>, "nccl_cpp: estimate needs NCCL 2.22");
    return level_.estimate({"Group::estimate", site});
  }

  /// Drops the calls made since this group opened; those of the groups around it stay. Does
  /// nothing once the group is over.
  void cancel(CallSite site = CallSite::current()) { level_.cancel({"Group::cancel", site}); }

 private:
  detail::GroupLevel level_;
};

}  // namespace nccl_cpp
