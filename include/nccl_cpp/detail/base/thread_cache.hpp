#pragma once

#include <utility>

#include "nccl_cpp/detail/base/config.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Lends a thread's spare `T`, so that its vectors allocate only while they warm up.
template <class T>
class ThreadCached {
 public:
  ThreadCached() : value_(slot() != nullptr ? std::exchange(slot(), nullptr) : new T()) {}
  ThreadCached(const ThreadCached&) = delete;
  ThreadCached& operator=(const ThreadCached&) = delete;
  ~ThreadCached() {
    // The slot itself is trivial, and so is still there for the destructors that run after this.
    static thread_local const Cleaner cleaner;
    delete std::exchange(slot(), value_);
  }

  T& operator*() const noexcept { return *value_; }
  T* operator->() const noexcept { return value_; }

 private:
  struct Cleaner {
    ~Cleaner() { delete std::exchange(slot(), nullptr); }
  };
  static T*& slot() noexcept {
    static thread_local T* spare = nullptr;
    return spare;
  }

  T* value_;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
