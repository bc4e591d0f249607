// Fused plans. g++ compiles this for Host, and nvcc for the GPU.

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <optional>
#include <random>

#include "support/affine.hpp"

namespace fused {

using Fused = nc::Fused<Tested>;

/// Tensors of random sizes at random places in one buffer, with gaps that must stay as they are.
/// The sizes are the same on all ranks, and the places are not.
template <class T>
struct Scattered {
  Scattered(const Comm& comm, const Stream& stream, unsigned seed, std::size_t tensors,
            std::size_t most)
      : rank(comm.rank()) {
    std::mt19937 sizes(seed);
    std::mt19937 places(seed + static_cast<unsigned>(rank) + 1);
    std::size_t end = 0;
    for (std::size_t i = 0; i < tensors; ++i) {
      const std::size_t count = sizes() % most >> (sizes() % 4 * 4);
      end += places() % 2 == 0 ? places() % 5 : 16 - end % 16;
      parts.push_back({end, count});
      end += count;
    }
    memory = buffer_of(contents(end + 1, [&](int value) { return value + rank; }), comm, stream);
  }

  /// Each element is `of(a small number)`, which every type holds exactly.
  template <class Of>
  [[nodiscard]] std::vector<T> contents(std::size_t size, const Of& of) const {
    std::vector<T> all(size, static_cast<T>(99.0F));
    for (std::size_t t = 0; t < parts.size(); ++t) {
      for (std::size_t i = 0; i < parts[t].count; ++i)
        all[parts[t].offset + i] =
            static_cast<T>(static_cast<float>(of(static_cast<int>((t + i) % 7))));
    }
    return all;
  }

  void add_to(std::vector<nc::DynamicSpan>& all) {
    for (const nc::detail::Part& part : parts)
      all.emplace_back(memory.data() + part.offset, part.count, nc::data_type_v<T>);
  }

  template <class Of>
  void expect_all(const Stream& stream, const Of& of) const {
    const std::vector<T> got = memory.to_vector(stream);
    const std::vector<T> wanted = contents(got.size(), of);
    const auto same = [](T a, T b) { return static_cast<float>(a) == static_cast<float>(b); };
    expect(std::equal(got.begin(), got.end(), wanted.begin(), same),
           nc::detail::concat("wrong ", nc::detail::info(nc::detail::type_of<T>).name));
  }

