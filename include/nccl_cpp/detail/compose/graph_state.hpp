#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "nccl_cpp/detail/runtime/registry.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// What a `Graph` owns. The ranks do not keep their communicators open.
struct GraphState : CaptureState {
  /// The collectives that it has of one rank.
  struct Share {
    std::uint64_t first;
    std::size_t count;
  };

  explicit GraphState(const Rank& rank)
      : CaptureState{std::make_shared<GraphExec>(rank.backend)}, runtime(rank.runtime) {}
  GraphState(const GraphState&) = delete;
  GraphState& operator=(const GraphState&) = delete;
  ~GraphState() {
    if (!ranks.empty() && ranks.front()->is_inherited()) return;
    // As for memory, that is left until no rank's kernel is running on the device.
    if (exec->handle != nullptr)
      runtime.defer_release(
          {&exec->backend, ranks.front()->device, nullptr, nullptr, 0, false, {}, {}, exec});
    if (CaptureState* other = process::open_capture)
      ignore_errors(
          [&] { other->owners.insert(other->owners.end(), owners.begin(), owners.end()); });
    owners.clear();
    for (const DeferredRelease& item : kept) runtime.defer_release(item);
  }

  const Runtime& runtime;
  std::vector<RankPtr> ranks;
  std::vector<Share> shares;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
