#pragma once

#include <nccl.h>

#include <optional>

namespace nccl_cpp::detail {

/// Gives NCCL's id a class name. An `optional` of a struct without one crashes nvcc 13.0.
struct NamedId : ncclUniqueId {
  NamedId(const ncclUniqueId& id = {}) noexcept : ncclUniqueId(id) {}
};

using MaybeId = std::optional<NamedId>;

}  // namespace nccl_cpp::detail
