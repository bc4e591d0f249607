#pragma once

#include <cstddef>
#include <cstdint>

#include "nccl_cpp/detail/low_latency/data.cuh"

// The all-reduce of larger messages, which sends no epochs and so half as many bytes. Each rank
// owns one part. The ranks send each part to its owner, meet, send all the sums, and meet again.
// The numbers below are the facts in `protocol.cuh`.
//
// - Data: a vector is sent and received by blocks of the same index, with a barrier among the
//   ranks between the two, so weak accesses are enough (2).
// - Reuse: a rank overwrites `parts` only after its previous kernel, whose blocks have all passed
//   the second barrier, before which the peers had read it (2, 3). It overwrites `sums` only after
//   the first barrier, when the peers' previous kernels have ended (4). That holds even if the two
//   calls divide the memory differently among their blocks.
// - Failure: a block that has failed comes to no further barrier, so nobody reads what it sent.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::low_latency {

/// A vector is read and written by one thread only, so the output may be the input.
template <class Data>
struct BulkKernel {
  Team team;
  Data data;
  unsigned part_vectors;

  template <class Gpu, unsigned MaxRanks>
  NCCL_CPP_DETAIL_DEVICE void run() const {
    std::uint32_t& counter = team.counters->of[Gpu::block()].barriers;
    const std::uint32_t number = Gpu::load_relaxed(&counter);
    Spin<Gpu> spin(team);
    for_each_vector<Gpu>([&](unsigned i) { send_parts<Gpu, MaxRanks>(i, spin); });
    if (!spin.meet(number + 1)) return;
    for_each_vector<Gpu>([&](unsigned i) { send_sum<Gpu, MaxRanks>(i); });
    if (!spin.meet(number + 2)) return;
    for_each_vector<Gpu>([&](unsigned i) { receive_sums<Gpu, MaxRanks>(i); });
    if (Gpu::thread() == 0) counter = number + 2;
  }

 private:
  NCCL_CPP_DETAIL_DEVICE Piece piece(unsigned part, unsigned i) const {
    return data.at((part * part_vectors + i) * unsigned{vector_bytes});
  }
  NCCL_CPP_DETAIL_DEVICE Words<4>* staged(char* window, std::size_t area, unsigned from,
                                          unsigned i) const {
    return at_byte<Words<4>>(window, area) + (from * part_vectors + i);
  }

  template <class Gpu, class Visit>
  NCCL_CPP_DETAIL_DEVICE void for_each_vector(const Visit& visit) const {
    NCCL_CPP_DETAIL_NO_UNROLL
    for (unsigned i = Gpu::block() * Gpu::threads + Gpu::thread(); i < part_vectors;
         i += Gpu::blocks() * Gpu::threads)
      visit(i);
  }

  // In each step, all loads are in flight before the first is looked at.

  template <class Gpu, unsigned MaxRanks>
  NCCL_CPP_DETAIL_DEVICE void send_parts(unsigned i, const Spin<Gpu>& spin) const {
    Terms<4, MaxRanks> parts{};
    team.for_each_peer<MaxRanks>(
        [&](unsigned peer) { parts.of[peer] = piece(peer, i).template read<4>(); });
    if (spin.has_failed()) return;
    team.for_each_peer<MaxRanks>([&](unsigned peer) {
      Gpu::store_weak(staged(team.windows[peer], team.layout.parts, team.rank, i),
                      data.scaled(parts.of[peer], piece(peer, i).type));
    });
  }

  template <class Gpu, unsigned MaxRanks>
  NCCL_CPP_DETAIL_DEVICE void send_sum(unsigned i) const {
    Terms<4, MaxRanks> terms{};
    team.for_each_peer<MaxRanks>([&](unsigned peer) {
      terms.of[peer] = Gpu::load_weak(staged(team.own, team.layout.parts, peer, i));
    });
    const Piece own = piece(team.rank, i);
    terms.set(team.rank, data.scaled(own.read<4>(), own.type));
    const Words<4> sum = terms.sum(own.type, team.ranks);
    team.for_each_peer<MaxRanks>([&](unsigned peer) {
      Gpu::store_weak(staged(team.windows[peer], team.layout.sums, team.rank, i), sum);
    });
    own.write(sum);
  }

  template <class Gpu, unsigned MaxRanks>
  NCCL_CPP_DETAIL_DEVICE void receive_sums(unsigned i) const {
    Terms<4, MaxRanks> sums{};
    team.for_each_peer<MaxRanks>([&](unsigned peer) {
      sums.of[peer] = Gpu::load_weak(staged(team.own, team.layout.sums, peer, i));
    });
    team.for_each_peer<MaxRanks>([&](unsigned peer) { piece(peer, i).write(sums.of[peer]); });
  }
};

}  // namespace detail::low_latency
NCCL_CPP_DETAIL_END_NAMESPACE
