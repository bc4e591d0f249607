#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "nccl_cpp/detail/low_latency/packets.cuh"

// The work on each row after its sum. A row belongs to one block, and each element to one thread.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::low_latency {

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;

template <class T>
__host__ __device__ float to_float(const T& value) {
  return widen<type_of<T>>(from_bits<BitsOf<T>>(value));
}
template <class T>
__host__ __device__ T from_float(float value) {
  return from_bits<T>(static_cast<BitsOf<T>>(narrow<type_of<T>>(value)));
}

template <class T>
struct RmsNorm {
  T* residual;
  const T* weight;
  std::size_t row_size;
  float epsilon;

  __host__ __device__ float prepare(std::size_t row, std::size_t column, T& value) const {
    T& kept = residual[row * row_size + column];
    kept = value = from_float<T>(to_float(value) + to_float(kept));
    return to_float(value) * to_float(value);
  }
  __host__ __device__ T finish(std::size_t /*row*/, std::size_t column, T value,
                               float squares) const {
    const float scale = 1 / sqrtf(squares / static_cast<float>(row_size) + epsilon);
    return from_float<T>(to_float(value) * scale * to_float(weight[column]));
  }
};

/// Adds up one value of each thread, in an order that is the same on all ranks.
template <class Gpu>
NCCL_CPP_DETAIL_DEVICE float sum_over_block(float value, bool& has_failed) {
  NCCL_CPP_DETAIL_UNROLL
  for (unsigned lanes = Gpu::warp / 2; lanes > 0; lanes /= 2)
    value += Gpu::shuffle_xor(value, lanes);
  Gpu::sync();  // The previous row's values have been read.
  if (Gpu::thread() % Gpu::warp == 0) Gpu::shared()[Gpu::thread() / Gpu::warp] = value;
  has_failed = Gpu::sync(has_failed);
  float total = 0;
  NCCL_CPP_DETAIL_UNROLL
  for (unsigned warp = 0; warp < Gpu::threads / Gpu::warp; ++warp) total += Gpu::shared()[warp];
  return total;
}

template <class T>
NCCL_CPP_DETAIL_DEVICE T element_of(Unit unit, unsigned i) {
  constexpr unsigned size = sizeof(T);
  return from_bits<T>(static_cast<BitsOf<T>>(unit.values[i * size / 4] >> i * size % 4 * 8));
}

/// Calls `change(i, value)` for each element in the first `bytes` of a unit.
template <class T, class Change>
NCCL_CPP_DETAIL_DEVICE void update(Unit& unit, unsigned bytes, const Change& change) {
  constexpr unsigned size = sizeof(T);
  constexpr unsigned width = unit_bytes / size;
  Unit changed{};
  const auto change_one = [&](unsigned i) {
    T value = element_of<T>(unit, i);
    change(i, value);
    changed.values[i * size / 4] |= std::uint32_t{from_bits<BitsOf<T>>(value)} << i * size % 4 * 8;
  };
  // A whole unit has no branches, so that the epilogue's loads can be in flight together.
  if (bytes >= unit_bytes) {
    NCCL_CPP_DETAIL_UNROLL
    for (unsigned i = 0; i < width; ++i) change_one(i);
  } else {
    NCCL_CPP_DETAIL_UNROLL
    for (unsigned i = 0; i + 1 < width; ++i) {
      if (i * size < bytes) change_one(i);
    }
  }
  unit = changed;
}

/// Where a unit is, of which `bytes` are inside its row.
struct RowPlace {
  unsigned row;
  std::size_t column;
  unsigned bytes;
  bool is_aligned;
};

/// Applies an epilogue to the elements of one unit.
template <class T, class Epilogue>
struct UnitEpilogue {
  /// The bitwise or of the addresses that `load` reads, to test their alignment.
  static NCCL_CPP_DETAIL_DEVICE std::uintptr_t address_bits(const Epilogue& /*epilogue*/) {
    return 0;
  }
  NCCL_CPP_DETAIL_DEVICE void load(const Epilogue& /*epilogue*/, RowPlace /*at*/) {}

