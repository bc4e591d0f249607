#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <type_traits>
#include <vector>

#include "nccl_cpp/detail/base/access.hpp"
#include "nccl_cpp/detail/base/checks.hpp"
#include "nccl_cpp/detail/base/range.hpp"
#include "nccl_cpp/detail/base/refusals.hpp"
#include "nccl_cpp/error.hpp"

namespace nccl_cpp {
namespace detail {

/// In elements.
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
  bool has_offsets = false;  // They were given, not computed.

  /// From any host range of integers, with each part after the one before.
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

/// Part `index` of `count` elements in `parts` runs, of which the first are longer by one.
constexpr Part even_part(std::size_t count, int parts, int index) noexcept {
  const std::size_t least = count / static_cast<std::size_t>(parts);
  const std::size_t longer = count % static_cast<std::size_t>(parts);
  const auto before = static_cast<std::size_t>(index);
  return {before * least + std::min(before, longer),
          least + static_cast<std::size_t>(before < longer)};
}

}  // namespace detail

/// Where each rank's part of a buffer is, in elements. It goes wherever counts do.
class Parts {
 public:
  Parts() noexcept = default;

  /// With each part after the one before.
  template <class Counts = detail::CountList,
            class = decltype(std::begin(std::declval<const Counts&>()))>
  explicit Parts(const Counts& counts, CallSite site = CallSite::current()) {
    state_.read_counts(counts, {"Parts", site});
  }

  /// With each part at its own offset.
  template <class Counts = detail::CountList, class Offsets = detail::CountList>
  static Parts at(const Counts& counts, const Offsets& offsets,
                  CallSite site = CallSite::current()) {
    const detail::Context context{"Parts::at", site};
    Parts result(counts, site);
    std::vector<detail::Part>& parts = result.state_.parts;
    if (static_cast<std::size_t>(std::size(offsets)) != parts.size()) {
      context.refuse("there are ", parts.size(), " counts but ", std::size(offsets), " offsets");
    }
    std::size_t rank = 0;
    for (const auto& offset : offsets) {
      parts[rank].offset = detail::Layout::to_size(offset, "offset of rank", rank, context);
      ++rank;
    }
    result.state_.has_offsets = true;
    return result;
  }

  [[nodiscard]] int ranks() const noexcept { return static_cast<int>(state_.parts.size()); }
  [[nodiscard]] std::size_t count(int rank, CallSite site = CallSite::current()) const {
    return part(rank, {"Parts::count", site}).count;
  }
  [[nodiscard]] std::size_t offset(int rank, CallSite site = CallSite::current()) const {
    return part(rank, {"Parts::offset", site}).offset;
  }
  /// The size of the smallest buffer that holds them all.
  [[nodiscard]] std::size_t extent() const noexcept {
    std::size_t end = 0;
    for (const detail::Part& one : state_.parts)
      end = std::max(end, one.count != 0 ? one.end() : 0);
    return end;
  }

 private:
  friend struct detail::Access;

  [[nodiscard]] detail::Part part(int rank, const detail::Context& context) const {
    if (rank < 0 || rank >= ranks()) context.refuse("there is no rank ", rank, " of ", ranks());
    return state_.parts[static_cast<std::size_t>(rank)];
  }

  detail::Layout state_;
};

/// Shares `count` elements among `ranks`, of which the first get one more than the rest.
inline Parts split_evenly(std::size_t count, int ranks, CallSite site = CallSite::current()) {
  detail::check_rank_count(ranks, 1U << 24U, {"split_evenly", site});
  std::vector<std::size_t> counts;
  counts.reserve(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank)
    counts.push_back(detail::even_part(count, ranks, rank).count);
  return Parts(counts, site);
}

}  // namespace nccl_cpp
