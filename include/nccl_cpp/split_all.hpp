#pragma once

#include <cstddef>
#include <vector>

#include "nccl_cpp/communicator.hpp"
#include "nccl_cpp/detail/base/checks.hpp"
#include "nccl_cpp/detail/base/threads.hpp"

namespace nccl_cpp {

/// `comms[i].split(colors[i], keys[i])` for one thread that drives several ranks, whose splits
/// wait for each other. With no keys, the ranks keep their order.
template <class B>
std::vector<Communicator<B>> split(const std::vector<Communicator<B>>& comms,
                                   const std::vector<int>& colors,
                                   const std::vector<int>& keys = {},
                                   CallSite site = CallSite::current()) {
  const detail::Context context{"split", site};
  detail::check_one_each(comms.size(), colors.size(), "colors", context);
  if (!keys.empty()) detail::check_one_each(comms.size(), keys.size(), "keys", context);
  for (std::size_t i = 0; i < comms.size(); ++i) {
    const detail::RankPtr& rank = detail::Access::state(comms[i]);
    const detail::Context of_rank = detail::context_of(rank, "split", site);
    detail::check_split(rank, colors[i], detail::inherited_options(*rank), of_rank);
  }
  std::vector<Communicator<B>> children(comms.size());
  context.attempt([&] {
    detail::run_together(comms.size(), [&](std::size_t i) {
      children[i] = comms[i].split(colors[i], keys.empty() ? 0 : keys[i], site);
    });
  });
  return children;
}

}  // namespace nccl_cpp
