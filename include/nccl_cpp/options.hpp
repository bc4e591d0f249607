#pragma once

#include <chrono>
#include <functional>
#include <limits>
#include <optional>
#include <string>

#include "nccl_cpp/detail/base/environment.hpp"
#include "nccl_cpp/error.hpp"
#include "nccl_cpp/features.hpp"

namespace nccl_cpp {
namespace detail {

/// Not a number if the variable is malformed, which the call that uses it then reports.
inline std::chrono::duration<double> default_timeout() {
  const std::string text = variable("NCCL_CPP_TIMEOUT");
  if (text.empty()) return std::chrono::minutes(10);
  const double seconds = to_decimal(text).value_or(0);
  return std::chrono::duration<double>(seconds > 0 ? seconds
                                                   : std::numeric_limits<double>::quiet_NaN());
}

}  // namespace detail

/// Two functions that mark a range on the calling thread. `<nccl_cpp/nvtx.hpp>` has one for NVTX.
struct Profiler {
  void (*begin)(const char* text) = nullptr;
  void (*end)() = nullptr;
};

/// Settings of a communicator.
struct Options {
  /// How long a call may block before the communicator is aborted and `Timeout` is thrown. Any
  /// positive chrono duration; by default `NCCL_CPP_TIMEOUT` seconds, or else 10 minutes.
  std::chrono::duration<double> timeout = detail::default_timeout();

  // Fields of `ncclConfig_t`, unset if empty. One that the header or library lacks is
  // `Unsupported`.

  std::optional<int> min_ctas{};  ///< Needs `max_ctas` too.
  std::optional<int> max_ctas{};
  std::optional<int> cga_cluster_size{};
  std::string net_name{};
  std::optional<int> traffic_class{};
  std::string comm_name{};
  std::optional<bool> blocking{};  ///< Our calls behave the same either way, but false is slower.

  /// Enforces the timeout on operations that nothing of ours waits for, at an event for each call.
  bool watchdog = false;
  /// Runs on another thread before the watchdog aborts; the results of the operation are lost.
  /// Without one, the error is printed and the process ends with status 1.
  std::function<void(const Error&)> watchdog_handler{};

  /// Compares each call with the other ranks' and inspects its buffers, before the launch.
  /// `NCCL_CPP_CHECK=1` turns it on too. Collectives then block until all ranks have called them.
  bool checked = false;
  /// Gets a range around the launch of each operation, with its size and type.
  Profiler profiler{};

  // The other fields of `ncclConfig_t`, with its values.

  std::optional<bool> split_share{};
  std::optional<bool> shrink_share{};
  std::optional<bool> collnet_enable{};
  std::optional<int> cta_policy{};
  std::optional<int> nvls_ctas{};
  std::optional<int> channels_per_net_peer{};
  std::optional<bool> nvlink_centric_sched{};
  std::optional<int> graph_usage_mode{};
  std::optional<int> rma_contexts{};
  std::optional<int> max_p2p_peers{};
  std::optional<int> graph_stream_ordering{};
  std::optional<bool> launch_order_implicit{};
  std::optional<int> rma_signals{};
  std::optional<bool> rma_eager_init{};
  std::optional<int> host_cft_mode{};
  std::optional<int> nvls_host_mode{};
};

namespace detail {

/// Throws if the variable is malformed.
inline bool is_checked(const Options& options) {
  return switch_is_on("NCCL_CPP_CHECK") || options.checked;
}

inline void check_timeout(std::chrono::duration<double> timeout, const Context& context) {
  if (timeout.count() > 0) return;
  if (!(timeout.count() <= 0) && !(default_timeout().count() > 0)) {
    context.refuse(
        "NCCL_CPP_TIMEOUT must be a positive number of seconds, such as 30 or 0.5, not '",
        variable("NCCL_CPP_TIMEOUT"), "'");
  }
  context.refuse("the timeout must be positive, not ", std::to_string(timeout.count()), " s");
}

/// Calls `visit(feature)` for each feature that the options need.
template <class Visit>
void for_each_need(const Options& options, const Visit& visit) {
  if (options.min_ctas || options.max_ctas || options.cga_cluster_size) {
    visit(Feature::kernel_options);
  }
  if (!options.net_name.empty()) visit(Feature::net_name);
  if (options.traffic_class) visit(Feature::traffic_class);
  if (!options.comm_name.empty()) visit(Feature::comm_name);
  if (options.blocking) visit(Feature::non_blocking);
}

/// Calls `visit(name, first release)` for each option that is set and has no `Feature`.
template <class Visit>
void for_each_tuning(const Options& options, const Visit& visit) {
  if (options.split_share) visit("split_share", Version{2, 18});
  if (options.shrink_share) visit("shrink_share", Version{2, 27});
  if (options.collnet_enable) visit("collnet_enable", Version{2, 27});
  if (options.cta_policy) visit("cta_policy", Version{2, 27});
  if (options.nvls_ctas) visit("nvls_ctas", Version{2, 27});
  if (options.channels_per_net_peer) visit("channels_per_net_peer", Version{2, 28});
  if (options.nvlink_centric_sched) visit("nvlink_centric_sched", Version{2, 28});
  if (options.graph_usage_mode) visit("graph_usage_mode", Version{2, 29});
  if (options.rma_contexts) visit("rma_contexts", Version{2, 29});
  if (options.max_p2p_peers) visit("max_p2p_peers", Version{2, 30});
  if (options.graph_stream_ordering) visit("graph_stream_ordering", Version{2, 30, 7});
  if (options.launch_order_implicit) visit("launch_order_implicit", Version{2, 32});
  if (options.rma_signals) visit("rma_signals", Version{2, 32});
  if (options.rma_eager_init) visit("rma_eager_init", Version{2, 32});
  if (options.host_cft_mode) visit("host_cft_mode", Version{2, 32});
  if (options.nvls_host_mode) visit("nvls_host_mode", Version{2, 32});
}

inline bool has_config(const Options& options) {
  bool is_set = false;
  for_each_need(options, [&](Feature /*feature*/) { is_set = true; });
  for_each_tuning(options, [&](const char* /*name*/, Version /*first*/) { is_set = true; });
  return is_set;
}

}  // namespace detail
}  // namespace nccl_cpp
