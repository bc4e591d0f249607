#pragma once

#include <array>
#include <cstddef>

#include "nccl_cpp/features.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

struct FeatureInfo {
  const char* name;
  int minor;  // The minor version of the first NCCL 2 release that has it.
  const char* what;
  int patch = 0;
};

inline constexpr std::array<FeatureInfo, 35> feature_table{{
    {"groups", 0, "groups"},
    {"unsigned_types", 0, "reducing uint8 and uint32"},
    {"native_broadcast", 2, "two-buffer broadcast"},
    {"abort", 4, "abort"},
    {"async_errors", 4, "asynchronous errors"},
    {"send_recv", 7, "send, recv, send_recv, gather, scatter and all_to_all"},
    {"repeated_transfers", 8, "several transfers to or from one peer in one group"},
    {"avg", 10, "avg"},
    {"bfloat16", 10, "reducing bfloat16"},
    {"last_error", 13, "NCCL's last warning"},
    {"group_streams", 13, "several streams for one communicator in one group"},
    {"non_blocking", 14, "non-blocking communicators"},
    {"kernel_options", 17, "the options min_ctas, max_ctas and cga_cluster_size"},
    {"net_name", 17, "the option net_name"},
    {"interrupt", 22, "aborting under a blocked call"},
    {"fp8", 24, "reducing fp8"},
    {"traffic_class", 26, "the option traffic_class"},
    {"comm_name", 27, "the option comm_name"},
    {"native_gather", 28, "native gather, scatter and all_to_all"},
    {"split", 18, "split"},
    {"shrink", 27, "shrink"},
    {"revoke", 28, "revoke", 7},
    {"grow", 29, "grow"},
    {"pre_mul_sum", 11, "pre_mul_sum"},
    {"registration", 19, "registration and NCCL's allocator"},
    {"estimates", 22, "a group's estimate"},
    {"scalable_init", 23, "a start with several ids"},
    {"windows", 28, "windows"},
    {"one_sided", 29, "put, signal, wait_signal and peer_data"},
    {"device_api", 29, "properties and device communicators"},
    {"suspend", 29, "suspend, resume and memory_stats", 7},
    {"parameters", 30, "parameter queries", 4},
    {"call_config", 32, "a CallConfig"},
    {"encryption", 32, "encryption"},
    {"graphs", 9, "a Graph"},
}};

static_assert(feature_table.size() == all_features.size());

constexpr FeatureInfo info(Feature feature) noexcept {
  return feature_table[static_cast<std::size_t>(feature)];
}

constexpr bool release_has(Version release, Feature feature) noexcept {
  return release >= Version{2, info(feature).minor, info(feature).patch};
}

/// Delays a `static_assert` on a feature until the template that needs it is used.
template <bool Present, class... Dependent>
inline constexpr bool if_used = Present;

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
