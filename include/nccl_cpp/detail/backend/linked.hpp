#pragma once

#include <string>

#include "nccl_cpp/detail/backend/backend.hpp"
#include "nccl_cpp/detail/backend/cuda_api.hpp"
#include "nccl_cpp/detail/backend/nccl_api.hpp"

// Maps the name `Linked` to its backend.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

// Weak references, so that a program starts on a library that lacks some of these even if it is
// linked with -z now. Unlike a weak declaration, they leave the user's own calls strong.
namespace weak {
#define NCCL_CPP_DETAIL_WEAK(name, Result, ...) \
  [[maybe_unused]] static Result name(__VA_ARGS__) __attribute__((weakref(#name)));
NCCL_CPP_DETAIL_OPTIONAL(NCCL_CPP_DETAIL_WEAK)
#undef NCCL_CPP_DETAIL_WEAK
}  // namespace weak

[[gnu::cold]] inline NcclApi linked_api() {
  NcclApi api;
#define NCCL_CPP_DETAIL_BIND(name, ...) api.name = ::name;
  NCCL_CPP_DETAIL_CORE(NCCL_CPP_DETAIL_BIND)
#undef NCCL_CPP_DETAIL_BIND
#define NCCL_CPP_DETAIL_BIND(name, ...) api.name = weak::name;
  NCCL_CPP_DETAIL_OPTIONAL(NCCL_CPP_DETAIL_BIND)
#undef NCCL_CPP_DETAIL_BIND
  return api;
}

/// The one instance of the backend. The caller's file supplies the functions that it is linked
/// with, so that a program refers only to the libraries whose backends it uses.
NCCL_CPP_DETAIL_API Backend& linked_backend(NcclApi (*nccl)(), CudaApi (*cuda)());

template <>
struct BackendOf<Linked> {
  static Backend& get() { return linked_backend(linked_api, linked_cuda_api); }
};

template <class B>
const Library& library_of(const Context& context) {
  return context.attempt([]() -> const Library& { return BackendOf<B>::get().library(); });
}

template <class B, class Action>
auto with_feature(Feature feature, const Context& context, const Action& action) {
  return context.attempt([&] {
    Backend& backend = BackendOf<B>::get();
    backend.library().require_with_header(feature);
    return action(backend);
  });
}

template <class B>
void set_encryption(const char* key, const Context& context) {
  static_assert(if_used<features::encryption, B>, "nccl_cpp: encryption needs NCCL 2.32");
  with_feature<B>(Feature::encryption, context,
                  [&](Backend& backend) { backend.set_encryption(key); });
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
