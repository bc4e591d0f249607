#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "nccl_cpp/detail/base/environment.hpp"
#include "nccl_cpp/detail/call/rank.hpp"
#include "nccl_cpp/detail/call/registered.hpp"

// Whether NCCL takes a buffer for registered. Each rank picks its protocol by its own buffer alone,
// so a transfer between a registered buffer and another crashes or hangs.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// A capture registers mapped memory whether or not it was registered before, and nothing else.
inline Registered registration_by_capture(Backend& backend, const void* data) {
  const std::string legacy = variable("NCCL_LEGACY_CUDA_REGISTER");
  // This adds memory from cudaMalloc, but only between processes.
  if (!legacy.empty() && legacy != "0") return Registered::perhaps;
  return backend.locate(data).is_mapped ? Registered::by_capture : Registered::no;
}

/// Tells what NCCL makes of a buffer in a call on `stream`.
inline Registered registration_of(const Rank& rank, const void* data, std::size_t bytes,
                                  cudaStream_t stream) {
  Backend& backend = rank.backend;
  if (bytes == 0 || rank.size == 1 || !backend.library().has(Feature::registration))
    return Registered::no;
  if (backend.is_capturing(stream) && variable("NCCL_GRAPH_REGISTER") != "0")
    return registration_by_capture(backend, data);
  if (!rank.attachments.covers(data, bytes) || variable("NCCL_LOCAL_REGISTER") == "0")
    return Registered::no;
  bool is_skipped = false;
  const auto holds_all = [&](const ResourceOp& resource) {
    if (!holds(resource, data, bytes)) return false;
    is_skipped = resource.is_skipped;
    return !is_skipped;
  };
  if (!rank.attachments.any_live(holds_all))
    return is_skipped ? Registered::no : Registered::perhaps;
  return backend.locate(data).is_mapped ? Registered::nccl_memory : Registered::cuda_memory;
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
