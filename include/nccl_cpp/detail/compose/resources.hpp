#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/call/resources.hpp"
#include "nccl_cpp/detail/compose/gather_lines.hpp"
#include "nccl_cpp/detail/compose/queue.hpp"
#include "nccl_cpp/detail/runtime/registry.hpp"

// Registrations, windows and suspension.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

NCCL_CPP_DETAIL_API Resource::Resource(Rank& its_rank, std::shared_ptr<ResourceOp> its_resource)
    : rank(its_rank.shared_from_this()), resource(std::move(its_resource)) {
  const std::lock_guard<std::mutex> lock(process::registry().mutex);
  rank->resources.push_back(resource.get());
}

NCCL_CPP_DETAIL_API Resource::~Resource() {
  if (rank->is_inherited()) return;
  if (CaptureState* capture = process::open_capture) {
    ignore_errors([&] { capture->owners.push_back(new_shared<Resource>(*rank, resource)); });
  } else if (resource->handle != nullptr && rank->handle != nullptr) {
    rank->has_deferred_handles = true;
    rank->fast_path_epoch = UINT64_MAX;
    rank->runtime.defer_release(
        {&rank->backend, rank->device, nullptr, nullptr, 0, false, rank, resource});
  }
  {
    // Only now may its memory be freed, which `reclaim` does after it has released the handle.
    const std::lock_guard<std::mutex> lock(process::registry().mutex);
    rank->resources.erase(
        find_if(rank->resources, [&](const ResourceOp* one) { return one == resource.get(); }));
  }
  rank->runtime.reclaim_idle();
}

NCCL_CPP_DETAIL_API std::shared_ptr<ResourceOp> registering(ResourceOp::Kind kind, const Rank& rank,
                                                            const Region& region,
                                                            const Context& context) {
  check_region(region, "memory", rank.device, 1, context);
  if (region.count == 0) context.refuse("the memory has no elements");
  const std::size_t bytes = region.count * region.element.size;
  if (rank.is_checked) {
    Call call{context, Operation::send};
    call.device = rank.device;
    call.stream = cudaStreamLegacy;
    call.element = region.element;
    context.attempt([&] {
      rank.runtime.inspect_buffer(rank.backend, call, "memory", region.data, region.count);
    });
  }
  return new_shared<ResourceOp>(ResourceOp{kind, region.data, bytes});
}

NCCL_CPP_DETAIL_API void record_collective(const std::vector<RankPtr>& ranks, Operation operation,
                                           const Context& context) try {
  std::vector<QueuedCall> records;
  records.reserve(ranks.size());
  for (const RankPtr& rank : ranks) {
    Call call{rank->context(context.name, context.site), operation};
    call.comm = operation == Operation::resume ? rank->live_handle(call.context)
                                               : rank->runtime.ready_handle(*rank, call.context);
    records.emplace_back(call, rank.get(), StreamState(), Role::record, 0);
  }
  ranks.front()->runtime.record_and_compare(records, context);
} catch (...) {
  ranks.front()->runtime.abort_failed(ranks);
  throw;
}

NCCL_CPP_DETAIL_API void run_resource_ops(const std::vector<RankPtr>& ranks,
                                          std::vector<std::shared_ptr<ResourceOp>> resources,
                                          const Context& context) {
  // Under the call locks, an abort can take a handle but cannot free it.
  std::vector<Rank*> targets;
  std::vector<ncclComm_t> handles;
  for (const RankPtr& rank : ranks) {
    targets.push_back(rank.get());
    handles.push_back(rank->handle);
  }
  ranks.front()->runtime.run_blocking(ranks, context,
                                      [targets, handles, resources = std::move(resources)] {
                                        Backend& backend = targets.front()->backend;
                                        grouped(backend, [&] {
                                          for (std::size_t i = 0; i < targets.size(); ++i) {
                                            backend.select_device(targets[i]->device);
                                            backend.begin_resource_op(handles[i], *resources[i]);
                                          }
                                        });
                                        for (std::size_t i = 0; i < targets.size(); ++i)
                                          targets[i]->await_ready(handles[i]);
                                      });
}

