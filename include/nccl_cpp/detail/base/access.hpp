#pragma once

#include <utility>

namespace nccl_cpp::detail {

/// Lets the library reach what its public classes keep from users.
struct Access {
  template <class T>
  static constexpr const auto& state(const T& object) noexcept {
    return object.state_;
  }

  template <class T, class State>
  static T make(State state) noexcept {
    return T(std::move(state));
  }
};

}  // namespace nccl_cpp::detail
