#pragma once

#include <cstddef>

#include "nccl_cpp/detail/base/checks.hpp"
#include "nccl_cpp/detail/base/traits.hpp"
#include "nccl_cpp/detail/call/element.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

inline void check_subspan(std::size_t offset, std::size_t count, std::size_t size, CallSite site) {
  if (offset > size || count > size - offset) {
    Context{"subspan", site}.refuse(count, " elements at offset ", offset, " do not fit in ", size);
  }
}

/// A buffer argument with its type erased.
struct Region {
  void* data = nullptr;
  std::size_t count = 0;
  Element element;
  bool writable = false;
  bool is_moved_from = false;  // An empty or moved-from `Buffer`.
  int device = -1;             // Known only for a `Buffer`.
  bool is_allocated = false;   // It lies in a `Buffer`, so its address and size need no check.

  [[nodiscard]] Region part(std::size_t offset, std::size_t length) const noexcept {
    Region result = *this;
    result.data = data == nullptr ? nullptr : static_cast<char*>(data) + offset * element.size;
    result.count = length;
    return result;
  }
};

/// `alignment` is a power of two.
inline void check_region(const Region& region, const char* role, int device, std::size_t alignment,
                         const Context& context) {
  if (region.is_moved_from) context.refuse("the ", role, " is an empty or moved-from Buffer");
  check_same_device(role, region.device, device, context);
  if (region.is_allocated) return;
  const auto address = reinterpret_cast<std::uintptr_t>(region.data);
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(region.count, region.element.size, &bytes) || bytes > max_bytes ||
      address + bytes < address) {
    context.refuse("the size of the ", role, ", ", region.count, " x ", region.element,
                   ", overflows");
  }
  if (address == 0 && bytes != 0) {
    context.refuse("the ", role, " is null but has ", region.count, " elements");
  }
  if ((address & (alignment - 1)) != 0) {
    context.refuse("the ", role, " is not aligned for ", region.element);
  }
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
