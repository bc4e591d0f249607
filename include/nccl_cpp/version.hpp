#pragma once

#include <string>

#include "nccl_cpp/detail/base/text.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Holds an NCCL release number, and compares in release order.
struct Version {
  int major = 0;
  int minor = 0;
  int patch = 0;

  /// Decodes `NCCL_VERSION_CODE` or the result of `ncclGetVersion`. The encoding widened in 2.9.
  static constexpr Version from_code(int code) noexcept {
    const int unit = code < 10000 ? 1000 : 10000;
    return {code / unit, code % unit / 100, code % 100};
  }

  friend constexpr bool operator<(Version a, Version b) noexcept {
    if (a.major != b.major) return a.major < b.major;
    return a.minor != b.minor ? a.minor < b.minor : a.patch < b.patch;
  }
  friend constexpr bool operator>(Version a, Version b) noexcept { return b < a; }
  friend constexpr bool operator<=(Version a, Version b) noexcept { return !(b < a); }
  friend constexpr bool operator>=(Version a, Version b) noexcept { return !(a < b); }
  friend constexpr bool operator==(Version a, Version b) noexcept { return a <= b && b <= a; }
  friend constexpr bool operator!=(Version a, Version b) noexcept { return !(a == b); }
};

/// Formats a release, for example as "2.28.3".
inline std::string to_string(Version version) {
  return detail::concat(version.major, ".", version.minor, ".", version.patch);
}

NCCL_CPP_DETAIL_END_NAMESPACE