  NCCL_CPP_DETAIL_DEVICE float prepare(const Epilogue& epilogue, RowPlace at, Unit& unit) const {
    float total = 0;
    update<T>(unit, at.bytes, [&](unsigned i, T& value) {
      total += epilogue.prepare(at.row, at.column + i, value);
    });
    return total;
  }
  NCCL_CPP_DETAIL_DEVICE void finish(const Epilogue& epilogue, RowPlace at, Unit& unit,
                                     float total) const {
    update<T>(unit, at.bytes, [&](unsigned i, T& value) {
      value = epilogue.finish(at.row, at.column + i, value, total);
    });
  }
};

/// The norm runs on copies of its operands, which are loaded as whole units before the sum arrives.
/// The zeros that pad a short unit add nothing to the total.
template <class T>
class UnitEpilogue<T, RmsNorm<T>> {
 public:
  static NCCL_CPP_DETAIL_DEVICE std::uintptr_t address_bits(const RmsNorm<T>& norm) {
    return reinterpret_cast<std::uintptr_t>(norm.residual) |
           reinterpret_cast<std::uintptr_t>(norm.weight);
  }
  NCCL_CPP_DETAIL_DEVICE void load(const RmsNorm<T>& norm, RowPlace at) {
    residual_ = read_words<2, std::uint16_t>(residual_at(norm, at), at.bytes, at.is_aligned);
    weight_ = read_words<2, std::uint16_t>(norm.weight + at.column, at.bytes, at.is_aligned);
  }

  NCCL_CPP_DETAIL_DEVICE float prepare(const RmsNorm<T>& norm, RowPlace at, Unit& unit) const {
    float total = 0;
    update<T>(unit, unit_bytes, [&](unsigned i, T& value) {
      T kept = element_of<T>(residual_, i);
      total += RmsNorm<T>{&kept, nullptr, norm.row_size, norm.epsilon}.prepare(0, 0, value);
    });
    write_words<2, std::uint16_t>(residual_at(norm, at), at.bytes, unit, at.is_aligned);
    return total;
  }
  NCCL_CPP_DETAIL_DEVICE void finish(const RmsNorm<T>& norm, RowPlace /*at*/, Unit& unit,
                                     float total) const {
    update<T>(unit, unit_bytes, [&](unsigned i, T& value) {
      const T weight = element_of<T>(weight_, i);
      value = RmsNorm<T>{nullptr, &weight, norm.row_size, norm.epsilon}.finish(0, 0, value, total);
    });
  }

 private:
  static NCCL_CPP_DETAIL_DEVICE T* residual_at(const RmsNorm<T>& norm, RowPlace at) {
    return norm.residual + at.row * norm.row_size + at.column;
  }

  Unit residual_;
  Unit weight_;
};

/// As `PlainWork`, where a tile is a row, and the blocks take the rows in turn. It is also a
/// kernel, for rows that are already summed.
template <class T, class Epilogue>
struct RowWork {
  const char* in;
  char* out;
  unsigned row_bytes;
  unsigned tiles;
  unsigned tile_units;
  Epilogue epilogue;

  template <class AnyBatch>
  NCCL_CPP_DETAIL_DEVICE Piece at(const AnyBatch& batch, unsigned i) const {
    const unsigned inside = batch.has(i) ? batch.unit(i) * unit_bytes : row_bytes;
    const std::size_t offset = std::size_t{batch.tile} * row_bytes + inside;
    return {in + offset, out + offset, batch.is_aligned ? unit_bytes : row_bytes - inside,
            type_of<T>, batch.is_aligned};
  }
  NCCL_CPP_DETAIL_DEVICE Unit scaled(Unit unit, Type /*type*/) const { return unit; }

  template <class Gpu, class Visit>
  NCCL_CPP_DETAIL_DEVICE void for_each_batch(const Visit& visit) const {
    NCCL_CPP_DETAIL_NO_UNROLL
    for (Batch<Gpu, depth> batch{Gpu::block(), tile_units, 0};
         batch.tile < tiles && visit(batch);) {
      batch.first += batch.stride;
      if (!batch.has(0))
        batch = {batch.tile + Gpu::blocks(), tile_units, batch.first_slot + tile_units};
    }
  }

