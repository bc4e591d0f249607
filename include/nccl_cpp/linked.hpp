#pragma once

#include "nccl_cpp/detail/backend/nccl1_backend.hpp"
#include "nccl_cpp/detail/backend/nccl2_backend.hpp"

namespace nccl_cpp {
namespace detail {

// Weak references, so that a program starts on a library that lacks some of these even if it is
// linked with -z now. Unlike a weak declaration, they leave the user's own calls strong.
namespace weak {
#define NCCL_CPP_DETAIL_WEAK(name, Result, ...) \
  [[maybe_unused]] static Result name(__VA_ARGS__) __attribute__((weakref(#name)));
NCCL_CPP_DETAIL_OPTIONAL(NCCL_CPP_DETAIL_WEAK)
#undef NCCL_CPP_DETAIL_WEAK
}  // namespace weak

inline NcclApi linked_api() {
  NcclApi api;
#define NCCL_CPP_DETAIL_BIND(name, ...) api.name = ::name;
  NCCL_CPP_DETAIL_CORE(NCCL_CPP_DETAIL_BIND)
#undef NCCL_CPP_DETAIL_BIND
#define NCCL_CPP_DETAIL_BIND(name, ...) api.name = weak::name;
  NCCL_CPP_DETAIL_OPTIONAL(NCCL_CPP_DETAIL_BIND)
#undef NCCL_CPP_DETAIL_BIND
  return api;
}

namespace process {
NCCL_CPP_DETAIL_SHARED inline NcclBackend& linked_backend() {
  static auto* const backend = new NcclBackend(linked_api());
  return *backend;
}
}  // namespace process

}  // namespace detail

/// The default backend: the NCCL that the program is linked with.
struct Linked {};

template <>
struct detail::BackendOf<Linked> {
  static NcclBackend& get() { return process::linked_backend(); }
};

}  // namespace nccl_cpp
