#pragma once

#include <functional>
#include <optional>
#include <string>

#include "nccl_cpp/detail/bootstrap/root_server.hpp"
#include "nccl_cpp/detail/bootstrap/start.hpp"

namespace nccl_cpp {

/// Starts `rank` of `size` on `device`, which it selects, through one value in a key-value store.
///
/// Rank 0 calls `put` once with a line of text, which holds the job's token. The others call `get`
/// until it leads to rank 0; it should return at once, with an empty string if there is no value
/// yet.
template <class B = Linked>
Communicator<B> from_store(int rank, int size, int device,
                           const std::function<void(const std::string&)>& put,
                           const std::function<std::string()>& get, const Options& options = {},
                           CallSite site = CallSite::current()) {
  const detail::Deadline deadline(options.timeout);
  const detail::Context context{"from_store", site, rank, size};
  detail::check_start(detail::backend_for<B>(context), rank, size, device, options, context);
  if (rank == 0 ? !put : !get) context.refuse("the callback is empty");
  std::optional<detail::RootServer> root_server;
  const auto locate = [&]() -> std::optional<detail::Endpoint> {
    if (rank != 0) {
      const std::string line = detail::trimmed(get());
      return line.empty() ? std::nullopt : std::optional(detail::RootServer::read(line, deadline));
    }
    if (!root_server) {
      put(root_server.emplace(detail::root_addresses(std::nullopt, deadline), deadline).text());
    }
    return root_server->endpoint;
  };
  return detail::start<B>(locate, device, options, context, deadline);
}

}  // namespace nccl_cpp
