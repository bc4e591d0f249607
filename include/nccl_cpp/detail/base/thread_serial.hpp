#pragma once

#include <atomic>
#include <cstdint>

#include "nccl_cpp/detail/base/config.hpp"

namespace nccl_cpp::detail::process {

/// Names the calling thread, from 1. Unlike its id, this is never given to a later one.
NCCL_CPP_DETAIL_SHARED inline std::uint64_t thread_serial() noexcept {
  static std::atomic<std::uint64_t> last{0};
  static thread_local const std::uint64_t own = ++last;
  return own;
}

}  // namespace nccl_cpp::detail::process
