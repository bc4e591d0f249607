#pragma once

#include <cstddef>
#include <exception>
#include <thread>
#include <vector>

#include "nccl_cpp/communicator/communicator.hpp"

namespace nccl_cpp {

/// `comms[i].split(colors[i], keys[i])` for one thread that drives several ranks, whose splits
/// wait for each other. With no keys, the ranks keep their order.
template <class B>
std::vector<Communicator<B>> split(const std::vector<Communicator<B>>& comms,
                                   const std::vector<int>& colors,
                                   const std::vector<int>& keys = {},
                                   CallSite site = CallSite::current()) {
  static_assert(detail::if_used<features::split, B>, "nccl_cpp: split needs NCCL 2.18");
  if (colors.size() != comms.size() || (!keys.empty() && keys.size() != comms.size())) {
    detail::Context{"split", site}.refuse("there are ", comms.size(), " communicators but ",
                                          colors.size(), " colors and ", keys.size(), " keys");
  }
  for (std::size_t i = 0; i < comms.size(); ++i) {
    const detail::RankPtr& rank = detail::Access::state(comms[i]);
    const detail::Context context = detail::context_of(rank, "split", site);
    detail::check_split(rank, colors[i], detail::inherited_options(*rank), context);
  }
  std::vector<Communicator<B>> children(comms.size());
  std::vector<std::exception_ptr> errors(comms.size());
  std::vector<std::thread> threads;
  threads.reserve(comms.size());
  for (std::size_t i = 0; i < comms.size(); ++i) {
    threads.emplace_back([&, i] {
      try {
        children[i] = comms[i].split(colors[i], keys.empty() ? 0 : keys[i], site);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return children;
}

}  // namespace nccl_cpp
