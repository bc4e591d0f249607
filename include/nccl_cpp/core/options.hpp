#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "nccl_cpp/core/features.hpp"

namespace nccl_cpp {

/// Settings of a communicator.
struct Options {
  /// How long a wait may last before the communicator is aborted and `Timeout` is thrown. Any
  /// chrono duration converts to it; it must be positive.
  std::chrono::duration<double> timeout = std::chrono::minutes(10);

  // Fields of `ncclConfig_t`, unset if empty. One that the header or library lacks is
  // `Unsupported`.

  std::optional<int> min_ctas{};  ///< Needs `max_ctas` too.
  std::optional<int> max_ctas{};
  std::optional<int> cga_cluster_size{};
  std::string net_name{};
  std::optional<int> traffic_class{};
  std::string comm_name{};
};

namespace detail {

/// Calls `visit(feature)` for each feature that the options need.
template <class Visit>
void for_each_need(const Options& options, const Visit& visit) {
  if (options.min_ctas || options.max_ctas || options.cga_cluster_size) {
    visit(Feature::kernel_options);
  }
  if (!options.net_name.empty()) visit(Feature::net_name);
  if (options.traffic_class) visit(Feature::traffic_class);
  if (!options.comm_name.empty()) visit(Feature::comm_name);
}

inline bool has_config(const Options& options) {
  bool any = false;
  for_each_need(options, [&](Feature /*feature*/) { any = true; });
  return any;
}

}  // namespace detail
}  // namespace nccl_cpp
