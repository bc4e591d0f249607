#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <type_traits>
#include <vector>

#include "support/harness.hpp"

// Random inputs and their reduction, computed with none of the library's arithmetic.

using Bytes = std::vector<std::byte>;

/// Spelled so that it compiles with a header that has no ncclAvg.
inline nc::Reduction average() { return nc::Reduction(static_cast<ncclRedOp_t>(4)); }

struct Samples {
  std::vector<Bytes> inputs;  // For each rank.
  Bytes reduced;
  double tolerance = 0;
};

template <class T>
constexpr int significant_bits() {
  if constexpr (std::is_floating_point_v<T>) return std::numeric_limits<T>::digits;
  switch (nc::detail::type_of<T>) {
    case nc::detail::Type::float16: return 11;
    case nc::detail::Type::bfloat16: return 8;
    case nc::detail::Type::fp8_e4m3: return 4;
    default: return 3;
  }
}

template <class T>
T load(const std::byte* bytes, std::size_t index) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(Bytes& bytes, std::size_t index, T value) {
  std::memcpy(bytes.data() + index * sizeof(T), &value, sizeof(T));
}

inline Samples random_bytes(std::size_t bytes, int ranks) {
  std::mt19937_64 random(bytes);
  Samples samples{std::vector<Bytes>(static_cast<std::size_t>(ranks)), Bytes(bytes)};
  for (Bytes& input : samples.inputs) {
    input.resize(bytes + 8);
    for (std::size_t i = 0; i * 8 < bytes; ++i) store(input, i, random());
  }
  return samples;
}

/// Any bit pattern; sums and products wrap.
template <class T>
Samples integer_samples(std::size_t count, int ranks, nc::Reduction op) {
  Samples samples = random_bytes(count * sizeof(T), ranks);
  for (std::size_t i = 0; i < count; ++i) {
    T total = load<T>(samples.inputs[0].data(), i);
    for (std::size_t rank = 1; rank < samples.inputs.size(); ++rank) {
      const T value = load<T>(samples.inputs[rank].data(), i);
      if (op == nc::sum || op == average()) __builtin_add_overflow(total, value, &total);
      if (op == nc::prod) __builtin_mul_overflow(total, value, &total);
      if ((op == nc::min && value < total) || (op == nc::max && value > total)) total = value;
    }
    store(samples.reduced, i,
          op == average() ? static_cast<T>(total / static_cast<T>(ranks)) : total);
  }
  return samples;
}

/// Values whose reduction over up to eight ranks is exact in `T` in any order. Only an average
/// over a number of ranks that is no power of two is rounded.
template <class T>
Samples floating_samples(std::size_t count, int ranks, nc::Reduction op) {
  using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
  constexpr std::array<double, 6> factors{1, -1, 2, -2, 0.5, -0.5};
  const std::int64_t limit = (std::int64_t{1} << significant_bits<T>()) / ranks;
  Samples samples = random_bytes(count * sizeof(T), ranks);
  std::mt19937_64 random(count);
  for (std::size_t i = 0; i < count; ++i) {
    double total = 0;
    for (std::size_t rank = 0; rank < samples.inputs.size(); ++rank) {
      const std::uint64_t bits = random() >> 1U;
      auto value = static_cast<double>(static_cast<std::int64_t>(bits) % (2 * limit + 1) - limit);
      if (op == nc::prod) value = rank == i % samples.inputs.size() ? 3 : factors[bits % 6];
      store(samples.inputs[rank], i, T(static_cast<Wide>(value)));
      if (rank == 0 || (op == nc::min && value < total) || (op == nc::max && value > total)) {
        total = value;
      } else if (op == nc::prod) {
        total *= value;
      } else if (op == nc::sum || op == average()) {
        total += value;
      }
    }
    store(samples.reduced, i, T(static_cast<Wide>(op == average() ? total / ranks : total)));
  }
  if (op == average() && (ranks & (ranks - 1)) != 0) samples.tolerance = 2;
  return samples;
}

template <class T>
Samples reducible_samples(std::size_t count, int ranks, nc::Reduction op) {
  if constexpr (std::is_integral_v<T>) {
    return integer_samples<T>(count, ranks, op);
  } else {
    return floating_samples<T>(count, ranks, op);
  }
}

/// Whether two elements whose bytes differ still count as equal, as 0 and -0 do.
template <class T>
bool is_close(const std::byte* a, const std::byte* b, double tolerance) {
  if constexpr (std::is_integral_v<T>) {
    return false;
  } else {
    using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
    return std::abs(static_cast<Wide>(load<T>(a, 0)) - static_cast<Wide>(load<T>(b, 0))) <=
           tolerance;
  }
}
