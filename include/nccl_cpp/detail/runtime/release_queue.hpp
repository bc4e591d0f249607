#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "nccl_cpp/detail/base/algorithms.hpp"
#include "nccl_cpp/detail/call/rank.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The dead blocks of one allocator. Work that was enqueued before a block died may still use it.
/// So the block is pending until its device has been synchronised, and reusable after that.
class DeadBlocks {
 public:
  /// Past this many bytes, an allocation tries to reuse a block.
  static constexpr std::size_t cap = std::size_t{256} << 20U;

  explicit DeadBlocks(const Allocator& its_allocator) noexcept : allocator(its_allocator) {}

  Allocator allocator;

  void add(Block block) {
    pending_.push_back(block);
    bytes_ += footprint(block.bytes);
  }

  /// Takes a reusable block of at least `bytes`, and less than four times that, if one is at hand.
  Block take_reusable(std::size_t bytes) noexcept {
    constexpr std::size_t most_tries = 8;
    const std::size_t own = size_class(bytes);
    for (std::size_t index = own; index < std::min(own + 2, reusable_.size()); ++index) {
      Vector<Block>& blocks = reusable_[index];
      for (std::size_t back = 1; back <= std::min(most_tries, blocks.size()); ++back) {
        if (blocks[blocks.size() - back].bytes < bytes) continue;
        const Block found = std::exchange(blocks[blocks.size() - back], blocks.back());
        blocks.pop_back();
        bytes_ -= footprint(found.bytes);
        return found;
      }
    }
    return {};
  }

  /// One dead block of any size is below the cap, so that a loop can run a step ahead.
  [[nodiscard]] bool is_past_cap() const noexcept {
    return bytes_ > cap && pending_.size() + syncing_.size() > 1;
  }

  /// Whether reusable blocks pile up because they are too small for `bytes`.
  [[nodiscard]] bool is_outgrown(std::size_t bytes) const noexcept {
    const std::size_t own = size_class(bytes);
    const auto has = [&](std::size_t index) {
      return index < reusable_.size() && !reusable_[index].empty();
    };
    return bytes_ > cap && (has(own) || has(own - 1));
  }

  [[nodiscard]] bool is_empty() const noexcept { return bytes_ == 0 && !sync_deadline_; }

  /// Until when an allocation may wait for the synchronisation that is running, if one is.
  [[nodiscard]] const std::optional<Deadline>& sync_deadline() const noexcept {
    return sync_deadline_;
  }

  /// Returns false if no pending block would become reusable.
  template <class Predicate>
  bool begin_sync(const Deadline& deadline, const Predicate& is_registered) {
    move_unless(pending_, syncing_, is_registered);
    if (!syncing_.empty()) sync_deadline_ = deadline;
    return !syncing_.empty();
  }

  [[gnu::cold]] void end_sync(bool has_succeeded) {
    sync_deadline_.reset();
    for (const Block block : std::exchange(syncing_, {})) {
      const std::size_t index = size_class(block.bytes);
      if (reusable_.size() <= index) reusable_.resize(index + 1);
      (has_succeeded ? reusable_[index] : pending_).push_back(block);
    }
  }

  /// Takes all blocks but the registered ones, to be freed.
  template <class Predicate>
  [[gnu::cold]] Vector<Block> take_all(const Predicate& is_registered) {
    Vector<Block> all = std::exchange(syncing_, {});
    move_unless(pending_, all, is_registered);
    for (const Vector<Block>& blocks : std::exchange(reusable_, {})) {
      for (const Block block : blocks) all.push_back(block);
    }
    for (const Block block : all) bytes_ -= footprint(block.bytes);
    return all;
  }

 private:
  /// CUDA gives out no less than this.
  static std::size_t footprint(std::size_t bytes) noexcept {
    return std::max(bytes, std::size_t{512});
  }

  static std::size_t size_class(std::size_t bytes) noexcept {
    return static_cast<std::size_t>(64 - __builtin_clzll(bytes | 1U));
  }

  template <class Predicate>
  [[gnu::cold]] static void move_unless(Vector<Block>& from, Vector<Block>& to,
                                        const Predicate& stays) {
    to.reserve(to.size() + from.size());
    erase_where(from, [&](Block block) { return !stays(block) && (to.push_back(block), true); });
  }

  Vector<Block> pending_;
  Vector<Block> syncing_;
  Vector<Vector<Block>> reusable_;  // By the number of bits in their size.
  std::size_t bytes_ = 0;
  std::optional<Deadline> sync_deadline_;
};

/// What has lost its owner on one backend, and waits for its devices to be idle.
struct DeadObjects {
  Backend* backend;
  Vector<DeadBlocks> memory{};
  Vector<std::shared_ptr<GraphExec>> graphs{};
  Vector<StreamState> streams{};
  bool has_resources = false;  // A rank has dead ones in its `Attachments`.
  /// An allocation past the cap could not synchronise, because a group was open.
  bool needs_sync = false;
  /// The rank that held the last release back, and so is asked first.
  std::weak_ptr<Rank> busy_rank{};

  [[gnu::noinline]] DeadBlocks& of(const Allocator& allocator) {
    const auto found = find_if(memory, [&](const DeadBlocks& blocks) {
      return blocks.allocator.device == allocator.device && blocks.allocator.kind == allocator.kind;
    });
    return found != memory.end() ? *found : memory.emplace_back(allocator);
  }

  [[nodiscard]] bool needs_idle_devices() const noexcept {
    return !memory.empty() || !graphs.empty() || has_resources;
  }
};

/// Guards the `DeadObjects` of each backend. Nothing blocks under its mutex.
class ReleaseQueue {
 public:
  /// Answers without the mutex, so that a wait pays nothing while nothing has died.
  [[nodiscard]] bool is_empty() const noexcept { return is_empty_; }

  /// Runs `action(objects)` under the mutex.
  template <class Action>
  void with(Backend& backend, const Action& action) {
    const std::lock_guard<std::mutex> lock(mutex_);
    DeadObjects& objects = of(backend);
    action(objects);
    tidy(objects);
  }

  /// The backends are numbered from 0. Returns null past the last.
  Backend* backend(std::size_t index) {
    const std::lock_guard<std::mutex> lock(mutex_);
    return index < all_.size() ? all_[index].backend : nullptr;
  }

 private:
  [[gnu::noinline]] DeadObjects& of(Backend& backend) {
    const auto found =
        find_if(all_, [&](const DeadObjects& objects) { return objects.backend == &backend; });
    return found != all_.end() ? *found : all_.emplace_back(DeadObjects{&backend});
  }

  [[gnu::noinline]] void tidy(DeadObjects& changed) noexcept {
    erase_where(changed.memory, [](const DeadBlocks& blocks) { return blocks.is_empty(); });
    is_empty_ = !any_of(all_, [](const DeadObjects& objects) {
      return objects.needs_idle_devices() || !objects.streams.empty();
    });
  }

  std::mutex mutex_;
  Vector<DeadObjects> all_;
  std::atomic<bool> is_empty_{true};
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
