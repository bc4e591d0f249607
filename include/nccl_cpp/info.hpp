#pragma once

#include <string>
#include <vector>

#include "nccl_cpp/detail/boundary.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// The default backend: the NCCL that the program is linked with.
struct Linked {};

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

/// Its name, such as "send_recv".
inline std::string to_string(Feature feature) { return detail::info(feature).name; }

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

/// The names that `parameter` knows. NCCL registers only some of its variables there.
template <class B = Linked>
std::vector<std::string> parameter_names(CallSite site = CallSite::current()) {
  static_assert(detail::if_used<features::parameters, B>,
                "nccl_cpp: parameter_names needs NCCL 2.30.4");
  return detail::with_feature<B>(
      Feature::parameters, {"parameter_names", site},
      [](detail::Backend& backend) { return backend.parameter_names(); });
}

/// The value that NCCL uses for a parameter such as "NCCL_DEBUG".
template <class B = Linked>
std::string parameter(const std::string& name, CallSite site = CallSite::current()) {
  static_assert(detail::if_used<features::parameters, B>, "nccl_cpp: parameter needs NCCL 2.30.4");
  return detail::with_feature<B>(Feature::parameters, {"parameter", site},
                                 [&](detail::Backend& backend) { return backend.parameter(name); });
}

/// Has NCCL encrypt the sockets that this process opens from now on, with a key that all ranks
/// share.
template <class B = Linked>
void enable_encryption(const std::string& key, CallSite site = CallSite::current()) {
  const detail::Context context{"enable_encryption", site};
  if (key.find('\0') != std::string::npos)
    context.refuse("the key has a zero byte, where NCCL would cut it");
  detail::set_encryption<B>(key.c_str(), context);
}

/// Has it open plain ones again.
template <class B = Linked>
void disable_encryption(CallSite site = CallSite::current()) {
  detail::set_encryption<B>(nullptr, {"disable_encryption", site});
}

/// How many devices `all_devices` would use: 0 if there is no GPU, no driver or no usable NCCL.
template <class B = Linked>
int device_count() noexcept {
  int count = 0;
  detail::ignore_errors([&] { count = detail::BackendOf<B>::get().device_count(); });
  return count;
}

NCCL_CPP_DETAIL_END_NAMESPACE
