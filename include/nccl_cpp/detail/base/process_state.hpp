#pragma once

#include <pthread.h>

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

}  // namespace nccl_cpp::detail