  int rank;
  std::vector<nc::detail::Part> parts;
  Buffer<T> memory;
};

/// Runs `operate(plan)` on tensors of the types `T`, each of which must then hold `of(value)`.
template <class... T, class Operate, class Of>
void check_plan(const Comm& comm, const Stream& stream, unsigned seed,
                const nc::FusedOptions& options, const Operate& operate, const Of& of) {
  std::tuple all{Scattered<T>(comm, stream, seed + unsigned{sizeof(T)}, 12, 20000)...};
  std::vector<nc::DynamicSpan> tensors;
  std::apply([&](auto&... one) { (one.add_to(tensors), ...); }, all);
  std::shuffle(tensors.begin(), tensors.end(), std::mt19937(seed));
  Fused plan(comm, tensors, options);
  expect(plan.scratch_bytes() <= options.scratch_bytes);
  together([&] { operate(plan); });
  std::apply([&](auto&... one) { (one.expect_all(stream, of), ...); }, all);
}

/// One round or many, with no direct tensors, some, or only those.
const std::array<nc::FusedOptions, 4> shapes{{{}, {16384, SIZE_MAX}, {50001, 9000}, {16384, 0}}};

void reduce_and_broadcast(Comm& comm, Stream& stream) {
  const int ranks = comm.size();
  unsigned seed = 0;
  for (const nc::FusedOptions& options : shapes) {
    const auto check = [&](const auto& operate, const auto& of) {
      check_plan<std::int8_t, __half, float, int, double>(comm, stream, seed += 10, options,
                                                          operate, of);
    };
    check([&](Fused& plan) { nc::all_reduce(comm, plan, nc::sum, stream); },
          [&](int value) { return value * ranks + triangle(ranks - 1); });
    check([&](Fused& plan) { nc::broadcast(comm, plan, ranks - 1, stream); },
          [&](int value) { return value + ranks - 1; });
  }
}

void scale_and_narrow(Comm& comm, Stream& stream) {
  const int ranks = comm.size();
  std::vector<nc::Wire> wires{nc::Wire::float32, nc::Wire::half};
  if (nc::features::bfloat16 && nc::supports<Tested>(nc::Feature::bfloat16))
    wires.push_back(nc::Wire::bfloat16);
  unsigned seed = 0;
  for (const nc::Wire wire : wires) {
    const auto check = [&](const auto& operate, const auto& of) {
      const nc::FusedOptions options{50001, 9000, 0.5, wire};
#if NCCL_CPP_HAS_BFLOAT16
      if (wire == nc::Wire::bfloat16)
        return check_plan<__nv_bfloat16, float, double>(comm, stream, seed += 10, options, operate,
                                                        of);
#endif
      check_plan<__half, float, double>(comm, stream, seed += 10, options, operate, of);
    };
    check([&](Fused& plan) { nc::all_reduce(comm, plan, nc::sum, stream); },
          [&](int value) { return (value * ranks + triangle(ranks - 1)) / 2.0; });
    check([&](Fused& plan) { plan.set_scale(1), nc::all_reduce(comm, plan, nc::max, stream); },
          [&](int value) { return value + ranks - 1; });
    check([&](Fused& plan) { nc::broadcast(comm, plan, 0, stream); },
          [](int value) { return value; });

    // The documented error, on values that the wire cannot hold.
    const auto input = [](int rank, std::size_t i) {
      return 1 + std::sin(static_cast<float>(rank * 1000 + static_cast<int>(i))) / 2;
    };
    std::vector<float> own(1000);
    for (std::size_t i = 0; i < own.size(); ++i) own[i] = input(comm.rank(), i);
    auto data = buffer_of(own, comm, stream);
    Fused plan(comm, {data}, {16384, 0, 1, wire});
    together([&] { nc::all_reduce(comm, plan, nc::sum, stream); });
    const std::vector<float> got = data.to_vector(stream);
    const double unit = std::ldexp(1, wire == nc::Wire::half       ? -11
                                      : wire == nc::Wire::bfloat16 ? -8
                                                                   : -24);
    double worst = 0;
    for (std::size_t i = 0; i < got.size(); ++i) {
      double exact = 0;
      for (int rank = 0; rank < ranks; ++rank) exact += input(rank, i);
      worst = std::max(worst, std::abs(got[i] - exact) / exact);
    }
    expect(worst <= ranks * unit && worst > unit / 4,
           "an error of " + std::to_string(worst / unit));
    data.copy_from(own, stream);
    together([&] { nc::broadcast(comm, plan, 0, stream); });
    expect(data.to_vector(stream)[1] == input(0, 1), "the broadcast was rounded");
  }
}

void many_tensors(Comm& comm, Stream& stream) {
  Scattered<float> floats(comm, stream, 1, 100000, 9);
  std::vector<nc::DynamicSpan> tensors;
  floats.add_to(tensors);
  Fused plan(comm, tensors);
  together([&] { nc::all_reduce(comm, plan, nc::sum, stream); });
  floats.expect_all(stream,
                    [&](int value) { return value * comm.size() + triangle(comm.size() - 1); });
  expect(comm.recent_calls().size() == 1);
}

void other_types(Comm& comm, Stream& stream) {
  using Complex = std::complex<float>;
  using Triple = std::array<std::int16_t, 3>;
  const auto rank = static_cast<std::int16_t>(comm.rank());
  auto complex = buffer_of<Complex>({{2, 4}}, comm, stream);
  auto triples = buffer_of(std::vector<Triple>(9001, {1, 2, rank}), comm, stream);
  Buffer<bool> flags(2, comm);
  flags.copy_from({rank == 0, false}, stream);
  Fused sums(comm, {complex, nc::Span<double>()}, {16384, 16, 0.5});
  Fused logic(comm, {flags});
  Fused moves(comm, {flags, triples}, {16384});
  Fused none(comm, {});
  together([&] { nc::all_reduce(comm, sums, nc::sum, stream); });
  together([&] { nc::all_reduce(comm, logic, nc::any, stream); });
  together([&] { nc::all_reduce(comm, none, nc::sum, stream); });
  expect_refusal({"sum cannot reduce tensor 0", "bool"},
                 [&] { nc::all_reduce(comm, moves, nc::sum, stream); });
  expect_refusal({"any cannot reduce tensor 1", "6-byte value"},
                 [&] { nc::all_reduce(comm, moves, nc::any, stream); });
  together([&] { nc::broadcast(comm, moves, 1, stream); });
  expect(complex.to_vector(stream)[0] == Complex(1, 2) * static_cast<float>(comm.size()));
  expect(flags.to_vector(stream) == std::vector{true, false});
  expect(triples.to_vector(stream) == std::vector<Triple>(9001, {1, 2, 1}));
}

void mix_up_plans(Comm& comm, Stream& stream) {
  auto one = buffer_of({1}, comm, stream);
  auto two = buffer_of({1, 1}, comm, stream);
  Fused plan = comm.rank() == 0 ? Fused(comm, {one, two}) : Fused(comm, {two, one});
  expect_throws<nc::Mismatch>({"all_reduce #1: ranks disagree", "2 x tensor of plan "},
                              [&] { nc::all_reduce(comm, plan, nc::sum, stream); });
  expect(two.to_vector(stream) == Ints{1, 1});
}

}  // namespace fused

