#pragma once

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdint>

#include "nccl_cpp/detail/base/config.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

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
/// Numbers the calling thread, from 1. Unlike a thread id, the number is never reused.
NCCL_CPP_DETAIL_SHARED inline std::uint64_t thread_serial() noexcept {
  static std::atomic<std::uint64_t> last{0};
  static thread_local const std::uint64_t own = ++last;
  return own;
}
}  // namespace process

// Only position-independent code can be in a library that `dlclose` would unmap.
#if defined(__PIC__) && !defined(__PIE__)

inline bool keep_loaded(const void* address) noexcept {
  Dl_info file{};
  if (dladdr(address, &file) == 0) return false;
  if (dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) != nullptr) return true;
  /// The file is the program itself. Clear the error, which the program's next check must not find.
  dlerror();
  return false;
}

/// A library that includes nccl_cpp stays loaded. Its threads run on, and process-wide state keeps
/// its backends, exit handlers and call sites. Being hidden, this exists once in each library.
[[gnu::visibility("hidden")]] inline const bool stays_loaded = keep_loaded(&stays_loaded);

#endif

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
