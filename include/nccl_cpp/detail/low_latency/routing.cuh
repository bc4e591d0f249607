#pragma once

#include <cstddef>
#include <cstdint>

#include "nccl_cpp/detail/low_latency/data.cuh"

// The all-to-all whose counts are on the device. Each rank sends its rows, and to every rank a
// header with all of its counts and the room in its output. Then the ranks meet once. The numbers
// below are the facts in `protocol.cuh`.
//
// - Data: a tile or a header is sent and received by blocks of the same index, with the barrier
//   between the two, so weak accesses are enough (2).
// - Reuse: the grid is always the same, and calls use two areas in turn. A rank that has passed the
//   barrier of call k + 1 knows that all have finished call k (4), whose area call k + 2
//   overwrites.
// - Errors: every block of every rank judges the same headers, so all fail or none does.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::low_latency {

/// A header has this in place of the room if the rank's counts do not fit its input.
inline constexpr std::uint32_t bad_counts = UINT32_MAX;

__host__ __device__ inline bool counts_fit(const int* counts, unsigned ranks, std::size_t rows) {
  std::uint64_t total = 0;
  bool is_negative = false;
  for (unsigned to = 0; to < ranks; ++to) {
    is_negative |= counts[to] < 0;
    total += static_cast<std::uint32_t>(counts[to]);
  }
  return !is_negative && total <= rows;
}

struct RoutingKernel {
  Team team;
  const char* in;
  const int* in_counts;
  char* out;
  int* out_counts;
  std::uint32_t row_bytes;
  std::uint32_t in_rows;
  std::uint32_t out_rows;

  template <class Gpu, unsigned MaxRanks>
  NCCL_CPP_DETAIL_DEVICE void run() const {
    Counters::OfBlock& counters = team.counters->of[Gpu::block()];
    const std::uint32_t barriers = Gpu::load_relaxed(&counters.barriers);
    const std::uint32_t exchanges = Gpu::load_relaxed(&counters.exchanges);
    Spin<Gpu> spin(team);
    int counts[MaxRanks]{};  // NOLINT(modernize-avoid-c-arrays)
    team.for_each_rank<MaxRanks>([&](unsigned to) { counts[to] = in_counts[to]; });
    const unsigned turn = exchanges % 2;
    if (!spin.has_failed()) send<Gpu, MaxRanks>(turn, counts);
    const bool has_met = spin.meet(barriers + 1);
    bool is_wrong = !has_met;
    NCCL_CPP_DETAIL_NO_UNROLL
    for (unsigned of = Gpu::thread(); has_met && of < team.ranks; of += Gpu::threads)
      is_wrong |= failure_of<Gpu>(turn, of) != Failure::none;
    if (Gpu::sync(is_wrong)) {
      if (Gpu::block() == 0 && Gpu::thread() == 0) give_up(turn, has_met, spin);
      return;
    }
    receive<Gpu, MaxRanks>(turn);
    if (Gpu::thread() == 0) counters.barriers = barriers + 1, counters.exchanges = exchanges + 1;
  }

 private:
  template <class Gpu>
  NCCL_CPP_DETAIL_DEVICE std::uint32_t* header(char* window, unsigned turn, unsigned from) const {
    const unsigned first = (Gpu::block() * 2 + turn) * most_ranks + from;
    return at_byte<std::uint32_t>(window, WindowLayout::headers) +
           std::size_t{first} * WindowLayout::header_words;
  }
  NCCL_CPP_DETAIL_DEVICE Words<4>* lane(char* window, unsigned turn, unsigned from) const {
    const std::size_t index = turn * team.ranks + from;
    return at_byte<Words<4>>(window, team.layout.rows + index * team.layout.capacity);
  }

  /// Calls `visit(offset)` for this thread's vectors of the `bytes` between two ranks. Each pair
  /// starts at another block, so that short messages are spread over the grid.
  template <class Gpu, unsigned MaxRanks, class Visit>
  NCCL_CPP_DETAIL_DEVICE void for_each_vector(unsigned peer, unsigned bytes,
                                              const Visit& visit) const {
    constexpr unsigned size = vector_bytes;
    const unsigned moved = Gpu::block() + (team.rank + peer) % MaxRanks * Gpu::blocks() / MaxRanks;
    const unsigned tile = moved < Gpu::blocks() ? moved : moved - Gpu::blocks();
    NCCL_CPP_DETAIL_NO_UNROLL
    for (unsigned offset = (tile * Gpu::threads + Gpu::thread()) * size; offset < bytes;
         offset += Gpu::blocks() * Gpu::threads * size)
      visit(offset);
  }

