#pragma once

#include <type_traits>

#include "nccl_cpp/detail/backend/backend.hpp"
#include "nccl_cpp/detail/base/access.hpp"
#include "nccl_cpp/detail/base/refusals.hpp"

namespace nccl_cpp {

template <class B>
class Communicator;

namespace detail {

/// Where a `Stream`, `Event` or `Buffer` is made: a device index, or a communicator's device.
template <class B>
class Placement {
 public:
  Placement(int device) noexcept : place_{-1, 0, device} {}

  template <class Other>
  Placement(const Communicator<Other>& comm) noexcept : valid_(Access::state(comm) != nullptr) {
    static_assert(std::is_same_v<Other, B>, "nccl_cpp: the communicator has another backend");
    if (valid_) place_ = *Access::state(comm);
  }

  [[nodiscard]] int device() const noexcept { return place_.device; }

  /// Returns `make(backend, context)`, run with the device selected.
  template <class Make>
  auto create(const char* name, CallSite site, const Make& make) const {
    const Context context{name, site, place_.rank, place_.size};
    if (!valid_) context.refuse(refusals::empty_communicator);
    return context.attempt([&] {
      Backend& backend = BackendOf<B>::get();
      check_device(backend, device(), context);
      const DeviceGuard guard(backend, device());
      return make(backend, context);
    });
  }

 private:
  Membership place_{-1, 0, -1};
  bool valid_ = true;
};

}  // namespace detail
}  // namespace nccl_cpp
