#pragma once

#include <atomic>
#include <mutex>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/call/peers.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// Knows every rank in the process, for as long as it has an owner or may have work.
class Registry {
 public:
  void add(const RankPtr& rank) {
    const std::lock_guard<std::mutex> lock(mutex_);
    ranks_.push_back(rank);
    ++additions_;
  }

  /// Changes whenever a rank is added.
  [[nodiscard]] unsigned additions() const noexcept { return additions_; }

  [[nodiscard]] Vector<RankPtr> ranks() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    return ranks_;
  }

  /// `holds(rank)` runs under the mutex, and must not block.
  template <class Predicate>
  [[nodiscard]] bool any(const Predicate& holds) const {
    const std::lock_guard<std::mutex> lock(mutex_);
    return any_of(ranks_, [&](const RankPtr& rank) { return holds(*rank); });
  }

  /// Whether `rank` shares its device with a local peer, whose call its work may be waiting for.
  [[nodiscard]] bool shares_device(const Rank& rank) const {
    return any([&](const Rank& other) { return are_peers_on_one_device(rank, other); });
  }

  /// Adds a registered rank to those that `detached` returns.
  void add_detached(const RankPtr& rank) {
    const std::lock_guard<std::mutex> lock(mutex_);
    detached_.push_back(rank);
  }

  [[nodiscard]] Vector<RankPtr> detached() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    return detached_;
  }

  [[gnu::cold]] void remove(const RankPtr& rank) {
    const auto is_it = [&](const RankPtr& other) { return other == rank; };
    const std::lock_guard<std::mutex> lock(mutex_);
    erase_where(ranks_, is_it);
    erase_where(detached_, is_it);
  }

  /// Keeps, for good, a rank that came through a fork: its threads and its GPU are the parent's.
  void leak_after_fork(const RankPtr& rank) {
    const std::lock_guard<std::mutex> lock(mutex_);
    inherited_.push_back(rank);
  }

  /// Starts the monitor's thread with `start()`, unless it runs. It then runs until `end_creation`,
  /// and after that while there are ranks.
  template <class Start>
  void begin_creation(const Start& start) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!is_monitored_) start();
    is_monitored_ = true;
    ++creations_;
  }

  void end_creation() noexcept { --creations_; }
  [[nodiscard]] bool is_creating() const noexcept { return creations_ > 0; }

  /// Tells the monitor whether to go on.
  bool needs_monitor() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return is_monitored_ = creations_ > 0 || !ranks_.empty();
  }

 private:
  mutable std::mutex mutex_;
  Vector<RankPtr> ranks_;
  Vector<RankPtr> detached_;
  Vector<RankPtr> inherited_;
  std::atomic<unsigned> additions_{0};
  std::atomic<int> creations_{0};
  bool is_monitored_ = false;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
