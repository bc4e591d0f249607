#pragma once

#include <atomic>

#include "nccl_cpp/core/shared.hpp"

namespace nccl_cpp::detail {

namespace process {
NCCL_CPP_DETAIL_SHARED inline std::atomic<int> dormant_threads{0};
}  // namespace process

/// While this lives, its thread only waits for ranks to end. `Host` needs to know that to prove
/// that no thread is left to make a call.
struct Dormant {
  Dormant() noexcept { ++process::dormant_threads; }
  Dormant(const Dormant&) = delete;
  Dormant& operator=(const Dormant&) = delete;
  ~Dormant() { --process::dormant_threads; }
};

}  // namespace nccl_cpp::detail
