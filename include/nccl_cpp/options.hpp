#pragma once

#include <nccl.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "nccl_cpp/detail/base/environment.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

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

/// The fields of `ncclCollConfig_t`, for the collectives of a `Group`. All ranks give the same.
struct CallConfig {
  std::optional<int> min_ctas{};
  std::optional<int> max_ctas{};
  std::optional<int> nvls_ctas{};
  std::optional<int> cga_cluster_size{};
  std::optional<int> cta_policy{};  ///< `NCCL_CTA_POLICY_*` flags.
  std::string algorithms{};         ///< NCCL's selection string; empty lets it choose.
  bool force_algorithms = true;     ///< A selection that cannot be met is an error.
  std::uint64_t profiler_tag = 0;
  cudaEvent_t launch_event = nullptr;  ///< Recorded once the kernel has been launched.
  void* extensions = nullptr;          ///< A vendor's `ncclConfigExt_t` list.
};

NCCL_CPP_DETAIL_END_NAMESPACE
