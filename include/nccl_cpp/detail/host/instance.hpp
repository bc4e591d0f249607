#pragma once

#include <cstdint>

#include "nccl_cpp/detail/backend/backend.hpp"
#include "nccl_cpp/host_fault.hpp"
#include "nccl_cpp/host_stats.hpp"

// Maps the name `Host` to the simulator.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// What the public headers need of the simulator.
class HostInterface : public CpuBackend {
 public:
  using CpuBackend::CpuBackend;

  /// Makes the `nth_call` of `comm` from now go wrong.
  virtual void inject(ncclComm_t comm, HostFault fault, std::uint64_t nth_call) = 0;
  virtual HostStats stats() = 0;
};

NCCL_CPP_DETAIL_API CpuBackend& host_backend();

template <>
struct BackendOf<Host> {
  static CpuBackend& get() { return host_backend(); }
};

template <>
struct HostOf<Host> {
  using Type = CpuBackend;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