  template <class Gpu, unsigned MaxRanks>
  NCCL_CPP_DETAIL_DEVICE void send(unsigned turn, const int* counts) const {
    const bool fits = counts_fit(counts, MaxRanks, in_rows);
    constexpr unsigned words = most_ranks + 1;
    NCCL_CPP_DETAIL_NO_UNROLL
    for (unsigned i = Gpu::thread(); i < team.ranks * words; i += Gpu::threads) {
      const unsigned word = i % words;
      std::uint32_t value = fits ? out_rows : bad_counts;
      if (word < team.ranks) value = fits ? static_cast<std::uint32_t>(in_counts[word]) : 0;
      Gpu::store_weak(header<Gpu>(team.windows[i / words], turn, team.rank) + word, value);
    }
    if (!fits) return;
    const char* rows = in;
    team.for_each_rank<MaxRanks>([&](unsigned to) {
      const unsigned bytes = static_cast<unsigned>(counts[to]) * row_bytes;
      for_each_vector<Gpu, MaxRanks>(to, bytes, [&](unsigned offset) {
        Gpu::store_weak(lane(team.windows[to], turn, team.rank) + offset / vector_bytes,
                        read_words<4, std::uint8_t>(rows + offset, bytes - offset));
      });
      rows += bytes;
    });
  }

  template <class Gpu>
  NCCL_CPP_DETAIL_DEVICE Failure failure_of(unsigned turn, unsigned rank) const {
    const std::uint32_t room = Gpu::load_weak(header<Gpu>(team.own, turn, rank) + most_ranks);
    std::uint64_t total = 0;
    NCCL_CPP_DETAIL_UNROLL
    for (unsigned from = 0; from < most_ranks; ++from) {
      if (from < team.ranks) total += Gpu::load_weak(header<Gpu>(team.own, turn, from) + rank);
    }
    if (room == bad_counts) return Failure::bad_counts;
    return total > room ? Failure::no_room : Failure::none;
  }

  /// The counts become 0, so that the next kernels on the stream stay inside their buffers.
  template <class Gpu>
  NCCL_CPP_DETAIL_DEVICE void give_up(unsigned turn, bool has_met, Spin<Gpu>& spin) const {
    NCCL_CPP_DETAIL_NO_UNROLL
    for (unsigned from = 0; from < team.ranks; ++from) out_counts[from] = 0;
    NCCL_CPP_DETAIL_NO_UNROLL
    for (unsigned rank = 0; has_met && rank < team.ranks; ++rank) {
      const Failure failure = failure_of<Gpu>(turn, rank);
      if (failure != Failure::none) return spin.fail_with(report_of(failure, rank));
    }
  }

  template <class Gpu, unsigned MaxRanks>
  NCCL_CPP_DETAIL_DEVICE void receive(unsigned turn) const {
    std::uint32_t counts[MaxRanks]{};  // NOLINT(modernize-avoid-c-arrays)
    team.for_each_rank<MaxRanks>([&](unsigned from) {
      counts[from] = Gpu::load_weak(header<Gpu>(team.own, turn, from) + team.rank);
    });
    char* rows = out;
    team.for_each_rank<MaxRanks>([&](unsigned from) {
      const unsigned bytes = counts[from] * row_bytes;
      for_each_vector<Gpu, MaxRanks>(from, bytes, [&](unsigned offset) {
        write_words<4, std::uint8_t>(
            rows + offset, bytes - offset,
            Gpu::load_weak(lane(team.own, turn, from) + offset / vector_bytes));
      });
      rows += bytes;
    });
    if (Gpu::block() != 0 || Gpu::thread() != 0) return;
    team.for_each_rank<MaxRanks>(
        [&](unsigned from) { out_counts[from] = static_cast<int>(counts[from]); });
  }
};

}  // namespace detail::low_latency
NCCL_CPP_DETAIL_END_NAMESPACE
