#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <vector>

#include "nccl_cpp/detail/base/checks.hpp"

// The counts and offsets of the uneven operations.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// A part of a buffer, in elements.
struct Part {
  std::size_t offset = 0;
  std::size_t count = 0;

  [[nodiscard]] std::size_t end() const noexcept { return offset + count; }
};

/// An element of a braced list of counts, which would otherwise refuse `int` or `size_t` as
/// narrowing.
struct AnyCount {
  template <class T,
            std::enable_if_t<std::is_convertible_v<T, long long> && !std::is_floating_point_v<T>,
                             int> = 0>
  constexpr AnyCount(const T& count) : value(static_cast<long long>(count)) {}

  long long value;
};
using CountList = std::initializer_list<AnyCount>;

struct Layout {
  std::vector<Part> parts;
  bool has_offsets = false;  // The user gave the offsets; they were not computed.

  /// Reads any host range of integers, and puts each part after the one before.
  template <class Counts>
  void read_counts(const Counts& counts, const Context& context) {
    parts.clear();
    has_offsets = false;
    for (const auto& count : counts) {
      parts.push_back({parts.empty() ? 0 : parts.back().end(),
                       to_size(count, "count of rank", parts.size(), context)});
      if (parts.back().end() > PTRDIFF_MAX) context.refuse(refusals::counts_overflow);
    }
  }

  template <class Integer>
  static std::size_t to_size(Integer value, const char* what, std::size_t index,
                             const Context& context) {
    static_assert(std::is_integral_v<Integer> && !std::is_same_v<Integer, bool>,
                  "nccl_cpp: counts and offsets must be a range of integers in host memory");
    if (static_cast<std::uintmax_t>(value) > PTRDIFF_MAX) {
      context.refuse("the ", what, " ", index, " is ", value, ", which is negative or too large");
    }
    return static_cast<std::size_t>(value);
  }
  static std::size_t to_size(AnyCount count, const char* what, std::size_t index,
                             const Context& context) {
    return to_size(count.value, what, index, context);
  }
};

/// Splits `count` elements into `parts` parts and returns part `index`. If they do not divide
/// evenly, the first parts are longer by one.
constexpr Part even_part(std::size_t count, int parts, int index) noexcept {
  const std::size_t least = count / static_cast<std::size_t>(parts);
  const std::size_t longer = count % static_cast<std::size_t>(parts);
  const auto before = static_cast<std::size_t>(index);
  return {before * least + std::min(before, longer),
          least + static_cast<std::size_t>(before < longer)};
}

/// All of those parts.
NCCL_CPP_DETAIL_API Layout even_layout(std::size_t count, int parts, const Context& context);

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
