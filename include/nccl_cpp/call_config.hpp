#pragma once

#include <nccl.h>

#include <cstdint>
#include <optional>
#include <string>

namespace nccl_cpp {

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

}  // namespace nccl_cpp