TEST_CASE("a plan equals unfused calls for any sizes, places and types", "[fused][both_ways]") {
  on_ranks(fused::reduce_and_broadcast);
}

TEST_CASE("a plan scales and narrows an all-reduce within the stated error, and no broadcast",
          "[fused][both_ways]") {
  on_ranks(fused::scale_and_narrow);
}

TEST_CASE("a plan takes 100,000 tensors", "[fused][both_ways]") { on_ranks(fused::many_tensors); }

TEST_CASE("a plan takes complex numbers, bool, structs and nothing", "[fused][both_ways]") {
  on_ranks(fused::other_types);
}

TEST_CASE("checked mode compares plans, not only their totals", "[fused]") {
  CHECK_NOTHROW(play(fused::mix_up_plans, checked()));
}

TEST_CASE("one thread groups the plans of all ranks with other calls, and may drop them first",
          "[fused]") {
  AllRanks ranks;
  std::vector<Buffer<int>> large;
  std::vector<fused::Fused> plans;
  large.reserve(ranks.comms.size());
  ranks.each([&](Comm& comm, Stream& stream, Buffer<int>&) {
    large.push_back(buffer_of(Ints(10000, 1), comm, stream));
    plans.push_back({comm, {large.back()}, {16384}});
  });
  {
    const Group group;
    ranks.each([&](Comm& comm, Stream& stream, Buffer<int>&) {
      nc::all_reduce(comm, plans[static_cast<std::size_t>(comm.rank())], nc::sum, stream);
    });
    ranks.sum_data();
    expect_refusal({"would run before the open Group's all_reduce"},
                   [&] { large[0].clear(ranks.streams[0]); });
    plans.clear();
  }
  CHECK(ranks.values() == ranks.summed());
  CHECK(large.back().to_vector(ranks.streams.back()) == Ints(10000, rank_count()));
}

TEST_CASE("checked mode refuses a grouped call on a tensor of a plan", "[fused]") {
  const auto comms = Comm::for_devices({0}, checked());
  const Stream stream(0);
  auto data = buffer_of({1, 1}, comms[0], stream);
  fused::Fused plan(comms[0], {data});
  expect_refusal({"writes memory that the other uses"}, [&] {
    const Group group;
    nc::all_reduce(comms[0], plan, nc::sum, stream);
    nc::all_reduce(comms[0], data.subspan(1, 1), nc::sum, stream);
  });
}

TEST_CASE("a plan refuses bad tensors and options", "[fused]") {
  using fused::Fused;
  const auto comms = Comm::for_devices({0});
  const Comm& comm = comms[0];
  Buffer<float> floats(4, 0);
  Buffer<int> ints(4, 0);
  Buffer<int> hollow;
  const nc::DynamicSpan constant(std::as_const(ints).data(), 1, ncclInt);
  const nc::DynamicSpan askew(reinterpret_cast<char*>(ints.data()) + 1, 1, ncclInt);
  expect_refusal({"tensors 0 and 2 overlap"}, [&] {
    Fused(comm, {floats.subspan(3, 1), ints, floats});
  });
  expect_refusal({"index 1 is an empty or moved-from"}, [&] { Fused(comm, {ints, hollow}); });
  expect_refusal({"index 0 is a view of const"}, [&] { Fused(comm, {constant}); });
  expect_refusal({"index 0 is not aligned"}, [&] { Fused(comm, {askew}); });
  expect_refusal({"index 0 is null"}, [&] { Fused(comm, {nc::Span<int>(nullptr, 1)}); });
  expect_refusal({"at least 16384, not 100"}, [&] { Fused(comm, {ints}, {100}); });
  expect_refusal({"tensor 1 is int32, which cannot be scaled"}, [&] {
    Fused(comm, {floats, ints}, {16384, 0, 2});
  });
  Fused plan(comm, {floats});
  expect_refusal({"finite"}, [&] { plan.set_scale(std::numeric_limits<double>::quiet_NaN()); });
  expect_refusal({"root 1 is not in"}, [&] { nc::broadcast(comm, plan, 1, nullptr); });
  CHECK(plan.scratch_bytes() == 16);
  plan = {};
  expect_refusal({"the plan is empty"}, [&] { nc::all_reduce(comm, plan, nc::sum, nullptr); });
}
