#pragma once

#include <cstddef>
#include <cstdint>

#include "nccl_cpp/detail/low_latency/primitives.cuh"

// What the low-latency kernels share. Each rank has a window. A rank writes to any rank's window
// and reads only its own. All ranks launch the same kernels with the same grids, and a block talks
// only to the block of the same index on the other ranks.
//
// Each kernel says why it is right in PTX's memory model. The arguments rest on these facts.
//
// 1. Relaxed, release and acquire accesses at system scope to the same word are morally strong, so
//    they are atomic and coherent. A vector access counts as one access for each of its elements,
//    in no order, so no more than an aligned 8 bytes is taken to be atomic.
// 2. Causality order is transitive. It includes program order, a block's barrier, and a release
//    that is observed by an acquire. A weak load sees a store that precedes it in that order.
// 3. One rank's kernels run one after another, which `StreamOrder` enforces. CUDA completes all
//    accesses of a kernel before the next one on its stream starts. With a programmatic dependent
//    launch, the next one waits for that in `griddepcontrol.wait`, before it makes any access.
// 4. So if a rank has received anything that depends on a peer's kernel, all earlier kernels of
//    that peer have ended, and what they read may be overwritten. The overwriting store is in a
//    later kernel or behind an acquire, so it cannot have been made any earlier.
//
// A kernel that ends well has received all that any rank sends it in that call, so no store is
// then on its way to its window. After a failure one may be. That store goes through the sender's
// own mapping of the window, which keeps the memory alive until the sender's kernels have ended.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::low_latency {

inline constexpr unsigned most_ranks = 8;
inline constexpr unsigned most_blocks = 64;

// A kernel has a version for up to 2, 4 and 8 ranks, whose loops over the ranks are unrolled. A
// version is used only for more than `MaxRanks / 2` ranks, so the lower indices need no test.
template <unsigned MaxRanks>
NCCL_CPP_DETAIL_DEVICE bool is_rank(unsigned index, unsigned ranks) {
  return index <= MaxRanks / 2 || index < ranks;
}

constexpr unsigned max_ranks_for(std::size_t ranks) noexcept {
  return ranks <= 2 ? 2 : ranks <= 4 ? 4 : most_ranks;
}

/// Why a kernel has failed. A report has this in its lowest byte, and above it the rank at fault.
enum class Failure : std::uint8_t { none, timeout, bad_counts, no_room };

__host__ __device__ constexpr std::uint32_t report_of(Failure failure, unsigned rank = 0) {
  return static_cast<std::uint32_t>(failure) | rank << 8U;
}

/// Host memory that the kernels use only when they have waited long. Its times are in units of
/// `1 << tick_shift` nanoseconds, about a millisecond.
struct Control {
  static constexpr unsigned tick_shift = 20;

  std::uint32_t timeout_ticks;
  /// How long a kernel that has reported a failure waits for `stop`.
  std::uint32_t grace_ticks;
  std::uint32_t stop;
  std::uint32_t report;  // Only this is written by the kernels.
};

/// A rank's progress. It is in device memory, so that each replay of a graph advances it.
struct Counters {
  struct OfBlock {
    std::uint32_t epoch;      // Calls that used packets.
    std::uint32_t barriers;   // Barriers among the ranks.
    std::uint32_t exchanges;  // All-to-alls.
  };
  OfBlock of[most_blocks];  // NOLINT(modernize-avoid-c-arrays)
  /// Once this is set, the rank's kernels send nothing and wait for nothing.
  std::uint32_t has_failed;
};

/// Where the parts of a window begin, in bytes. The barriers' flags come first.
struct WindowLayout {
  static constexpr unsigned flag_bytes = 128;   // For each block.
  static constexpr unsigned header_words = 16;  // For each block, turn and sender.
  static constexpr std::size_t headers = std::size_t{most_blocks} * flag_bytes;
  static constexpr std::size_t packets =
      headers + std::size_t{most_blocks} * 2 * most_ranks * header_words * 4;

  std::size_t parts = 0;  // The other ranks' inputs to this rank's part of a bulk all-reduce.
  std::size_t sums = 0;   // The other ranks' parts of its result.
  std::size_t rows = 0;   // For each turn and sender, `capacity` bytes of an all-to-all.
  std::size_t end = 0;
  std::uint32_t lane_packets = 0;
  std::uint32_t capacity = 0;
};

/// What every kernel knows of the ranks.
struct Team {
  char* windows[most_ranks];  // NOLINT(modernize-avoid-c-arrays)
  char* own;
  Counters* counters;
  Control* control;
  unsigned rank;
  unsigned ranks;
  WindowLayout layout;

  template <unsigned MaxRanks, class Visit>
  NCCL_CPP_DETAIL_DEVICE void for_each_rank(const Visit& visit) const {
    NCCL_CPP_DETAIL_UNROLL
    for (unsigned index = 0; index < MaxRanks; ++index) {
      if (is_rank<MaxRanks>(index, ranks)) visit(index);
    }
  }
  template <unsigned MaxRanks, class Visit>
  NCCL_CPP_DETAIL_DEVICE void for_each_peer(const Visit& visit) const {
    for_each_rank<MaxRanks>([&](unsigned peer) {
      if (peer != rank) visit(peer);
    });
  }
};

