#pragma once

#include <type_traits>

#include "nccl_cpp/detail/call/reduction_argument.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

template <ReductionCode Code>
struct Bitwise {
  template <class T>
  __host__ __device__ T operator()(T a, T b) const {
    static_assert(std::is_integral_v<T> || std::is_enum_v<T>,
                  "nccl_cpp: bit_and, bit_or and bit_xor need integers");
    if constexpr (std::is_enum_v<T>) {
      using Bits = std::underlying_type_t<T>;
      return static_cast<T>((*this)(static_cast<Bits>(a), static_cast<Bits>(b)));
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(Code == ReductionCode::bit_and  ? a & b
                            : Code == ReductionCode::bit_or ? a | b
                                                            : a ^ b);
    } else {
      return a;
    }
  }
};

template <ReductionCode Code>
inline constexpr ReductionCode code_of<Bitwise<Code>> = Code;

struct OrderedSum {
  template <class T>
  __host__ __device__ T operator()(const T& a, const T& b) const {
    return static_cast<T>(a + b);
  }
};

template <>
inline constexpr ReductionCode code_of<OrderedSum> = ReductionCode::ordered_sum;

/// NCCL's reductions for 16-bit integers, which wrap as its own do.
struct Builtin {
  ReductionCode code;

  template <class T>
  __host__ __device__ T operator()(T a, T b) const {
    if (code == ReductionCode::min) return b < a ? b : a;
    if (code == ReductionCode::max) return a < b ? b : a;
    const auto x = static_cast<unsigned>(a);
    const auto y = static_cast<unsigned>(b);
    return static_cast<T>(code == ReductionCode::prod ? x * y : x + y);
  }
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
