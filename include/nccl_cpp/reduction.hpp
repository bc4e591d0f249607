#pragma once

#include <cstring>
#include <type_traits>

#include "nccl_cpp/data_type.hpp"
#include "nccl_cpp/detail/call/reduction_code.hpp"
#include "nccl_cpp/span.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// NCCL's reductions. Integers wrap.
inline constexpr detail::ReductionTag<detail::ReductionCode::sum> sum{};
inline constexpr detail::ReductionTag<detail::ReductionCode::prod> prod{};
inline constexpr detail::ReductionTag<detail::ReductionCode::max> max{};
inline constexpr detail::ReductionTag<detail::ReductionCode::min> min{};
/// Integers are summed in their own width and then divided towards zero. Floating-point values
/// are scaled by 1 / ranks, in their own precision, and then summed.
inline constexpr detail::ReductionTag<detail::ReductionCode::avg> avg{};
/// For `bool`.
inline constexpr detail::ReductionTag<detail::ReductionCode::any> any{};
inline constexpr detail::ReductionTag<detail::ReductionCode::all> all{};

/// A reduction chosen at run time.
class Reduction {
 public:
  template <detail::ReductionCode Code>
  constexpr Reduction(detail::ReductionTag<Code> /*tag*/) noexcept : state_(Code) {
    static_assert(Code != detail::ReductionCode::avg || features::avg,
                  "nccl_cpp: avg needs NCCL 2.10");
  }

  /// Throws `InvalidArgument` unless `op` is one of NCCL's built-in operators.
  explicit Reduction(ncclRedOp_t op, CallSite site = CallSite::current())
      : state_(static_cast<detail::ReductionCode>(op)) {
    if (static_cast<unsigned>(op) >= static_cast<unsigned>(detail::ReductionCode::none)) {
      detail::Context{"Reduction", site}.refuse(static_cast<int>(op),
                                                " is not a built-in ncclRedOp_t");
    }
  }

  /// "sum", "prod" and so on.
  [[nodiscard]] constexpr const char* name() const noexcept { return detail::name(state_); }

  friend constexpr bool operator==(Reduction a, Reduction b) noexcept {
    return a.state_ == b.state_;
  }
  friend constexpr bool operator!=(Reduction a, Reduction b) noexcept { return !(a == b); }

 private:
  friend struct detail::Access;
  detail::ReductionCode state_;
};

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

NCCL_CPP_DETAIL_END_NAMESPACE
