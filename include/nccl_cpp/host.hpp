#pragma once

#include "nccl_cpp.hpp"
#include "nccl_cpp/backend/host/host_backend.hpp"

namespace nccl_cpp {

/// The backend for tests: ranks and streams are CPU threads of one process, and device memory is
/// host memory. Any non-negative device index exists; `all_devices` gives four.
struct Host {};

template <>
struct detail::BackendOf<Host> {
  static host::HostBackend& get() { return process::host_backend(); }
};

}  // namespace nccl_cpp
