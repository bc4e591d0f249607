#pragma once

#include "nccl_cpp/detail/backend/linked.hpp"
#include "nccl_cpp/detail/backend/nccl1_backend.hpp"
#include "nccl_cpp/detail/backend/nccl2_backend.hpp"
#include "nccl_cpp/detail/base/process_state.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

NCCL_CPP_DETAIL_API Backend& linked_backend(NcclApi (*nccl)(), CudaApi (*cuda)()) {
  return process::linked_singleton.get<Backend>([&] { return new NcclBackend(nccl(), cuda()); });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
