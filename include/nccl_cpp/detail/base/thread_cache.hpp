#pragma once

#include <utility>

namespace nccl_cpp::detail {

/// Lends a thread's spare `T`, so that its vectors allocate only while they warm up.
template <class T>
class Spare {
 public:
  Spare() : value_(slot() != nullptr ? std::exchange(slot(), nullptr) : new T()) {}
  Spare(const Spare&) = delete;
  Spare& operator=(const Spare&) = delete;
  ~Spare() {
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

}  // namespace nccl_cpp::detail
