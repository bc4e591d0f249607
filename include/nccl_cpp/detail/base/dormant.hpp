#pragma once

#include <atomic>

#include "nccl_cpp/detail/base/config.hpp"
#include "nccl_cpp/detail/base/process_state.hpp"

namespace nccl_cpp::detail {

namespace process {
NCCL_CPP_DETAIL_SHARED inline std::atomic<int>& joining_threads() {
  static PerProcess<std::atomic<int>> count([] { count.renew(); });
  return count.get();
}
}  // namespace process

/// While this lives, its thread only waits for ranks to end. `Host` needs to know that to prove
/// that no thread is left to make a call.
struct JoiningThread {
  JoiningThread() { ++count; }
  JoiningThread(const JoiningThread&) = delete;
  JoiningThread& operator=(const JoiningThread&) = delete;
  ~JoiningThread() { --count; }

  std::atomic<int>& count = process::joining_threads();
};

}  // namespace nccl_cpp::detail
