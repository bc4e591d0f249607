#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "nccl_cpp/detail/call/runtime.hpp"
#include "nccl_cpp/detail/call/stream_tracker.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The device memory that a rank keeps for its operations. Only the rank's own thread uses it.
class Scratch {
 public:
  /// Keeps a block from being given out again.
  class Lease {
   public:
    Lease(Scratch& scratch, std::size_t index) noexcept : scratch_(&scratch), index_(index) {
      scratch.entries_[index].is_leased = true;
    }
    Lease(Lease&& other) noexcept
        : scratch_(std::exchange(other.scratch_, nullptr)), index_(other.index_) {}
    Lease& operator=(Lease&&) = delete;
    ~Lease() {
      if (scratch_ != nullptr) scratch_->entries_[index_].is_leased = false;
    }

    [[nodiscard]] char* memory() const noexcept {
      return static_cast<char*>(scratch_->entries_[index_].block.memory);
    }

   private:
    Scratch* scratch_;
    std::size_t index_;
  };

  /// The byte that barriers reduce. It is null until the first barrier.
  Block barrier_byte;

  /// Returns the index of a block for work on `stream`, which the caller then leases.
  NCCL_CPP_DETAIL_API std::size_t find(Rank& rank, std::size_t bytes, cudaStream_t stream,
                                       const Context& context);

  /// Releases the memory. If `handle_lives_on`, so may its graphs, whose blocks are then left.
  NCCL_CPP_DETAIL_API void release(const Rank& rank, bool handle_lives_on) noexcept;

  /// Only tests use these two.
  [[nodiscard]] std::size_t blocks() const noexcept { return entries_.size(); }
  [[nodiscard]] std::size_t bytes() const noexcept {
    std::size_t total = 0;
    for (const Entry& entry : entries_) total += entry.block.bytes;
    return total;
  }

 private:
  struct Entry {
    Block block;
    StreamId stream;  // The last stream that used it.
    bool is_leased = false;
    /// A graph that the user captured by hand uses it, so it is never reused.
    bool is_in_user_graph = false;
    /// The `Graph` that uses it, if any. It is not reused while that lives.
    std::weak_ptr<const void> graph{};

    [[nodiscard]] bool is_in_graph() const noexcept { return is_in_user_graph || !graph.expired(); }
  };

  /// This never shrinks, because a lease keeps an index into it.
  Vector<Entry> entries_;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
