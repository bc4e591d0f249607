#pragma once

#include <string>

#include "nccl_cpp/backend/linked.hpp"

namespace nccl_cpp {

namespace detail {

template <class B>
const Library& library_of(const Context& context) {
  return context.attempt([]() -> const Library& { return BackendOf<B>::get().library(); });
}

}  // namespace detail

/// The release of the NCCL that is loaded, which may differ from `header_version`.
template <class B = Linked>
Version library_version(CallSite site = CallSite::current()) {
  return detail::library_of<B>({"library_version", site}).version();
}

/// The file that it was loaded from: the program itself if NCCL is linked statically.
template <class B = Linked>
std::string library_path(CallSite site = CallSite::current()) {
  return detail::library_of<B>({"library_path", site}).path();
}

/// Whether the loaded NCCL has a feature. `features` answers the same for the header.
template <class B = Linked>
bool supports(Feature feature, CallSite site = CallSite::current()) {
  return detail::library_of<B>({"supports", site}).has(feature);
}

template <class B = Linked>
bool supports(bool /*constant*/) {
  static_assert(detail::if_used<false, B>, "nccl_cpp: supports takes Feature::x, not features::x");
  return false;
}

/// How many devices `all_devices` would use: 0 if there is no GPU, no driver or no usable NCCL.
template <class B = Linked>
int device_count() noexcept {
  int count = 0;
  detail::quietly([&] { count = detail::BackendOf<B>::get().device_count(); });
  return count;
}

}  // namespace nccl_cpp
