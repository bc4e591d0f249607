#pragma once

#include <cstddef>
#include <exception>
#include <optional>
#include <utility>

#include "nccl_cpp/backend/linked.hpp"
#include "nccl_cpp/communicator/group_launch.hpp"
#include "nccl_cpp/core/spare.hpp"
#include "nccl_cpp/gpu/wait.hpp"

namespace nccl_cpp {
namespace detail {

/// One level of a thread's nested groups. The outermost owns the queue; the others mark it.
template <class = void>
class LazyGroupLevel {
 public:
  LazyGroupLevel(Backend& backend, CallSite site) : backend_(backend), site_(site) {
    if (process::open_queue == nullptr) own_queue_.emplace();
    queue_ = own_queue_ ? &**own_queue_ : process::open_queue;
    Context{"Group", site}.attempt([&] { backend.group_start(); });
    calls_ = queue_->calls.size();
    ranks_ = queue_->ranks.size();
    outer_ = std::exchange(queue_->innermost, this);
    process::open_queue = queue_;
  }
  LazyGroupLevel(const LazyGroupLevel&) = delete;
  LazyGroupLevel& operator=(const LazyGroupLevel&) = delete;
  ~LazyGroupLevel() noexcept(false) {  // NOLINT(bugprone-exception-escape): a failed launch throws.
    if (queue_ == nullptr) return;
    const Context context{"Group", site_};
    if (std::uncaught_exceptions() > exceptions_) {
      quietly([&] { cancel(context); });
    } else if (queue_->innermost != this) {
      cancel(context);
      context.refuse("destroyed before a Group nested in it, so both were cancelled");
    } else {
      end(context);
    }
  }

  void end(const Context& context) {
    if (queue_ == nullptr) context.refuse("the group has already ended or been cancelled");
    check_thread(context);
    if (queue_->innermost != this) {
      context.refuse("the Group nested in it (", queue_->innermost->site_, ") is still open");
    }
    Queue& queue = leave();
    if (outer_ != nullptr) {
      context.attempt([&] { backend_.group_end(); });
      return;
    }
    try {
      launch_queue(queue, backend_, context);
      wait_for_barriers(queue);
    } catch (...) {
      stop_failed(queue.ranks);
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
    if (outer_ == nullptr) process::open_queue = nullptr;
    return *std::exchange(queue_, nullptr);
  }

  void drop() noexcept {
    Queue& queue = leave();
    quietly([&] { backend_.group_end(); });
    queue.truncate(calls_, ranks_);
    if (outer_ == nullptr) clear(queue);
  }

  /// Also releases the owners that died inside the group.
  void clear(Queue& queue) noexcept {
    queue.truncate(0, 0);
    queue.kept.clear();
    own_queue_.reset();
    sweep();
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
  std::optional<Spare<Queue>> own_queue_;
  Queue* queue_ = nullptr;  // Null once ended or cancelled.
  LazyGroupLevel* outer_ = nullptr;
  std::size_t calls_ = 0;
  std::size_t ranks_ = 0;
};
using GroupLevel = LazyGroupLevel<>;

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
      : level_(detail::Context{"Group", site}.attempt(
                   []() -> detail::Backend& { return detail::BackendOf<B>::get(); }),
               site) {}
  Group(const Group&) = delete;             // nccl_cpp: a Group belongs to its scope
  Group& operator=(const Group&) = delete;  // nccl_cpp: a Group belongs to its scope

  /// Ends the group before its scope does.
  void end(CallSite site = CallSite::current()) { level_.end({"Group::end", site}); }

  /// Drops the calls made since this group opened; those of the groups around it stay. Does
  /// nothing once the group is over.
  void cancel(CallSite site = CallSite::current()) { level_.cancel({"Group::cancel", site}); }

 private:
  detail::GroupLevel level_;
};

}  // namespace nccl_cpp
