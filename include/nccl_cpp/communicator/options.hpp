#pragma once

#include <chrono>

namespace nccl_cpp {

/// Settings of a communicator.
struct Options {
  /// How long a wait may last before the communicator is aborted and `Timeout` is thrown. Any
  /// chrono duration converts to it; it must be positive.
  std::chrono::duration<double> timeout = std::chrono::minutes(10);
};

}  // namespace nccl_cpp
