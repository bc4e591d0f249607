#pragma once

#include <cstddef>
#include <cstdint>

#include "nccl_cpp/detail/low_latency/data.cuh"

// The all-reduce of small messages, with no fence and no barrier among the ranks. The data goes in
// units of 8 bytes, each in a `Packet` with the call's epoch. In one shot, each rank sends a unit
// to all others and sums it itself. In two, it sends the unit to its owner, which sends all the
// sum.
//
// Each block has two regions in the window, which its calls use in turn. A region has a lane for
// each sender. An owner's sum goes in the owner's lane, in the slot for which it has sent no input.
// It goes there in the owner's own window too, so that no sum has to be kept in registers.
// The numbers below are the facts in `protocol.cuh`.
//
// - Data: a word with this call's epoch has this call's data, since both are in one atomic word
//   (1). Nothing else is inferred from it, so relaxed accesses are enough. No value is reserved.
// - Reuse: each block of a grid has a unit, whose sum depends on every rank. So a block that has
//   finished call k + 1 knows that all ranks have finished call k (4), whose region call k + 2
//   overwrites. A slot is always sent to by the same rank, so its stores are in order too (3).
// - Wrapping: a slot that only large calls use would look fresh 2^32 calls later. So in every 2^30
//   calls, a block stamps each of its regions with the current epoch. It has by then read all that
//   was sent there, and no peer writes there again before this kernel has ended (4).
// - Failure: a thread passes on or stores a sum only if it has all of its terms.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::low_latency {

inline constexpr unsigned unit_bytes = 8;
using Unit = Words<2>;

/// The units that a thread has in flight together. They are `Gpu::threads` apart in their tile.
template <class Gpu, unsigned Depth>
struct Batch {
  unsigned tile;
  unsigned tile_units;
  unsigned first_slot;  // That of the tile's first unit.
  unsigned first = Gpu::thread();
  bool is_aligned = false;
  Unit values[Depth]{};  // NOLINT(modernize-avoid-c-arrays)

  static constexpr unsigned stride = Depth * Gpu::threads;

  /// The index of `values[i]` in the tile, which may be past its end.
  NCCL_CPP_DETAIL_DEVICE unsigned unit(unsigned i) const { return first + i * Gpu::threads; }
  NCCL_CPP_DETAIL_DEVICE unsigned slot(unsigned i) const { return first_slot + unit(i); }
  NCCL_CPP_DETAIL_DEVICE bool has(unsigned i) const { return unit(i) < tile_units; }

  /// Calls `visit(i)` for each value that is inside the tile.
  template <class Visit>
  NCCL_CPP_DETAIL_DEVICE void for_each(const Visit& visit) const {
    NCCL_CPP_DETAIL_UNROLL
    for (unsigned i = 0; i < Depth; ++i) {
      if (!has(i)) break;
      visit(i);
    }
  }
};

/// One block's region of every window, for one call.
template <class Gpu, unsigned MaxRanks>
class Lanes {
 public:
  NCCL_CPP_DETAIL_DEVICE Lanes(const Team& team, std::uint32_t epoch)
      : team_(team),
        epoch_(epoch),
        first_((Gpu::block() * 2 + epoch % 2) * MaxRanks * team.layout.lane_packets) {}

  /// Each rank owns the slots of some consecutive warps, out of a block's 16. That assignment is
  /// rotated by 4 warps for each further slot of a thread, to spread its slots over the ranks.
  NCCL_CPP_DETAIL_DEVICE unsigned owner(unsigned slot) const {
    return (slot / Gpu::warp + slot / Gpu::threads * 4) % 16 * team_.ranks / 16;
  }

  NCCL_CPP_DETAIL_DEVICE void send_to_all(unsigned slot, Unit unit) const {
    team_.template for_each_peer<MaxRanks>([&](unsigned peer) { send(peer, slot, unit); });
  }
  NCCL_CPP_DETAIL_DEVICE void send_to_self(unsigned slot, Unit unit) const {
    Gpu::store_relaxed(at(team_.own, team_.rank, slot), pack(unit));
  }
  NCCL_CPP_DETAIL_DEVICE void send_to_owner(unsigned slot, Unit unit) const {
    if (owner(slot) != team_.rank) send(owner(slot), slot, unit);
  }

  /// Waits for the other ranks' units, and adds them to `unit`, unless the spin fails.
  NCCL_CPP_DETAIL_DEVICE void reduce(unsigned slot, Type type, Unit& unit, Spin<Gpu>& spin) const {
    Terms<2, MaxRanks> terms;
    for (;;) {
      // All loads are in flight before the first is looked at.
      Packet packets[MaxRanks];  // NOLINT(modernize-avoid-c-arrays)
      NCCL_CPP_DETAIL_UNROLL
      for (Packet& packet : packets) packet = pack(unit);
      team_.template for_each_peer<MaxRanks>(
          [&](unsigned peer) { packets[peer] = Gpu::load_relaxed(at(team_.own, peer, slot)); });
      std::uint32_t stale = 0;
      NCCL_CPP_DETAIL_UNROLL
      for (unsigned from = 0; from < MaxRanks; ++from)
        stale |= unpack(packets[from], terms.of[from]);
      if (stale == 0) break;
      if (!spin.goes_on()) return;
    }
    unit = terms.sum(type, team_.ranks);
  }

