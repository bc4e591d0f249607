#pragma once

#include "nccl_cpp/detail/backend/backend.hpp"

// Maps the name `Host` to the simulator.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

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
