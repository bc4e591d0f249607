#pragma once

#include <algorithm>
#include <forward_list>
#include <mutex>
#include <optional>
#include <string>

#include "nccl_cpp/detail/backend/nccl_api.hpp"
#include "nccl_cpp/detail/backend/options.hpp"

// Translates `Options` and `CallConfig` to NCCL's config structs.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// NCCL keeps the pointer to a communicator's name, so each distinct name is kept for good.
inline const char* keep_name(const std::string& name) {
  static std::mutex mutex;
  static auto* const names = new std::forward_list<std::string>();
  const std::lock_guard<std::mutex> lock(mutex);
  const auto found = std::find(names->begin(), names->end(), name);
  return (found != names->end() ? *found : names->emplace_front(name)).c_str();
}

template <class T>
void set_field(int& field, const std::optional<T>& option) noexcept {
  if (option) field = static_cast<int>(*option);
}

/// Options that the header lacks have been refused by now.
inline NcclConfig to_config([[maybe_unused]] const Options& options) {
#if NCCL_CPP_HAS_NON_BLOCKING
  NcclConfig config = NCCL_CONFIG_INITIALIZER;
  config.blocking = static_cast<int>(options.blocking.value_or(true));
#else
  NcclConfig config{};
#endif
#if NCCL_CPP_HAS_KERNEL_OPTIONS
  set_field(config.minCTAs, options.min_ctas);
  set_field(config.maxCTAs, options.max_ctas);
  set_field(config.cgaClusterSize, options.cga_cluster_size);
  if (!options.net_name.empty()) config.netName = options.net_name.c_str();
#endif
#if NCCL_CPP_HAS_TRAFFIC_CLASS
  set_field(config.trafficClass, options.traffic_class);
#endif
#if NCCL_CPP_HAS_COMM_NAME
  if (!options.comm_name.empty()) config.commName = keep_name(options.comm_name);
#endif
#if NCCL_CPP_DETAIL_SINCE(18)
  set_field(config.splitShare, options.split_share);
#endif
#if NCCL_CPP_DETAIL_SINCE(27)
  set_field(config.shrinkShare, options.shrink_share);
  set_field(config.collnetEnable, options.collnet_enable);
  set_field(config.CTAPolicy, options.cta_policy);
  set_field(config.nvlsCTAs, options.nvls_ctas);
#endif
#if NCCL_CPP_DETAIL_SINCE(28)
  set_field(config.nChannelsPerNetPeer, options.channels_per_net_peer);
  set_field(config.nvlinkCentricSched, options.nvlink_centric_sched);
#endif
#if NCCL_CPP_DETAIL_SINCE(29)
  set_field(config.graphUsageMode, options.graph_usage_mode);
  set_field(config.numRmaCtx, options.rma_contexts);
#endif
#if NCCL_CPP_DETAIL_SINCE(30)
  set_field(config.maxP2pPeers, options.max_p2p_peers);
#endif
#if NCCL_CPP_DETAIL_SINCE(30) && NCCL_VERSION_CODE >= 23007
  set_field(config.graphStreamOrdering, options.graph_stream_ordering);
#endif
#if NCCL_CPP_DETAIL_SINCE(32)
  set_field(config.launchOrderImplicit, options.launch_order_implicit);
  set_field(config.numRmaSig, options.rma_signals);
  set_field(config.rmaEagerInit, options.rma_eager_init);
  set_field(config.hostCftMode, options.host_cft_mode);
  set_field(config.nvlsHostMode, options.nvls_host_mode);
#endif
  return config;
}

#if NCCL_CPP_HAS_CALL_CONFIG
inline ncclCollConfig_t to_config(const CallConfig& given) {
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  set_field(config.minCTAs, given.min_ctas);
  set_field(config.maxCTAs, given.max_ctas);
  set_field(config.nvlsCTAs, given.nvls_ctas);
  set_field(config.cgaClusterSize, given.cga_cluster_size);
  set_field(config.CTAPolicy, given.cta_policy);
  config.algSelection = given.algorithms.c_str();
  config.forceAlgSelection = static_cast<int>(given.force_algorithms);
  config.userProfilerTag = given.profiler_tag;
  config.launchCompletionEvent = given.launch_event;
  config.ext = static_cast<ncclConfigExt_t*>(given.extensions);
  return config;
}
#endif

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