  /// Replaces each value of a batch by that of the rank `sender(slot)`, unless the spin fails.
  template <unsigned Depth, class Sender>
  NCCL_CPP_DETAIL_DEVICE void receive(Batch<Gpu, Depth>& batch, const Sender& sender,
                                      Spin<Gpu>& spin) const {
    for (;;) {
      Packet packets[Depth];  // NOLINT(modernize-avoid-c-arrays)
      NCCL_CPP_DETAIL_UNROLL
      for (unsigned i = 0; i < Depth; ++i) {
        packets[i] = pack(batch.values[i]);
        if (batch.has(i))
          packets[i] = Gpu::load_relaxed(at(team_.own, sender(batch.slot(i)), batch.slot(i)));
      }
      std::uint32_t stale = 0;
      NCCL_CPP_DETAIL_UNROLL
      for (unsigned i = 0; i < Depth; ++i) stale |= unpack(packets[i], batch.values[i]);
      if (stale == 0 || !spin.goes_on()) return;
    }
  }

  /// The block must have read all that it was sent.
  NCCL_CPP_DETAIL_DEVICE void restamp_if_due() const {
    if (epoch_ % (1U << 30U) >= 2) return;
    NCCL_CPP_DETAIL_NO_UNROLL
    for (unsigned i = Gpu::thread(); i < MaxRanks * team_.layout.lane_packets; i += Gpu::threads)
      Gpu::store_relaxed(begin(team_.own) + i, pack({}));
  }

 private:
  NCCL_CPP_DETAIL_DEVICE Packet* begin(char* window) const {
    return at_byte<Packet>(window, WindowLayout::packets) + first_;
  }
  /// The lanes are interleaved by warps, so that one address in a register serves them all.
  NCCL_CPP_DETAIL_DEVICE Packet* at(char* window, unsigned lane, unsigned slot) const {
    const unsigned row = slot / Gpu::warp * MaxRanks * Gpu::warp + slot % Gpu::warp;
    return begin(window) + row + lane * Gpu::warp;
  }
  NCCL_CPP_DETAIL_DEVICE void send(unsigned to, unsigned slot, Unit unit) const {
    Gpu::store_relaxed(at(team_.windows[to], team_.rank, slot), pack(unit));
  }

  NCCL_CPP_DETAIL_DEVICE Packet pack(Unit unit) const {
    const std::uint64_t stamp = std::uint64_t{epoch_} << 32U;
    return {stamp | unit.values[0], stamp | unit.values[1]};
  }
  /// Returns 0 if both halves are of this call.
  NCCL_CPP_DETAIL_DEVICE std::uint32_t unpack(Packet packet, Unit& unit) const {
    unit = {{static_cast<std::uint32_t>(packet.low), static_cast<std::uint32_t>(packet.high)}};
    return (static_cast<std::uint32_t>(packet.low >> 32U) ^ epoch_) |
           (static_cast<std::uint32_t>(packet.high >> 32U) ^ epoch_);
  }

  const Team& team_;
  std::uint32_t epoch_;
  unsigned first_;
};

/// The most units that a thread has in flight.
inline constexpr unsigned most_depth = 4;

/// The work of a plain all-reduce, which has one tile for each block.
template <class Data, unsigned Depth>
struct PlainWork {
  Data data;
  unsigned tiles;
  unsigned tile_units;

  template <class AnyBatch>
  NCCL_CPP_DETAIL_DEVICE Piece at(const AnyBatch& batch, unsigned i) const {
    return data.at((batch.tile * tile_units + batch.unit(i)) * unit_bytes);
  }
  NCCL_CPP_DETAIL_DEVICE Unit scaled(Unit unit, Type type) const { return data.scaled(unit, type); }

  /// Calls `visit(batch)` for each of the thread's batches, until that returns false.
  template <class Gpu, class Visit>
  NCCL_CPP_DETAIL_DEVICE void for_each_batch(const Visit& visit) const {
    const unsigned left = (data.bytes + unit_bytes - 1) / unit_bytes - Gpu::block() * tile_units;
    Batch<Gpu, Depth> batch{Gpu::block(), left < tile_units ? left : tile_units, 0};
    NCCL_CPP_DETAIL_NO_UNROLL
    while (batch.has(0) && visit(batch)) batch.first += batch.stride;
  }

  /// Stores the block's sums. `sum(batch)` makes those of one batch, or returns false.
  template <class Gpu, class Sum>
  NCCL_CPP_DETAIL_DEVICE void store_sums(const Sum& sum) const {
    for_each_batch<Gpu>([&](auto& batch) {
      if (!sum(batch)) return false;
      batch.for_each([&](unsigned i) { at(batch, i).write(batch.values[i]); });
      return true;
    });
  }
};

