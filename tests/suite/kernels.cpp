// Reductions that need a kernel. g++ compiles this for Host, and nvcc for the GPU.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <random>

#include "support/affine.hpp"

namespace kernels {

/// x -> scale * x + shift, in 12 bytes. Composing these is associative and not commutative.
struct Line {
  std::uint32_t scale;
  std::uint32_t shift;
  std::uint32_t steps;
};
struct Compose {
  std::uint32_t step;

  __host__ __device__ Line operator()(const Line& a, const Line& b) const {
    return {a.scale * b.scale, a.shift * b.scale + b.shift, a.steps + b.steps + step};
  }
};

template <class T>
std::vector<T> inputs_of(int rank, std::size_t count) {
  std::mt19937 random(static_cast<unsigned>(rank));
  std::vector<T> values(count);
  for (T& value : values) {
    const auto bits = static_cast<std::uint32_t>(random());
    if constexpr (std::is_same_v<T, Line>) {
      value = {bits | 1U, bits >> 7U, 0};
    } else if constexpr (std::is_same_v<T, float>) {
      value = static_cast<float>(bits) / static_cast<float>(1U << bits % 30);
    } else {
      value = static_cast<T>(bits);
    }
  }
  return values;
}

template <class T, class Fold>
std::vector<T> folded(int ranks, std::size_t count, const Fold& fold) {
  std::vector<T> total = inputs_of<T>(0, count);
  for (int rank = 1; rank < ranks; ++rank) {
    const std::vector<T> next = inputs_of<T>(rank, count);
    for (std::size_t i = 0; i < count; ++i) total[i] = static_cast<T>(fold(total[i], next[i]));
  }
  return total;
}

template <class T>
void expect_bits(const Buffer<T>& buffer, const Stream& stream, const T* wanted,
                 nc::CallSite site = nc::CallSite::current()) {
  const std::vector<T> got = buffer.to_vector(stream);
  const auto bytes = [](const T* data) { return reinterpret_cast<const char*>(data); };
  expect(std::equal(bytes(got.data()), bytes(got.data() + got.size()), bytes(wanted)),
         "wrong result of " + std::to_string(got.size()), site);
}

template <class T, class Op, class Fold>
void check_all_reduce(const Comm& comm, const Stream& stream, const Op& op, const Fold& fold,
                      nc::CallSite site = nc::CallSite::current()) {
  constexpr std::size_t count = 1001;
  auto data = buffer_of(inputs_of<T>(comm.rank(), count), comm, stream);
  together([&] { nc::all_reduce(comm, data, op, stream); });
  expect_bits(data, stream, folded<T>(comm.size(), count, fold).data(), site);
}

void check_lines(Comm& comm, Stream& stream) {
  connect_threads(comm, stream);
  const Stream other(comm);
  const auto ranks = static_cast<std::size_t>(comm.size());
  const auto me = static_cast<std::size_t>(comm.rank());
  const Compose op{5};
  for (const std::size_t count :
       {std::size_t{0}, std::size_t{1}, ranks, 7 * ranks + 1, std::size_t{100003}}) {
    const std::vector<Line> own = inputs_of<Line>(comm.rank(), count);
    const std::vector<Line> wanted = folded<Line>(comm.size(), count, op);
    const std::size_t part = count / ranks;
    const auto in = buffer_of(own, comm, stream);
    auto in_place = buffer_of(own, comm, stream);
    Buffer<Line> everywhere(count, comm);
    Buffer<Line> at_root(count, comm);
    Buffer<Line> scattered(part, comm);
    for (const bool is_grouped : {false, true}) {
      everywhere.copy_from(own, stream);
      at_root.copy_from(own, stream);
      in_place.copy_from(own, stream);
      scattered.copy_from(std::vector<Line>(part), stream);
      together([&] {
        std::optional<Group> group;
        if (is_grouped && groups_freely()) group.emplace();
        nc::all_reduce(comm, in, everywhere, op, stream);
        nc::all_reduce(comm, in_place, op, other);
        nc::reduce(comm, in, at_root, op, comm.size() - 1, stream);
        nc::reduce_scatter(comm, in.subspan(0, part * ranks), scattered, op, other);
        if (group) group->end();
      });
      expect_bits(everywhere, stream, wanted.data());
      expect_bits(in_place, other, wanted.data());
      expect_bits(at_root, stream, (me == ranks - 1 ? wanted : own).data());
      expect_bits(scattered, other, wanted.data() + part * me);
    }
  }
}

void check_builtins(Comm& comm, Stream& stream) {
  using Short = std::int16_t;
  connect_threads(comm, stream);
  check_all_reduce<std::uint8_t>(comm, stream, nc::bit_and, std::bit_and<>());
  check_all_reduce<std::int64_t>(comm, stream, nc::bit_or, std::bit_or<>());
  check_all_reduce<std::uint16_t>(comm, stream, nc::bit_xor, std::bit_xor<>());
  check_all_reduce<float>(comm, stream, nc::ordered_sum, std::plus<>());
  check_all_reduce<Short>(comm, stream, nc::sum, std::plus<>());
  check_all_reduce<Short>(comm, stream, nc::Reduction(nc::min),
                          [](Short a, Short b) { return std::min(a, b); });
  check_all_reduce<std::uint16_t>(comm, stream, nc::Reduction(nc::max),
                                  [](int a, int b) { return std::max(a, b); });
  check_all_reduce<std::uint16_t>(comm, stream, nc::Reduction(nc::prod),
                                  [](unsigned a, unsigned b) { return a * b; });
#if NCCL_CPP_HAS_AVG
  if (!nc::supports<Tested>(nc::Feature::avg) || has_one_thread()) return;
  const auto mean = nc::all_reduce_value(comm, static_cast<Short>(-3 * (comm.rank() + 1)),
                                         nc::Reduction(nc::avg), stream);
  expect(mean == -3 * triangle(comm.size()) / comm.size());
#endif
}

std::size_t scratch_bytes(const Comm& comm) {
  return nc::detail::Access::state(comm)->scratch.bytes();
}

void check_scratch(Comm& comm, Stream& stream) {
  constexpr std::size_t count = 1 << 16;
  connect_threads(comm, stream);
  const std::size_t earlier = comm.recent_calls().size();
  auto data = buffer_of(Ints(count, 1 << comm.rank()), comm, stream);
  for (int step = 0; step < 20; ++step)
    together([&] { nc::all_reduce(comm, data, nc::bit_or, stream); });
  expect(data.to_vector(stream) == Ints(count, (1 << comm.size()) - 1));
  expect(scratch_bytes(comm) < count * sizeof(int) * 5 / 4);
  expect(comm.recent_calls().size() == earlier + 20);
}

void mix_up_functors(Comm& comm, Stream& stream) {
  auto data = buffer_of({1}, comm, stream);
  expect_throws<nc::Mismatch>(
      {"all_reduce #1: ranks disagree on the reduction", "1 x int32, bit_or", "1 x int32, bit_xor"},
      [&] {
        comm.rank() == 0 ? nc::all_reduce(comm, data, nc::bit_or, stream)
                         : nc::all_reduce(comm, data, nc::bit_xor, stream);
      },
      {"kernels.cpp"});
}

}  // namespace kernels

