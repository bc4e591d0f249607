#pragma once

namespace nccl_cpp::detail {

/// Lets the library read what its public classes keep from users.
struct Access {
  template <class T>
  static constexpr const auto& state(const T& object) noexcept {
    return object.state_;
  }
};

}  // namespace nccl_cpp::detail
