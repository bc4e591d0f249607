#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/traits.hpp"
#include "nccl_cpp/detail/call/layout.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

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

NCCL_CPP_DETAIL_END_NAMESPACE
