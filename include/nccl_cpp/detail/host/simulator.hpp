#pragma once

#include "nccl_cpp/detail/host/host_backend.hpp"
#include "nccl_cpp/detail/host/instance.hpp"

// The one instance of the simulator.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

namespace process {
NCCL_CPP_DETAIL_SHARED inline host::HostBackend& simulator() {
  static auto* const backend = new host::HostBackend();
  return *backend;
}
}  // namespace process

NCCL_CPP_DETAIL_API CpuBackend& host_backend() { return process::simulator(); }

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
