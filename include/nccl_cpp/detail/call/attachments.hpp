#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "nccl_cpp/detail/backend/backend.hpp"
#include "nccl_cpp/detail/backend/device_selection.hpp"
#include "nccl_cpp/detail/backend/resource_op.hpp"
#include "nccl_cpp/detail/base/algorithms.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// A captured graph. NCCL's teardown waits until it is destroyed, so any of its ranks may do that.
struct GraphExec {
  GraphExec(Backend& its_backend, int its_device) noexcept
      : backend(its_backend), device(its_device) {}

  void destroy() noexcept {
    void* graph = handle.exchange(nullptr);
    if (graph == nullptr) return;
    ignore_errors([&] {
      const DeviceGuard guard(backend, device);
      backend.destroy_graph(graph);
    });
  }

  Backend& backend;
  const int device;
  std::atomic<void*> handle{nullptr};
  /// If this graph is the first of several parts, and their launch is blocked, this has other
  /// threads launch the parts that are left. It is empty for any other graph.
  std::function<void()> unblock;
};

/// A rank's kernels that wait for other ranks and are not NCCL's. Any thread may call these.
class WaitingKernels {
 public:
  virtual ~WaitingKernels() = default;
  /// Tells the kernels the rank's timeout, and throws the `Fault` that one has reported.
  virtual void poll(Seconds limit) = 0;
  virtual void stop() noexcept = 0;
  /// Frees the memory through which they are reached. The other functions then do nothing.
  virtual void release() noexcept = 0;
};

/// The registrations, windows and device communicators of one rank, the graphs that have captured
/// it, and its waiting kernels.
class Attachments {
 public:
  using Resources = Vector<std::shared_ptr<ResourceOp>>;

  void add(std::shared_ptr<ResourceOp> resource) {
    const std::lock_guard<std::mutex> lock(mutex_);
    live_.push_back(std::move(resource));
  }

  /// Notes that a resource's owner has been destroyed. If `needs_release`, it now counts as dead.
  void remove(const std::shared_ptr<ResourceOp>& resource, bool needs_release) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (needs_release) dead_.push_back(resource);
    has_dead_ = !dead_.empty();
    live_.erase(find_if(live_, [&](const auto& other) { return other == resource; }));
  }

  [[nodiscard]] bool has_dead() const noexcept { return has_dead_; }
  [[nodiscard]] Resources live() const { return copy(live_); }
  [[nodiscard]] Resources dead() const { return copy(dead_); }

  /// Forgets a dead resource, whose handle has been released.
  [[gnu::cold]] void forget(const std::shared_ptr<ResourceOp>& resource) {
    const std::lock_guard<std::mutex> lock(mutex_);
    erase_where(dead_, [&](const auto& other) { return other == resource; });
    has_dead_ = !dead_.empty();
  }

  template <class Predicate>
  [[nodiscard]] bool any_live(const Predicate& holds) const {
    const std::lock_guard<std::mutex> lock(mutex_);
    return any_of(live_, [&](const auto& resource) { return holds(*resource); });
  }

  /// Whether NCCL has any of these bytes registered.
  [[nodiscard]] bool covers(const void* data, std::size_t bytes) const {
    const auto overlaps = [&](const std::shared_ptr<ResourceOp>& resource) {
      return overlap(resource->data, resource->bytes, data, bytes);
    };
    const std::lock_guard<std::mutex> lock(mutex_);
    return any_of(live_, overlaps) || any_of(dead_, overlaps);
  }

  void add_graph(const std::shared_ptr<GraphExec>& graph) {
    const std::lock_guard<std::mutex> lock(mutex_);
    erase_where(graphs_, [](const std::weak_ptr<GraphExec>& other) { return other.expired(); });
    graphs_.emplace_back(graph);
  }

  /// Tells the graphs that a call of the rank is blocked.
  [[gnu::cold]] void unblock_graphs() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (const std::weak_ptr<GraphExec>& graph : graphs_) {
      const std::shared_ptr<GraphExec> living = graph.lock();
      if (living && living->unblock) living->unblock();
    }
  }

  /// Destroys the graphs, none of which the rank will launch again.
  [[gnu::cold]] void destroy_graphs() noexcept {
    Vector<std::weak_ptr<GraphExec>> graphs;
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      graphs.swap(graphs_);
    }
    for (const std::weak_ptr<GraphExec>& graph : graphs) {
      if (const std::shared_ptr<GraphExec> living = graph.lock()) living->destroy();
    }
  }

  /// Null until the rank has such kernels, and from then on the same.
  [[nodiscard]] WaitingKernels* kernels() const noexcept { return kernels_; }
  void set_kernels(WaitingKernels& kernels, std::shared_ptr<void> owner) noexcept {
    kernels_owner_ = std::move(owner);
    kernels_ = &kernels;
  }

 private:
  [[nodiscard]] Resources copy(const Resources& resources) const {
    const std::lock_guard<std::mutex> lock(mutex_);
    return resources;
  }

  mutable std::mutex mutex_;
  Resources live_;
  Resources dead_;
  std::atomic<bool> has_dead_{false};
  Vector<std::weak_ptr<GraphExec>> graphs_;
  std::atomic<WaitingKernels*> kernels_{nullptr};
  std::shared_ptr<void> kernels_owner_;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
