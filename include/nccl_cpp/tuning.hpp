#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "nccl_cpp/communicator.hpp"
#include "nccl_cpp/detail/call/tuning.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Times an `all_reduce` of `bytes` of floats in a `SymmetricBuffer` with several numbers of thread
/// blocks, and returns the options of `comm` with the best of them, for a `split` or a new
/// communicator. All ranks make the same choice, by the slowest rank's times. It sets `min_ctas`,
/// `max_ctas` and `cga_cluster_size`, but changes nothing if no setting gains 5%, if there is one
/// rank, or if NCCL makes no windows.
///
/// Besides the settings of `comm`, it tries at most `max_ctas` blocks, from 1 to 64. Without that
/// argument, the limit is 64 divided by the ranks that share a GPU, or the `max_ctas` of `comm` if
/// that is lower.
///
/// All ranks must call it, and it blocks while it makes and closes a split for each setting. All
/// throw `InvalidArgument` if their arguments differ or are out of range, as 0 bytes are. It also
/// throws that inside a `Group` or the capture of a `Graph`, and what `split` and `SymmetricBuffer`
/// throw.
template <class B>
[[nodiscard]] Options tune_symmetric(const Communicator<B>& comm, std::size_t bytes,
                                     std::optional<int> max_ctas = std::nullopt,
                                     CallSite site = CallSite::current()) {
  return detail::CtaSearch<B>(detail::only(comm), bytes, {"tune_symmetric", site}).run(max_ctas);
}

/// Tunes in the same way for one thread that drives several ranks, and returns the options of the
/// first. It also throws `InvalidArgument` unless the ranks are of one communicator.
template <class B>
[[nodiscard]] Options tune_symmetric(const std::vector<Communicator<B>>& comms, std::size_t bytes,
                                     std::optional<int> max_ctas = std::nullopt,
                                     CallSite site = CallSite::current()) {
  return detail::CtaSearch<B>(comms, bytes, {"tune_symmetric", site}).run(max_ctas);
}

NCCL_CPP_DETAIL_END_NAMESPACE
