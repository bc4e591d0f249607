#pragma once

#include "nccl_cpp/detail/backend/linked.hpp"
#include "nccl_cpp/detail/backend/nccl1_backend.hpp"
#include "nccl_cpp/detail/backend/nccl2_backend.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

namespace process {
NCCL_CPP_DETAIL_SHARED inline Backend& linked(NcclApi (*nccl)(), CudaApi (*cuda)()) {
  static auto* const backend = new NcclBackend(nccl(), cuda());
  return *backend;
}
}  // namespace process

NCCL_CPP_DETAIL_API Backend& linked_backend(NcclApi (*nccl)(), CudaApi (*cuda)()) {
  return process::linked(nccl, cuda);
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
