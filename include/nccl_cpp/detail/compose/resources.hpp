#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/call/request.hpp"
#include "nccl_cpp/detail/compose/blocking_calls.hpp"

namespace nccl_cpp::detail {

/// A range of one.
template <class T>
struct Only {
  T& value;
  [[nodiscard]] T* begin() const noexcept { return &value; }
  [[nodiscard]] T* end() const noexcept { return &value + 1; }
};
template <class T>
Only<T> only(T& value) noexcept {
  return {value};
}

/// The ranks of a range of communicators that one thread drives. They must be able
/// to do `feature` here and now.
template <class Communicators>
std::vector<RankPtr> ranks_for(Feature feature, const Communicators& comms,
                               const Context& context) {
  std::vector<RankPtr> ranks;
  for (const auto& comm : comms) {
    Rank& rank = require(Access::state(comm), context.name, context.site);
    context.attempt([&] { rank.backend.library().require_with_header(feature); });
    if (!ranks.empty() && rank.error_state->name != ranks.front()->error_state->name)
      context.refuse("the ranks must be of one communicator");
    ranks.push_back(Access::state(comm));
  }
  if (ranks.empty()) context.refuse("the list of communicators is empty");
  refuse_inside_group_or_capture(context);
  return ranks;
}

/// Names the rank if there is only one.
inline Context context_for(const std::vector<RankPtr>& ranks, const Context& context) noexcept {
  return ranks.size() == 1 ? ranks.front()->context(context.name, context.site) : context;
}

/// Owns the handle that a chore has made. Before its communicator it is released once the device is
/// quiet or the rank makes its next call, and after it NCCL's teardown has done that.
class Resource {
 public:
  Resource(Rank& its_rank, std::shared_ptr<ResourceOp> its_resource)
      : rank(its_rank.shared_from_this()), resource(std::move(its_resource)) {
    const std::lock_guard<std::mutex> lock(process::registry().mutex);
    rank->resources.push_back(resource.get());
  }
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  ~Resource() {
    if (rank->is_inherited()) return;
    if (CaptureState* capture = process::open_capture) {
      ignore_errors(
          [&] { capture->owners.push_back(std::make_shared<Resource>(*rank, resource)); });
    } else if (resource->handle != nullptr && rank->handle != nullptr) {
      rank->has_deferred_handles = true;
      rank->fast_path_epoch = UINT64_MAX;
      defer_release({&rank->backend, rank->device, nullptr, nullptr, 0, false, rank, resource});
    }
    {
      // Only now may its memory go, which a sweep frees after the handle.
      const std::lock_guard<std::mutex> lock(process::registry().mutex);
      rank->resources.erase(
          std::find(rank->resources.begin(), rank->resources.end(), resource.get()));
    }
    reclaim();
  }

  /// Refuses a handle that has died with its communicator.
  void* handle(const Context& context) const {
    static_cast<void>(rank->live_handle(context));
    return resource->handle;
  }

  const RankPtr rank;  // It does not keep the communicator open.
  const std::shared_ptr<ResourceOp> resource;
};
/// The chore that registers a range of device memory.
template <class B, class Range>
std::shared_ptr<ResourceOp> registering(ResourceOp::Kind kind, const Rank& rank,
                                        std::remove_reference_t<Range>& range,
                                        const Context& context) {
  const Region region = as_input<B, Range>(range);
  check_region(region, "memory", rank.device, 1, context);
  if (region.count == 0) context.refuse("the memory has no elements");
  const std::size_t bytes = region.count * region.element.size;
  if (rank.is_checked) {
    Call call{context, Operation::send};
    call.device = rank.device;
    call.stream = cudaStreamLegacy;
    call.element = region.element;
    context.attempt(
        [&] { inspect_buffer(rank.backend, call, "memory", region.data, region.count); });
  }
  return std::make_shared<ResourceOp>(ResourceOp{kind, region.data, bytes});
}

}  // namespace nccl_cpp::detail
