#pragma once

#include <algorithm>
#include <forward_list>
#include <mutex>
#include <string>

#include "nccl_cpp/backend/nccl_api.hpp"
#include "nccl_cpp/core/options.hpp"

namespace nccl_cpp::detail {

/// NCCL keeps the pointer to a communicator's name, so each distinct name is kept for good.
inline const char* keep_name(const std::string& name) {
  static std::mutex mutex;
  static auto* const names = new std::forward_list<std::string>();
  const std::lock_guard<std::mutex> lock(mutex);
  const auto found = std::find(names->begin(), names->end(), name);
  return (found != names->end() ? *found : names->emplace_front(name)).c_str();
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
  config.minCTAs = options.min_ctas.value_or(config.minCTAs);
  config.maxCTAs = options.max_ctas.value_or(config.maxCTAs);
  config.cgaClusterSize = options.cga_cluster_size.value_or(config.cgaClusterSize);
  if (!options.net_name.empty()) config.netName = options.net_name.c_str();
#endif
#if NCCL_CPP_HAS_TRAFFIC_CLASS
  config.trafficClass = options.traffic_class.value_or(config.trafficClass);
#endif
#if NCCL_CPP_HAS_COMM_NAME
  if (!options.comm_name.empty()) config.commName = keep_name(options.comm_name);
#endif
  return config;
}

}  // namespace nccl_cpp::detail
