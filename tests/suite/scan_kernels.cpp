// Scans that need a kernel. g++ compiles this for Host, and nvcc for the GPU.

#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <functional>
#include <random>

#include "support/affine.hpp"
#include "support/registered.hpp"
#include "support/scans.hpp"

namespace scans {

/// A number in base 11 and 11 to the power of its length. Joining these is not commutative.
struct Digits {
  std::uint32_t value;
  std::uint32_t limit;
};
struct Join {
  __host__ __device__ Digits operator()(Digits a, Digits b) const {
    return {a.value * b.limit + b.value, a.limit * b.limit};
  }
};

template <class T>
auto random_values(std::size_t count) {
  return [count](int rank) {
    std::mt19937 random(static_cast<unsigned>(rank));
    std::vector<T> values(count);
    for (T& value : values) {
      const auto bits = static_cast<std::uint32_t>(random());
      if constexpr (std::is_same_v<T, Digits>) {
        value = {bits % 11, 11};
      } else if constexpr (std::is_same_v<T, float>) {
        value = static_cast<float>(bits) / static_cast<float>(1U << bits % 30);
      } else {
        value = static_cast<T>(bits);
      }
    }
    return values;
  };
}

void check_functor(Comm& comm, Stream& stream) {
  connect_threads(comm, stream);
  const auto ranks = static_cast<std::size_t>(comm.size());
  for (const std::size_t count : {std::size_t{0}, std::size_t{1}, ranks, 300 * ranks + 1}) {
    for (const InPlace in_place : {InPlace::inclusive, InPlace::exclusive})
      check(comm, stream, in_place, random_values<Digits>(count), Join(), Join());
  }
}

void check_library_kernels(Comm& comm, Stream& stream) {
  using Short = std::int16_t;
  connect_threads(comm, stream);
  check(comm, stream, InPlace::inclusive, random_values<float>(101), nc::ordered_sum,
        std::plus<>());
  check(comm, stream, InPlace::exclusive, random_values<Short>(101), nc::min,
        [](Short a, Short b) { return b < a ? b : a; });
  if (has_one_thread()) return;  // A value call blocks until all ranks make it.
  expect(nc::exclusive_scan_value(comm, 1 << comm.rank(), nc::bit_xor, stream).value_or(0) ==
         (1 << comm.rank()) - 1);
}

void check_kernel_scratch(Comm& comm, Stream& stream) {
  constexpr std::size_t count = 1 << 14;
  connect_threads(comm, stream);
  auto data = buffer_of(Ints(count, 1 << comm.rank()), comm, stream);
  for (int step = 0; step < 3; ++step)
    together([&] { nc::inclusive_scan(comm, data, nc::bit_or, stream); });
  expect(data.to_vector(stream) == Ints(count, (2 << comm.rank()) - 1));
  expect(nc::detail::Access::state(comm)->scratch.bytes() < count * sizeof(int) * 5 / 4);
}

#if NCCL_CPP_HAS_REGISTRATION
void scan_registered_by_kernel(const registered::Buffers& b) {
  const auto input_of = [&](int rank) {
    Ints values(b.in.size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = registered::value_at(rank, i);
    return values;
  };
  const int rank = b.comm.rank();
  b.expect_output(prefix(rank, input_of, std::bit_xor<>()),
                  [&] { nc::inclusive_scan(b.comm, b.in, b.out, nc::bit_xor, b.stream); });
  b.expect_output(rank == 0 ? Ints() : prefix(rank - 1, input_of, std::bit_xor<>()),
                  [&] { nc::exclusive_scan(b.comm, b.in, b.out, nc::bit_xor, b.stream); });
}
#endif

}  // namespace scans

TEST_CASE("a functor scans in rank order, also on one rank", "[kernels][scan][both_ways]") {
  on_ranks(scans::check_functor);
  auto alone = Comm::for_devices({0});
  Stream stream(0);
  CHECK_NOTHROW(scans::check_functor(alone[0], stream));
}

TEST_CASE("the ordered sum, 16-bit integers and bitwise reductions scan",
          "[kernels][scan][both_ways]") {
  on_ranks(scans::check_library_kernels);
}

TEST_CASE("a scan with a kernel needs scratch memory for one message",
          "[kernels][scan][both_ways]") {
  on_ranks(scans::check_kernel_scratch);
}

TEST_CASE("one thread scans with a kernel for all ranks", "[kernels][scan]") {
  AllRanks ranks;
  {
    const Group group;
    ranks.each([](Comm& comm, Stream& stream, Buffer<int>& data) {
      nc::inclusive_scan(comm, data, nc::ordered_sum, stream);
    });
  }
  Ints wanted;
  for (int rank = 0; rank < rank_count(); ++rank) wanted.push_back(triangle(rank + 1));
  CHECK(ranks.values() == wanted);
  CHECK(nc::inclusive_scan_value(ranks.comms, ranks.untouched(), nc::ordered_sum, ranks.streams) ==
        wanted);
}

#if NCCL_CPP_HAS_REGISTRATION
TEST_CASE("scans with kernels take registered memory", "[kernels][scan][registered][both_ways]") {
  using registered::By;
  const By by = GENERATE(By::registration, By::half_registration, By::window, By::capture);
  CAPTURE(by);
  const std::size_t count = registered::large_count() * static_cast<std::size_t>(rank_count()) + 1;
  registered::on_mixes(by, count, scans::scan_registered_by_kernel);
}
#endif