/// A unit is read and then written by one thread only, so the output may be the input.
template <class Work, bool IsTwoShot>
struct PacketKernel {
  Team team;
  Work work;

  template <class Gpu, unsigned MaxRanks>
  NCCL_CPP_DETAIL_DEVICE void run() const {
    // These loads are in flight together with the first ones of the input.
    std::uint32_t& counter = team.counters->of[Gpu::block()].epoch;
    const std::uint32_t previous = Gpu::load_relaxed(&counter);
    Spin<Gpu> spin(team);
    if constexpr (IsTwoShot) {
      two_shots<Gpu, MaxRanks>(previous, spin);
    } else {
      work.template store_sums<Gpu>([&](auto& batch) {
        read(batch);
        if (spin.has_failed()) return false;
        one_shot(Lanes<Gpu, MaxRanks>(team, previous + 1), batch, spin);
        return !spin.has_failed();
      });
    }
    if (!spin.sync()) return;
    Lanes<Gpu, MaxRanks>(team, previous + 1).restamp_if_due();
    if (Gpu::thread() == 0) counter = previous + 1;
  }

 private:
  template <class Gpu, unsigned Depth>
  NCCL_CPP_DETAIL_DEVICE void read(Batch<Gpu, Depth>& batch) const {
    Piece pieces[Depth];  // NOLINT(modernize-avoid-c-arrays)
    NCCL_CPP_DETAIL_UNROLL
    for (unsigned i = 0; i < Depth; ++i) pieces[i] = work.at(batch, i);
    batch.for_each([&](unsigned i) { batch.values[i] = pieces[i].template read<2>(); });
    batch.for_each(
        [&](unsigned i) { batch.values[i] = work.scaled(batch.values[i], pieces[i].type); });
  }

  template <class Gpu, unsigned MaxRanks, unsigned Depth>
  NCCL_CPP_DETAIL_DEVICE void one_shot(const Lanes<Gpu, MaxRanks>& lanes, Batch<Gpu, Depth>& batch,
                                       Spin<Gpu>& spin) const {
    batch.for_each([&](unsigned i) { lanes.send_to_all(batch.slot(i), batch.values[i]); });
    if constexpr (MaxRanks == 2 && Depth > 1) {
      // With one peer, there are enough registers to wait for the whole batch at once.
      Batch<Gpu, Depth> other = batch;
      lanes.receive(
          other, [&](unsigned /*slot*/) { return 1 - team.rank; }, spin);
      batch.for_each([&](unsigned i) {
        Terms<2, 2> terms{{other.values[i], other.values[i]}};
        terms.set(team.rank, batch.values[i]);
        batch.values[i] = terms.sum(work.at(batch, i).type, 2);
      });
    } else {
      batch.for_each([&](unsigned i) {
        if (!spin.has_failed())
          lanes.reduce(batch.slot(i), work.at(batch, i).type, batch.values[i], spin);
      });
    }
  }

  /// Each step covers all of the thread's batches, so a call of any size waits for only two hops.
  template <class Gpu, unsigned MaxRanks>
  NCCL_CPP_DETAIL_DEVICE void two_shots(std::uint32_t previous, Spin<Gpu>& spin) const {
    work.template for_each_batch<Gpu>([&](auto& batch) {
      read(batch);
      if (spin.has_failed()) return false;
      const Lanes<Gpu, MaxRanks> lanes(team, previous + 1);
      batch.for_each([&](unsigned i) { lanes.send_to_owner(batch.slot(i), batch.values[i]); });
      return true;
    });
    const Lanes<Gpu, MaxRanks> lanes(team, previous + 1);
    work.template for_each_batch<Gpu>([&](auto& batch) {
      batch.for_each([&](unsigned i) {
        if (spin.has_failed() || lanes.owner(batch.slot(i)) != team.rank) return;
        const Piece piece = work.at(batch, i);
        Unit unit = work.scaled(piece.read<2>(), piece.type);
        lanes.reduce(batch.slot(i), piece.type, unit, spin);
        if (spin.has_failed()) return;
        lanes.send_to_all(batch.slot(i), unit);
        lanes.send_to_self(batch.slot(i), unit);
      });
      return !spin.has_failed();
    });
    work.template store_sums<Gpu>([&](auto& batch) {
      if (spin.has_failed()) return false;
      lanes.receive(
          batch, [&](unsigned slot) { return lanes.owner(slot); }, spin);
      return !spin.has_failed();
    });
  }
};

/// One shot with one unit for each thread. It has fewer instructions, so small calls are quicker.
using SmallKernel = PacketKernel<PlainWork<BufferData, 1>, false>;

}  // namespace detail::low_latency
NCCL_CPP_DETAIL_END_NAMESPACE
