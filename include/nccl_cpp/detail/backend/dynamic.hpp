#pragma once

#include <string>

#include "nccl_cpp/detail/backend/backend.hpp"
#include "nccl_cpp/detail/backend/cuda_api.hpp"

// Maps the name `Dynamic` to its backend.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE

struct Dynamic;

namespace detail {

/// The one instance of the backend, which loads NCCL on first use.
NCCL_CPP_DETAIL_API Backend& dynamic_backend(CudaApi (*cuda)());

/// Binds the dynamic backend now. An empty `path` means the default.
NCCL_CPP_DETAIL_API void load_nccl(const std::string& path, CudaApi (*cuda)());

template <>
struct BackendOf<Dynamic> {
  static Backend& get() { return dynamic_backend(linked_cuda_api); }
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
