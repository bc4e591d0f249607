#pragma once

#include "nccl_cpp/detail/base/process_state.hpp"
#include "nccl_cpp/detail/host/host_backend.hpp"
#include "nccl_cpp/detail/host/instance.hpp"

// The one instance of the simulator.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

NCCL_CPP_DETAIL_API CpuBackend& host_backend() {
  return process::simulator_singleton.get<CpuBackend>([] { return new host::HostBackend(); });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