template <class T>
NCCL_CPP_DETAIL_DEVICE T* at_byte(char* window, std::size_t offset) {
  return reinterpret_cast<T*>(window + offset);
}

/// Bounds the spins of one thread. A thread that has failed still comes to its block's barriers.
///
/// A kernel that ended at its deadline would let the next work on its stream send an unfinished
/// result to ranks that know of no failure. So it only reports to the host, which tells all ranks
/// and then stops it. It ends by itself if the host has not done so after a grace period.
template <class Gpu>
class Spin {
 public:
  NCCL_CPP_DETAIL_DEVICE explicit Spin(const Team& team)
      : team_(team), has_failed_(Gpu::load_relaxed(&team.counters->has_failed)) {}

  NCCL_CPP_DETAIL_DEVICE bool has_failed() const { return has_failed_ != 0; }

  /// Call this after a poll that found nothing. Returns whether to poll again.
  NCCL_CPP_DETAIL_DEVICE bool goes_on() {
    if (++polls_ % Gpu::polls_per_check != 0) return true;
    const std::uint32_t waited = waited_ticks();
    const std::uint32_t limit = Gpu::load_relaxed(&team_.control->timeout_ticks);
    if (waited > limit) report(report_of(Failure::timeout));
    if (must_end(waited > limit ? waited - limit : 0)) fail();
    return !has_failed();
  }

  /// Reports a failure that is not a timeout, and waits to be stopped.
  NCCL_CPP_DETAIL_DEVICE void fail_with(std::uint32_t cause) {
    report(cause);
    start_ = 0;
    while (!must_end(waited_ticks())) {
    }
    fail();
  }

  /// A barrier of the block. Returns false, on all of its threads, if any has failed.
  NCCL_CPP_DETAIL_DEVICE bool sync() {
    has_failed_ = Gpu::sync(has_failed()) ? 1 : 0;
    return !has_failed();
  }

  /// A barrier of this block on all ranks, which orders all that they did before it ahead of all
  /// that they do after it. The chain is: any thread's store, the first barrier of the block, one
  /// thread's release, a peer's acquire, that block's second barrier, and any thread's load.
  ///
  /// Every barrier writes every flag of its block, so a flag is within 1 of `number`, and the
  /// comparison holds when the numbers wrap. A flag that is ahead was released later still.
  NCCL_CPP_DETAIL_DEVICE bool meet(std::uint32_t number) {
    if (!sync()) return false;
    const std::size_t flags = std::size_t{Gpu::block()} * WindowLayout::flag_bytes;
    NCCL_CPP_DETAIL_NO_UNROLL
    for (unsigned peer = Gpu::thread(); peer < team_.ranks; peer += Gpu::threads) {
      if (peer != team_.rank)
        Gpu::store_release(at_byte<std::uint32_t>(team_.windows[peer], flags) + team_.rank, number);
    }
    NCCL_CPP_DETAIL_NO_UNROLL
    for (unsigned peer = Gpu::thread(); peer < team_.ranks; peer += Gpu::threads) {
      const std::uint32_t* flag = at_byte<std::uint32_t>(team_.own, flags) + peer;
      while (peer != team_.rank && Gpu::load_acquire(flag) - number > 1 && goes_on()) {
      }
    }
    return sync();
  }

 private:
  NCCL_CPP_DETAIL_DEVICE std::uint32_t waited_ticks() {
    const auto now = static_cast<std::uint32_t>(Gpu::nanoseconds() >> Control::tick_shift);
    if (start_ == 0) start_ = now;
    // The clock may be set back.
    return now - start_ <= INT32_MAX ? now - start_ : 0;
  }
  NCCL_CPP_DETAIL_DEVICE bool must_end(std::uint32_t overdue) const {
    return Gpu::load_relaxed(&team_.counters->has_failed) != 0 ||
           Gpu::load_relaxed(&team_.control->stop) != 0 ||
           overdue > Gpu::load_relaxed(&team_.control->grace_ticks);
  }
  NCCL_CPP_DETAIL_DEVICE void report(std::uint32_t cause) const {
    if (Gpu::load_relaxed(&team_.control->report) == 0)
      Gpu::store_relaxed(&team_.control->report, cause);
  }
  NCCL_CPP_DETAIL_DEVICE void fail() {
    has_failed_ = 1;
    Gpu::store_relaxed(&team_.counters->has_failed, 1);
  }

  const Team& team_;
  std::uint32_t has_failed_;  // To make a bool of it, the constructor would wait for the load.
  unsigned polls_ = 0;
  std::uint32_t start_ = 0;
};

}  // namespace detail::low_latency
NCCL_CPP_DETAIL_END_NAMESPACE
