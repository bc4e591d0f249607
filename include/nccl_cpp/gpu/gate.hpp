#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "nccl_cpp/core/deadline.hpp"

namespace nccl_cpp::detail {

/// A call's name and site, which one thread writes while others read.
class CallLabel {
 public:
  void set(const Context& context) noexcept {
    name_.store(context.name, std::memory_order_relaxed);
    file_.store(context.site.file, std::memory_order_relaxed);
    line_.store(context.site.line, std::memory_order_relaxed);
  }
  [[nodiscard]] Context get() const noexcept { return {name_, {file_, line_}}; }
  [[nodiscard]] std::string text() const { return concat(name_.load(), " (", get().site, ")"); }

 private:
  std::atomic<const char*> name_{""};
  std::atomic<const char*> file_{""};
  std::atomic<int> line_{0};
};

enum class Visit : bool { call, free };

/// Taken by whoever is inside the backend with a communicator. It is contended only by an abort
/// or a free, and costs a call one atomic exchange.
class Gate {
 public:
  bool try_lock() noexcept { return !taken_.exchange(true, std::memory_order_acquire); }
  void lock() noexcept {
    Deadline::never().poll([&] { return try_lock(); });
  }
  void unlock() noexcept {
    visit_.store(0, std::memory_order_relaxed);
    taken_.store(false, std::memory_order_release);
  }

  /// Says that the holder is about to make a call that may block, for the monitor to time.
  void begin_visit(const Context& context, Visit kind = Visit::call) noexcept {
    visitor_.set(context);
    visit_.store((visits_ += 2) + static_cast<unsigned>(kind), std::memory_order_release);
  }

  /// Whether a visit is under way that throws if it is interrupted.
  [[nodiscard]] bool is_in_call() const noexcept {
    const std::uint64_t now = visit_;
    return now != 0 && now % 2 == static_cast<unsigned>(Visit::call);
  }

  /// A number that no other visit has, or 0 outside one.
  [[nodiscard]] std::uint64_t visit() const noexcept { return visit_; }
  [[nodiscard]] const CallLabel& visitor() const noexcept { return visitor_; }

 private:
  std::atomic<bool> taken_{false};
  std::atomic<std::uint64_t> visit_{0};
  std::uint64_t visits_ = 0;
  CallLabel visitor_;
};

}  // namespace nccl_cpp::detail
