#pragma once

// The default backend, and the queries and settings that concern the loaded NCCL as a whole.

#include <string>
#include <vector>

#include "nccl_cpp/detail/boundary.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Selects the default backend, which calls the NCCL that the program is linked with.
struct Linked {};

/// Returns the release of the NCCL that is loaded, which may differ from `header_version`.
template <class B = Linked>
Version library_version(CallSite site = CallSite::current()) {
  return detail::library_of<B>({"library_version", site}).version();
}

/// Returns the file that NCCL was loaded from, which is the program if NCCL is linked statically.
template <class B = Linked>
std::string library_path(CallSite site = CallSite::current()) {
  return detail::library_of<B>({"library_path", site}).path();
}

/// Returns the feature's name, such as "send_recv".
inline std::string to_string(Feature feature) { return detail::info(feature).name; }

/// Returns whether the loaded NCCL has a feature. `features` answers the same for the header.
template <class B = Linked>
bool supports(Feature feature, CallSite site = CallSite::current()) {
  return detail::library_of<B>({"supports", site}).has(feature);
}

template <class B = Linked>
bool supports(bool /*constant*/) {
  static_assert(detail::if_used<false, B>, "nccl_cpp: supports takes Feature::x, not features::x");
  return false;
}

/// Returns the names that `parameter` knows, which are only some of NCCL's variables. It wraps
/// `ncclParamGetAllParameterKeys`, and throws `Unsupported` before NCCL 2.30.4.
template <class B = Linked>
std::vector<std::string> parameter_names(CallSite site = CallSite::current()) {
  static_assert(detail::if_used<features::parameters, B>,
                "nccl_cpp: parameter_names needs NCCL 2.30.4");
  return detail::with_feature<B>(
      Feature::parameters, {"parameter_names", site},
      [](detail::Backend& backend) { return backend.parameter_names(); });
}

/// Returns the value that NCCL uses for a parameter such as "NCCL_DEBUG". It wraps
/// `ncclParamGetParameter`, and throws `InvalidArgument` for a name that NCCL does not know and
/// `Unsupported` before NCCL 2.30.4.
template <class B = Linked>
std::string parameter(const std::string& name, CallSite site = CallSite::current()) {
  static_assert(detail::if_used<features::parameters, B>, "nccl_cpp: parameter needs NCCL 2.30.4");
  return detail::with_feature<B>(Feature::parameters, {"parameter", site},
                                 [&](detail::Backend& backend) { return backend.parameter(name); });
}

/// Makes NCCL encrypt the sockets that it opens in this process from now on, but not the library's
/// own rendezvous. All ranks must pass the same `key`. It wraps `ncclSetEncryption`, and throws
/// `InvalidArgument` if the key has a zero byte and `Unsupported` before NCCL 2.32.
template <class B = Linked>
void enable_encryption(const std::string& key, CallSite site = CallSite::current()) {
  const detail::Context context{"enable_encryption", site};
  if (key.find('\0') != std::string::npos)
    context.refuse("the key has a zero byte, where NCCL would cut it");
  detail::set_encryption<B>(key.c_str(), context);
}

/// Makes NCCL open plain sockets again. It wraps `ncclSetEncryption`, and throws `Unsupported`
/// before NCCL 2.32.
template <class B = Linked>
void disable_encryption(CallSite site = CallSite::current()) {
  detail::set_encryption<B>(nullptr, {"disable_encryption", site});
}

/// Returns how many devices `all_devices` would use, from `cudaGetDeviceCount`. It returns 0 if
/// there is no GPU, no driver or no usable NCCL.
template <class B = Linked>
int device_count() noexcept {
  int count = 0;
  detail::ignore_errors([&] { count = detail::BackendOf<B>::get().device_count(); });
  return count;
}

NCCL_CPP_DETAIL_END_NAMESPACE
