#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "nccl_cpp/declarations.hpp"
#include "nccl_cpp/feature_macros.hpp"
#include "nccl_cpp/version.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// The release of the `nccl.h` in use. NCCL 1 does not tell which it is, and counts as 1.0.0.
#if NCCL_CPP_HAS_GROUPS
inline constexpr Version header_version{NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH};
#else
inline constexpr Version header_version{1, 0, 0};
#endif

/// What the NCCL and CUDA headers in use offer. docs/versions.md says what each one decides.
namespace features {
inline constexpr bool groups = NCCL_CPP_HAS_GROUPS != 0;
inline constexpr bool unsigned_types = NCCL_CPP_HAS_UNSIGNED_TYPES != 0;
inline constexpr bool native_broadcast = NCCL_CPP_HAS_NATIVE_BROADCAST != 0;
inline constexpr bool abort = NCCL_CPP_HAS_ABORT != 0;
inline constexpr bool async_errors = NCCL_CPP_HAS_ASYNC_ERRORS != 0;
inline constexpr bool send_recv = NCCL_CPP_HAS_SEND_RECV != 0;
inline constexpr bool repeated_transfers = NCCL_CPP_HAS_REPEATED_TRANSFERS != 0;
inline constexpr bool avg = NCCL_CPP_HAS_AVG != 0;
inline constexpr bool bfloat16 = NCCL_CPP_HAS_BFLOAT16 != 0;
inline constexpr bool last_error = NCCL_CPP_HAS_LAST_ERROR != 0;
inline constexpr bool group_streams = NCCL_CPP_HAS_GROUP_STREAMS != 0;
inline constexpr bool non_blocking = NCCL_CPP_HAS_NON_BLOCKING != 0;
inline constexpr bool kernel_options = NCCL_CPP_HAS_KERNEL_OPTIONS != 0;
inline constexpr bool net_name = NCCL_CPP_HAS_NET_NAME != 0;
inline constexpr bool interrupt = NCCL_CPP_HAS_INTERRUPT != 0;
inline constexpr bool fp8 = NCCL_CPP_HAS_FP8 != 0;
inline constexpr bool traffic_class = NCCL_CPP_HAS_TRAFFIC_CLASS != 0;
inline constexpr bool comm_name = NCCL_CPP_HAS_COMM_NAME != 0;
inline constexpr bool native_gather = NCCL_CPP_HAS_NATIVE_GATHER != 0;
inline constexpr bool split = NCCL_CPP_HAS_SPLIT != 0;
inline constexpr bool shrink = NCCL_CPP_HAS_SHRINK != 0;
inline constexpr bool revoke = NCCL_CPP_HAS_REVOKE != 0;
inline constexpr bool grow = NCCL_CPP_HAS_GROW != 0;
inline constexpr bool pre_mul_sum = NCCL_CPP_HAS_PRE_MUL_SUM != 0;
inline constexpr bool registration = NCCL_CPP_HAS_REGISTRATION != 0;
inline constexpr bool estimates = NCCL_CPP_HAS_ESTIMATES != 0;
inline constexpr bool scalable_init = NCCL_CPP_HAS_SCALABLE_INIT != 0;
inline constexpr bool windows = NCCL_CPP_HAS_WINDOWS != 0;
inline constexpr bool one_sided = NCCL_CPP_HAS_ONE_SIDED != 0;
inline constexpr bool device_api = NCCL_CPP_HAS_DEVICE_API != 0;
inline constexpr bool suspend = NCCL_CPP_HAS_SUSPEND != 0;
inline constexpr bool parameters = NCCL_CPP_HAS_PARAMETERS != 0;
inline constexpr bool call_config = NCCL_CPP_HAS_CALL_CONFIG != 0;
inline constexpr bool encryption = NCCL_CPP_HAS_ENCRYPTION != 0;
inline constexpr bool graphs = NCCL_CPP_HAS_GRAPHS != 0;
}  // namespace features

/// Lists the names in `features`, for asking the loaded library through `supports`.
enum class Feature : std::uint8_t {
  groups,
  unsigned_types,
  native_broadcast,
  abort,
  async_errors,
  send_recv,
  repeated_transfers,
  avg,
  bfloat16,
  last_error,
  group_streams,
  non_blocking,
  kernel_options,
  net_name,
  interrupt,
  fp8,
  traffic_class,
  comm_name,
  native_gather,
  split,
  shrink,
  revoke,
  grow,
  pre_mul_sum,
  registration,
  estimates,
  scalable_init,
  windows,
  one_sided,
  device_api,
  suspend,
  parameters,
  call_config,
  encryption,
  graphs,
};

/// Holds every `Feature`, for use in a loop.
inline constexpr auto all_features = [] {
  std::array<Feature, static_cast<std::size_t>(Feature::graphs) + 1> all{};
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Feature>(i);
  return all;
}();

NCCL_CPP_DETAIL_END_NAMESPACE
