#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

#include "nccl_cpp/detail/base/config.hpp"

namespace nccl_cpp::detail {

/// The one `T` of this process. A forked child gets a new one, since the threads that looked after
/// the parent's, and may have held its locks, do not exist there. None is ever destroyed.
template <class T>
class PerProcess {
 public:
  /// `renew_in_child` calls `renew` on this object.
  explicit PerProcess(void (*renew_in_child)()) {
    pthread_atfork(nullptr, nullptr, renew_in_child);
  }

  [[nodiscard]] T& get() const noexcept { return current_->value; }
  void renew() { current_ = new Node{{}, current_}; }

 private:
  struct Node {
    T value;
    Node* inherited;
  };
  Node* current_ = new Node{{}, nullptr};
};

namespace process {
/// Names the calling thread, from 1. Unlike its id, this is never given to a later one.
NCCL_CPP_DETAIL_SHARED inline std::uint64_t thread_serial() noexcept {
  static std::atomic<std::uint64_t> last{0};
  static thread_local const std::uint64_t own = ++last;
  return own;
}
}  // namespace process

}  // namespace nccl_cpp::detail
