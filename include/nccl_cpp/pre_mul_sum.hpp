#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "nccl_cpp/span.hpp"

namespace nccl_cpp {
namespace detail {

/// What a rank multiplies its input by.
struct Factor {
  std::uint64_t bits = 0;
  const void* on_device = nullptr;  // If null, `bits` begin with the value.
};

}  // namespace detail

/// A sum of each rank's input times that rank's own factor. It belongs to no communicator.
template <class T>
class PreMulSum {
  friend struct detail::Access;
  explicit PreMulSum(detail::Factor factor) noexcept : state_(factor) {
    static_assert(detail::if_used<features::pre_mul_sum, T>,
                  "nccl_cpp: pre_mul_sum needs NCCL 2.11");
    static_assert(
        detail::type_of<T> != detail::Type::opaque,
        "nccl_cpp: the factor must have one of NCCL's types, or be a Span of one element");
  }

  detail::Factor state_;
};

/// The sum of each rank's elements times that rank's `factor`, which is copied.
template <class T>
PreMulSum<T> pre_mul_sum(const T& factor) noexcept {
  detail::Factor state;
  std::memcpy(&state.bits, &factor, sizeof factor);
  return detail::Access::make<PreMulSum<T>>(state);
}

/// With a factor in device memory, which is read when the operation runs.
template <class T>
PreMulSum<std::remove_cv_t<T>> pre_mul_sum(Span<T> factor, CallSite site = CallSite::current()) {
  const detail::Context context{"pre_mul_sum", site};
  if (factor.size() != 1) context.refuse("the factor must be 1 element, not ", factor.size());
  if (factor.data() == nullptr) context.refuse("the factor is null");
  return detail::Access::make<PreMulSum<std::remove_cv_t<T>>>(detail::Factor{0, factor.data()});
}

}  // namespace nccl_cpp
