#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "nccl_cpp/data_type.hpp"
#include "nccl_cpp/detail/base/access.hpp"
#include "nccl_cpp/error.hpp"
#include "nccl_cpp/features.hpp"

namespace nccl_cpp {
namespace detail {

/// Those before `none` have the values of `ncclRedOp_t`, of which old headers name only some.
enum class ReductionCode : std::uint8_t {
  sum,
  prod,
  max,
  min,
  avg,
  none,
  any,
  all,
  pre_mul_sum,
  bit_and,
  bit_or,
  bit_xor,
  ordered_sum,
  custom
};

constexpr const char* name(ReductionCode code) noexcept {
  constexpr std::array<const char*, 14> names{
      "sum", "prod",        "max",     "min",    "avg",     "none",        "any",
      "all", "pre_mul_sum", "bit_and", "bit_or", "bit_xor", "ordered_sum", "custom"};
  return names[static_cast<std::size_t>(code)];
}

/// Whether a built-in reduction makes sense for a type.
constexpr bool suits(ReductionCode code, Type type) noexcept {
  if (is_complex(type)) return code == ReductionCode::sum || code == ReductionCode::avg;
  return (code == ReductionCode::any || code == ReductionCode::all) == (type == Type::boolean);
}

template <ReductionCode Code>
struct ReductionTag {};

}  // namespace detail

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

}  // namespace nccl_cpp
