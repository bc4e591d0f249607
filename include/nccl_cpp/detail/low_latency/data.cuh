#pragma once

#include <cstdint>
#include <cstring>

#include "nccl_cpp/detail/low_latency/protocol.cuh"

// How the low-latency kernels read, sum and write the user's memory. The element type is a run-time
// value, since each further kernel costs its users compile time.
NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail::low_latency {

constexpr bool is_summable(Type type) noexcept {
  return type == Type::float32 || type == Type::float16 ||
         (type == Type::bfloat16 && features::bfloat16);
}

template <class To, class From>
__host__ __device__ To from_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

/// Converts the element in the low bits of `bits`.
template <Type Code>
__host__ __device__ float widen(std::uint32_t bits) {
  if constexpr (Code == Type::float16) {
    return __half2float(from_bits<__half>(static_cast<std::uint16_t>(bits)));
  } else {
    return from_bits<float>(Code == Type::float32 ? bits : bits << 16U);
  }
}

template <Type Code>
__host__ __device__ std::uint32_t narrow(float value) {
  if constexpr (Code == Type::float16) {
    return from_bits<std::uint16_t>(__float2half(value));
#if NCCL_CPP_HAS_BFLOAT16
  } else if constexpr (Code == Type::bfloat16) {
    return from_bits<std::uint16_t>(__float2bfloat16(value));
#endif
  } else {
    return from_bits<std::uint32_t>(value);
  }
}

/// Returns the word whose elements are `value(shift)`, where `shift` is each one's lowest bit.
template <Type Code, class Value>
NCCL_CPP_DETAIL_DEVICE std::uint32_t word_of(const Value& value) {
  if constexpr (Code == Type::float32) {
    return narrow<Code>(value(0U));
  } else {
    return narrow<Code>(value(0U)) | narrow<Code>(value(16U)) << 16U;
  }
}

/// The words of each of up to `MaxRanks` ranks.
template <unsigned N, unsigned MaxRanks>
struct Terms {
  Words<N> of[MaxRanks];  // NOLINT(modernize-avoid-c-arrays)

  /// An index that is known only at run time would move the array out of the registers.
  NCCL_CPP_DETAIL_DEVICE void set(unsigned rank, Words<N> words) {
    NCCL_CPP_DETAIL_UNROLL
    for (unsigned i = 0; i < MaxRanks; ++i) {
      NCCL_CPP_DETAIL_UNROLL
      for (unsigned j = 0; j < N; ++j)
        of[i].values[j] = i == rank ? words.values[j] : of[i].values[j];
    }
  }

  /// Sums in `float` and in the order of the ranks, so that all ranks get the same bits.
  NCCL_CPP_DETAIL_DEVICE Words<N> sum(Type type, unsigned ranks) const {
    if (type == Type::float32) return sum_as<Type::float32>(ranks);
    return type == Type::float16 ? sum_as<Type::float16>(ranks) : sum_as<Type::bfloat16>(ranks);
  }

 private:
  template <Type Code>
  NCCL_CPP_DETAIL_DEVICE Words<N> sum_as(unsigned ranks) const {
    Words<N> result;
    NCCL_CPP_DETAIL_UNROLL
    for (unsigned i = 0; i < N; ++i) {
      result.values[i] = word_of<Code>([&](unsigned shift) {
        float total = widen<Code>(of[0].values[i] >> shift);
        NCCL_CPP_DETAIL_UNROLL
        for (unsigned rank = 1; rank < MaxRanks; ++rank) {
          if (is_rank<MaxRanks>(rank, ranks)) total += widen<Code>(of[rank].values[i] >> shift);
        }
        return total;
      });
    }
    return result;
  }
};

/// Whether `N` words can be moved in one access.
template <unsigned N>
NCCL_CPP_DETAIL_DEVICE bool is_one_access(const void* address, unsigned bytes) {
  return bytes >= 4 * N && reinterpret_cast<std::uintptr_t>(address) % sizeof(Words<N>) == 0;
}

/// Reads `N` words, or only `bytes` if that is less and then pads them with zeros. Memory that is
/// short or not aligned is read in steps of a `Step`. `is_aligned` promises that it is neither.
template <unsigned N, class Step>
NCCL_CPP_DETAIL_DEVICE Words<N> read_words(const void* from, unsigned bytes,
                                           bool is_aligned = false) {
  if (is_aligned || is_one_access<N>(from, bytes)) return *static_cast<const Words<N>*>(from);
  constexpr unsigned size = sizeof(Step);
  Words<N> words{};
  NCCL_CPP_DETAIL_UNROLL
  for (unsigned at = 0; at < 4 * N; at += size) {
    if (at >= bytes) break;
    const std::uint32_t step =
        static_cast<const AlignedVector<Step, 1>*>(from)[at / size].values[0];
    words.values[at / 4] |= step << at % 4 * 8;
  }
  return words;
}

template <unsigned N, class Step>
NCCL_CPP_DETAIL_DEVICE void write_words(void* to, unsigned bytes, const Words<N>& words,
                                        bool is_aligned = false) {
  if (is_aligned || is_one_access<N>(to, bytes)) {
    *static_cast<Words<N>*>(to) = words;
    return;
  }
  constexpr unsigned size = sizeof(Step);
  NCCL_CPP_DETAIL_UNROLL
  for (unsigned at = 0; at < 4 * N; at += size) {
    if (at >= bytes) break;
    static_cast<AlignedVector<Step, 1>*>(to)[at / size].values[0] =
        static_cast<Step>(words.values[at / 4] >> at % 4 * 8);
  }
}

/// A place in the input and the output, from which `bytes` are left.
struct Piece {
  const char* in;
  char* out;
  unsigned bytes;
  Type type;
  bool is_aligned = false;

  template <unsigned N>
  NCCL_CPP_DETAIL_DEVICE Words<N> read() const {
    return read_words<N, std::uint16_t>(in, bytes, is_aligned);
  }
  template <unsigned N>
  NCCL_CPP_DETAIL_DEVICE void write(const Words<N>& words) const {
    write_words<N, std::uint16_t>(out, bytes, words, is_aligned);
  }
};

// What an all-reduce works on is one range of `bytes`. Addresses have no influence on what a rank
// sends, so the ranks' buffers may be aligned differently.

struct BufferData {
  const char* in;
  char* out;
  std::uint32_t bytes;
  Type type;

  NCCL_CPP_DETAIL_DEVICE Piece at(std::uint32_t offset) const {
    const std::uint32_t inside = offset < bytes ? offset : bytes;
    return {in + inside, out + inside, bytes - inside, type};
  }
  template <unsigned N>
  NCCL_CPP_DETAIL_DEVICE Words<N> scaled(Words<N> words, Type /*of*/) const {
    return words;
  }
};

/// The chunks of a `Fused` plan, each of which is padded to `1 << chunk_shift` bytes.
struct PlanData {
  const Chunk* chunks;
  std::uint32_t bytes;
  unsigned chunk_shift;
  float scale;

  /// It has no branch, so that the loads of several chunks can be in flight together.
  NCCL_CPP_DETAIL_DEVICE Piece at(std::uint32_t offset) const {
    const std::uint32_t index = (offset < bytes ? offset : bytes - 1) >> chunk_shift;
    const Chunk chunk = chunks[index];
    const std::uint32_t wanted = offset - (index << chunk_shift);
    const std::uint32_t inside = wanted < chunk.bytes ? wanted : chunk.bytes;
    return {chunk.tensor + inside, chunk.tensor + inside, chunk.bytes - inside, chunk.own};
  }

  template <unsigned N>
  NCCL_CPP_DETAIL_DEVICE Words<N> scaled(Words<N> words, Type of) const {
    if (scale == 1) return words;
    NCCL_CPP_DETAIL_UNROLL
    for (std::uint32_t& word : words.values) {
      word = of == Type::float32   ? scaled_as<Type::float32>(word)
             : of == Type::float16 ? scaled_as<Type::float16>(word)
                                   : scaled_as<Type::bfloat16>(word);
    }
    return words;
  }

 private:
  template <Type Code>
  NCCL_CPP_DETAIL_DEVICE std::uint32_t scaled_as(std::uint32_t word) const {
    return word_of<Code>([&](unsigned shift) {
#ifdef __CUDA_ARCH__
      // A product that was fused into this rank's sum would differ from the one that it sends.
      return __fmul_rn(widen<Code>(word >> shift), scale);
#else
      return widen<Code>(word >> shift) * scale;
#endif
    });
  }
};

}  // namespace detail::low_latency
NCCL_CPP_DETAIL_END_NAMESPACE