NCCL_CPP_DETAIL_API std::vector<std::unique_ptr<WindowState>> open_windows(
    const std::vector<RankPtr>& ranks, const std::vector<std::shared_ptr<ResourceOp>>& resources,
    Element element, const Context& context) {
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const ResourceOp& wanted = *resources[i];
    const std::lock_guard<std::mutex> lock(process::registry().mutex);
    for (const ResourceOp* other : ranks[i]->resources) {
      if (other->kind == wanted.kind &&
          overlap(other->data, other->bytes, wanted.data, wanted.bytes)) {
        context.refuse("the memory is already in a Window of this communicator");
      }
    }
  }
  record_collective(ranks, Operation::window, context);
  run_resource_ops(ranks, resources, context);
  const std::string type = concat(element);
  std::vector<std::unique_ptr<WindowState>> windows;
  std::vector<std::string> own;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    windows.push_back(std::make_unique<WindowState>(*ranks[i], resources[i]));
    const bool is_granted = ranks[i]->backend.is_granted(resources[i]->handle);
    own.push_back(concat(resources[i]->bytes, is_granted ? "+" : "-", type));
  }
  const auto lines =
      context.attempt([&] { return gather_lines(ranks, own, "is not making a Window", context); });
  for (std::size_t peer = 0; peer < lines.size(); ++peer) {
    char* rest = nullptr;
    const std::size_t bytes = std::strtoull(lines[peer].c_str(), &rest, 10);
    if (*rest == '\0' || rest + 1 != type)
      context.refuse("rank ", peer, "'s window does not hold ", type);
    for (const auto& window : windows) {
      window->bytes.push_back(bytes);
      window->is_granted = window->is_granted && *rest == '+';
    }
  }
  return windows;
}

NCCL_CPP_DETAIL_API void set_put_target(Call& call, const Rank& rank, const WindowState* window,
                                        Element element, std::size_t offset) {
  const Context& context = call.context;
  if (window == nullptr) context.refuse(refusals::empty_window);
  if (window->rank.get() != &rank)
    context.refuse("the window belongs to another communicator or rank");
  if (call.element != element)
    context.refuse("the input is ", call.element, " but the window holds ", element);
  if (!window->is_granted)
    context.raise(
        {Fault::Kind::unsupported, "NCCL did not grant this window; see Window::is_granted"});
  const std::size_t size = window->bytes[static_cast<std::size_t>(call.to)] / element.size;
  if (offset > size || call.count > size - offset) {
    context.refuse(call.count, " elements at offset ", offset, " do not fit in the ", size,
                   " of rank ", call.to, "'s window");
  }
  const auto holds_input = [&](const ResourceOp* resource) {
    const auto start = reinterpret_cast<std::uintptr_t>(call.in) -
                       reinterpret_cast<std::uintptr_t>(resource->data);
    return (resource->flags & symmetric_window) != 0 && start < resource->bytes &&
           call.bytes() <= resource->bytes - start;
  };
  const std::lock_guard<std::mutex> lock(process::registry().mutex);
  if (call.count != 0 && !any_of(rank.resources, holds_input)) {
    context.refuse("the input must lie in a Window of this communicator too");
  }
  call.extras.target = window->resource->handle;
  call.extras.offset = offset * element.size;
}

NCCL_CPP_DETAIL_API void suspend_or_resume(const std::vector<RankPtr>& ranks, Operation operation,
                                           const Context& context) {
  const bool suspends = operation == Operation::suspend;
  std::vector<std::shared_ptr<ResourceOp>> resources;
  for (const RankPtr& rank : ranks) {
    if (!suspends && !rank->is_suspended) context.refuse("the communicator is not suspended");
    if (suspends) rank->runtime.flush(rank, context, FlushScope::all_streams);
    resources.push_back(new_shared<ResourceOp>(
        ResourceOp{suspends ? ResourceOp::Kind::suspend : ResourceOp::Kind::resume}));
  }
  record_collective(ranks, operation, context);
  run_resource_ops(ranks, resources, context);
  for (const RankPtr& rank : ranks) {
    rank->is_suspended = suspends;
    rank->fast_path_epoch = UINT64_MAX;
  }
}

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