  template <class Gpu, class Sum>
  NCCL_CPP_DETAIL_DEVICE void store_sums(const Sum& sum) const {
    const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(in) | row_bytes |
                                reinterpret_cast<std::uintptr_t>(out) |
                                Step::address_bits(epilogue);
    // Checking each access on its own would take longer than the norm.
    if (bits % unit_bytes == 0) return store_rows<Gpu, true>(sum);
    store_rows<Gpu, false>(sum);
  }

  template <class Gpu, unsigned /*MaxRanks*/>
  NCCL_CPP_DETAIL_DEVICE void run() const {
    store_sums<Gpu>([&](auto& batch) {
      read_output(batch);
      return true;
    });
  }

  /// The host has its own loop, for the reason given at `combine_on_host`.
  void run_on_host() const {
    const std::size_t size = row_bytes / sizeof(T);
    for (std::size_t row = 0; row < tiles; ++row) {
      T* values = reinterpret_cast<T*>(out) + row * size;
      float total = 0;
      for (std::size_t i = 0; i < size; ++i) total += epilogue.prepare(row, i, values[i]);
      for (std::size_t i = 0; i < size; ++i) values[i] = epilogue.finish(row, i, values[i], total);
    }
  }

 private:
  using Step = UnitEpilogue<T, Epilogue>;
  static constexpr unsigned depth = 2;  // That is a row of 8 KiB.

  template <class Gpu, bool IsAligned, class Sum>
  NCCL_CPP_DETAIL_DEVICE void store_rows(const Sum& sum) const {
    NCCL_CPP_DETAIL_NO_UNROLL
    for (unsigned row = Gpu::block(), slot = 0; row < tiles;
         row += Gpu::blocks(), slot += tile_units)
      store_row(Batch<Gpu, depth>{row, tile_units, slot, Gpu::thread(), IsAligned}, sum);
  }

  /// All threads of the block come here, even after a failure. Each keeps its last batch in
  /// registers between the epilogue's two steps, and any earlier ones in the output.
  template <class Gpu, class Sum>
  NCCL_CPP_DETAIL_DEVICE void store_row(Batch<Gpu, depth> batch, const Sum& sum) const {
    Step steps[depth]{};  // NOLINT(modernize-avoid-c-arrays)
    const auto place = [&](unsigned i) {
      return RowPlace{batch.tile, std::size_t{batch.unit(i)} * (unit_bytes / sizeof(T)),
                      at(batch, i).bytes, batch.is_aligned};
    };
    const auto load = [&](unsigned i) { steps[i].load(epilogue, place(i)); };
    const auto store = [&](unsigned i) { at(batch, i).write(batch.values[i]); };

    float own = 0;
    bool has_failed = false;
    NCCL_CPP_DETAIL_NO_UNROLL
    for (;; batch.first += batch.stride) {
      batch.for_each(load);
      has_failed = !sum(batch);
      if (has_failed) break;
      batch.for_each(
          [&](unsigned i) { own += steps[i].prepare(epilogue, place(i), batch.values[i]); });
      if (!batch.has(depth)) break;
      batch.for_each(store);
    }
    const float total = sum_over_block<Gpu>(own, has_failed);
    NCCL_CPP_DETAIL_NO_UNROLL
    while (!has_failed) {
      batch.for_each(
          [&](unsigned i) { steps[i].finish(epilogue, place(i), batch.values[i], total); });
      batch.for_each(store);
      if (batch.first < batch.stride) break;
      batch.first -= batch.stride;
      batch.for_each(load);
      read_output(batch);
    }
  }

  template <class Gpu>
  NCCL_CPP_DETAIL_DEVICE void read_output(Batch<Gpu, depth>& batch) const {
    batch.for_each([&](unsigned i) {
      const Piece piece = at(batch, i);
      batch.values[i] = read_words<2, std::uint16_t>(piece.out, piece.bytes, piece.is_aligned);
    });
  }
};

}  // namespace detail::low_latency
NCCL_CPP_DETAIL_END_NAMESPACE
