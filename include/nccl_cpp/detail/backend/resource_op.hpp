#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "nccl_cpp/detail/base/config.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// A change to one rank of a communicator that is on no stream. NCCL may write the result late.
struct ResourceOp {
  enum class Kind : std::uint8_t { registration, window, device_communicator, suspend, resume };

  Kind kind;
  void* data = nullptr;  // The memory to register.
  std::size_t bytes = 0;
  int flags = 0;
  /// A device communicator's requirements. This also owns the device communicator.
  std::shared_ptr<void> requirements{};
  void* handle = nullptr;    // The result, or where a device communicator goes.
  std::uint64_t number = 0;  // The collective that made a window, which is the same on all ranks.
  bool is_skipped = false;   // A registration that NCCL has not been told of.
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
