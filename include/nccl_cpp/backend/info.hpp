#pragma once

#include "nccl_cpp/backend/linked.hpp"

namespace nccl_cpp {

/// The release of the NCCL that is loaded, which may differ from `header_version`.
template <class B = Linked>
Version library_version(CallSite site = CallSite::current()) {
  return detail::Context{"library_version", site}.attempt(
      [] { return detail::BackendOf<B>::get().version(); });
}

/// How many devices `all_devices` would use: 0 if there is no GPU or no driver.
template <class B = Linked>
int device_count() noexcept {
  int count = 0;
  detail::quietly([&] { count = detail::BackendOf<B>::get().device_count(); });
  return count;
}

}  // namespace nccl_cpp