TEST_CASE("a functor combines in rank order: alone, grouped and on two streams",
          "[kernels][both_ways]") {
  on_ranks(kernels::check_lines);
  auto alone = Comm::for_devices({0});
  Stream stream(0);
  CHECK_NOTHROW(kernels::check_lines(alone[0], stream));
}

TEST_CASE("bitwise reductions, 16-bit integers and the ordered sum match a plain loop",
          "[kernels][both_ways]") {
  on_ranks(kernels::check_builtins);
}

TEST_CASE("scratch memory is about one message, and is used again", "[kernels][both_ways]") {
  on_ranks(kernels::check_scratch);
}

TEST_CASE("checked mode compares custom reductions", "[kernels]") {
  CHECK_NOTHROW(play(kernels::mix_up_functors, checked()));
}

TEST_CASE("one thread reduces with a functor for all ranks, beside a transfer", "[kernels]") {
  AllRanks ranks;
  auto sent = buffer_of({42}, ranks.comms[1], ranks.streams[1]);
  auto got = buffer_of({0}, ranks.comms[0], ranks.streams[0]);
  {
    const Group group;
    nc::send(ranks.comms[1], sent, 0, ranks.streams[1]);
    for (std::size_t i = 0; i < ranks.comms.size(); ++i)
      nc::reduce(ranks.comms[i], ranks.data[i], nc::ordered_sum, 0, ranks.streams[i]);
    nc::recv(ranks.comms[0], got, 1, ranks.streams[0]);
  }
  CHECK(ranks.values()[0] == triangle(rank_count()));
  CHECK(got.to_vector(ranks.streams[0]) == Ints{42});
}
