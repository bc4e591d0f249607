// Scans with NCCL's own reductions.

#include <array>
#include <catch2/generators/catch_generators.hpp>
#include <chrono>
#include <cmath>
#include <complex>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>

#include "support/registered.hpp"
#include "support/samples.hpp"
#include "support/scans.hpp"

#if NCCL_CPP_HAS_BFLOAT16
#include <cuda_bf16.h>
#endif
#if NCCL_CPP_HAS_FP8
#include <cuda_fp8.h>
#endif

#if NCCL_CPP_HAS_SEND_RECV
namespace scans {

using Longs = std::vector<std::int64_t>;

/// Gives each rank `count` numbers that differ by rank and by index.
auto numbers(std::size_t count) {
  return [count](int rank) {
    Longs values(count);
    for (std::size_t i = 0; i < count; ++i)
      values[i] = (static_cast<std::int64_t>(i) + 1) * (rank + 3) * 7919 % 10007 - 5000;
    return values;
  };
}
std::int64_t larger(std::int64_t a, std::int64_t b) { return a < b ? b : a; }

void check_sizes(Comm& comm, Stream& stream) {
  for (const std::size_t count : {0U, 1U, 13U}) {
    for (const InPlace in_place : {InPlace::inclusive, InPlace::exclusive}) {
      check(comm, stream, in_place, numbers(count), nc::sum, std::plus<>());
      check(comm, stream, in_place, numbers(count), nc::max, larger);
    }
  }
}

/// A buffer of bytes, of which `from_double` makes the elements, and `DynamicSpan` gives the type.
struct Typed {
  ncclDataType_t type;
  Bytes (*from_double)(double);
};
template <class T>
Typed typed() {
  return {nc::data_type_v<T>, [](double value) {
            Bytes bytes(sizeof(T));
            if constexpr (std::is_integral_v<T>) {
              store(bytes, 0, static_cast<T>(static_cast<std::int64_t>(value)));
            } else {
              store(bytes, 0, T(static_cast<float>(value)));
            }
            return bytes;
          }};
}

/// Rank r gives `inputs[r % 4]`. Every prefix is exact in each type.
void check_type(const Comm& comm, const Stream& stream, const Typed& of, nc::Reduction op,
                const std::array<double, 4>& inputs, double (*fold)(double, double)) {
  double wanted = inputs[0];
  for (std::size_t rank = 1; rank <= static_cast<std::size_t>(comm.rank()); ++rank)
    wanted = fold(wanted, inputs[rank % 4]);
  const Bytes own = of.from_double(inputs[static_cast<std::size_t>(comm.rank()) % 4]);
  auto data = buffer_of(own, comm, stream);
  together([&] { nc::inclusive_scan(comm, nc::DynamicSpan(data.data(), 1, of.type), op, stream); });
  expect(data.to_vector(stream) == of.from_double(wanted),
         std::string(op.name()) + " of type " + std::to_string(of.type));
}

void check_types(Comm& comm, Stream& stream) {
  std::vector<Typed> types{typed<std::int8_t>(),   typed<std::uint8_t>(), typed<std::int32_t>(),
                           typed<std::uint32_t>(), typed<std::int64_t>(), typed<std::uint64_t>(),
                           typed<__half>(),        typed<float>(),        typed<double>()};
#if NCCL_CPP_HAS_BFLOAT16
  if (nc::supports<Tested>(nc::Feature::bfloat16)) types.push_back(typed<__nv_bfloat16>());
#endif
#if NCCL_CPP_HAS_FP8
  if (nc::supports<Tested>(nc::Feature::fp8) && gpu_reduces_fp8())
    types.insert(types.end(), {typed<__nv_fp8_e4m3>(), typed<__nv_fp8_e5m2>()});
#endif
  const auto add = [](double a, double b) { return a + b; };
  for (const Typed& of : types) {
    check_type(comm, stream, of, nc::sum, {1, 2, 0, 1}, add);
    check_type(comm, stream, of, nc::sum, {-0.0, -0.0, 0, -0.0}, add);
    check_type(comm, stream, of, nc::prod, {2, 1, 2, 1}, [](double a, double b) { return a * b; });
    check_type(comm, stream, of, nc::min, {6, 3, 4, 2},
               [](double a, double b) { return std::min(a, b); });
  }
}

void check_special_values(Comm& comm, Stream& stream) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const bool is_last = comm.rank() == comm.size() - 1;
  for (const nc::Reduction op : std::array<nc::Reduction, 4>{nc::sum, nc::prod, nc::min, nc::max}) {
    const std::array<double, 4> got = nc::inclusive_scan_value(
        comm, std::array{std::nan(""), infinity, is_last ? std::nan("") : 1, -infinity}, op,
        stream);
    expect(std::isnan(got[0]) && got[1] == infinity, op.name());
    expect(is_last || got[2] == (op == nc::sum ? comm.rank() + 1 : 1), "a later NaN came first");
    expect(got[3] == (op == nc::prod && comm.rank() % 2 == 1 ? infinity : -infinity), op.name());
  }
  const auto complex = [](int rank) {
    return std::vector<std::complex<float>>{{static_cast<float>(rank + 1), -0.0F}, {-0.0F, 2}};
  };
  check(comm, stream, InPlace::inclusive, complex, nc::sum, std::plus<>());
  expect(nc::inclusive_scan_value(comm, comm.rank() == 1, nc::any, stream) == (comm.rank() >= 1));
  expect(nc::inclusive_scan_value(comm, comm.rank() != 1, nc::all, stream) == (comm.rank() < 1));
}

void check_large(Comm& comm, Stream& stream) {
  // This takes two rounds, of which the second is shorter.
  constexpr std::size_t count = (1U << 15U) + 5;
  const auto minus_zero = [](int rank) {
    std::vector<double> values(count, -0.0);
    values[1] = values[count - 2] = rank + 1;
    return values;
  };
  check(comm, stream, InPlace::inclusive, minus_zero, nc::sum, std::plus<>());
  check(comm, stream, InPlace::exclusive, numbers(count), nc::max, larger);
}

void check_group(Comm& comm, Stream& stream) {
  connect_threads(comm, stream);
  const Stream other(comm);
  const int rank = comm.rank();
  const int previous = (rank + comm.size() - 1) % comm.size();
  auto sum = buffer_of({rank + 1}, comm, stream);
  auto most = buffer_of({10 * rank + 5}, comm, stream);
  auto total = buffer_of({1}, comm, stream);
  auto passed = buffer_of({rank, -1}, comm, stream);
  together([&] {
    const Group group;
    nc::send(comm, passed.subspan(0, 1), (rank + 1) % comm.size(), stream);
    nc::inclusive_scan(comm, sum, nc::sum, stream);
    nc::all_reduce(comm, total, nc::sum, stream);
    nc::exclusive_scan(comm, most, nc::max, other);
    nc::recv(comm, passed.subspan(1, 1), previous, stream);
  });
  expect(sum.to_vector(stream) == Ints{triangle(rank + 1)});
  expect(most.to_vector(other) == Ints{rank == 0 ? 5 : 10 * rank - 5});
  expect(total.to_vector(stream) == Ints{comm.size()});
  expect(passed.to_vector(stream) == Ints{rank, previous});
}

void check_values(Comm& comm, Stream& stream) {
  const int rank = comm.rank();
  expect(nc::inclusive_scan_value(comm, rank + 1, ncclSum, stream) == triangle(rank + 1));
  const std::optional<Ints> before =
      nc::exclusive_scan_value(comm, Ints{rank + 1, 1}, nc::sum, stream);
  expect(rank == 0 ? !before : before == Ints{triangle(rank), rank});
  expect(nc::inclusive_scan_value(comm, Ints(), nc::sum, stream).empty());
  expect_refusal({"inclusive_scan_value", "rank 0 has 1 elements but rank", "has 2"}, [&] {
    static_cast<void>(nc::inclusive_scan_value(comm, Ints(rank == 0 ? 1 : 2), nc::sum, stream));
  });
  expect_refusal({"exclusive_scan_value", "inside an open Group"}, [&] {
    const Group group;
    static_cast<void>(nc::exclusive_scan_value(comm, 1, nc::sum, stream));
  });
}

void check_arguments(Comm& comm, Stream& stream) {
  auto data = buffer_of({1, 2, 3}, comm, stream);
  const auto first = data.subspan(0, 1);
  const std::size_t earlier = comm.recent_calls().size();
  expect_refusal({"exclusive_scan", "the output needs 1, but it has 2"},
                 [&] { nc::exclusive_scan(comm, first, data.subspan(1, 2), nc::sum, stream); });
  expect_refusal({"inclusive_scan", "overlap"}, [&] {
    nc::inclusive_scan(comm, data.subspan(0, 2), data.subspan(1, 2), nc::sum, stream);
  });
  expect_refusal({"a scan does not take avg"},
                 [&] { nc::inclusive_scan(comm, data, average(), stream); });
  expect_refusal({"any cannot reduce int32"},
                 [&] { nc::inclusive_scan(comm, data, nc::Reduction(nc::any), stream); });

  // Only rank 0 may leave out its output.
  const auto without_output = [&] { nc::exclusive_scan(comm, first, {}, nc::sum, stream); };
  if (comm.rank() == 0) {
    together(without_output);
  } else {
    expect_refusal({"exclusive_scan", "output"}, without_output);
    together([&] { nc::exclusive_scan(comm, first, data.subspan(2, 1), nc::sum, stream); });
  }
  expect(data.to_vector(stream) == Ints{1, 2, comm.rank() == 0 ? 3 : comm.rank()});
  const std::vector<nc::RecordedCall> calls = comm.recent_calls();
  const std::string last = to_string(calls.back());
  expect(calls.size() == earlier + 1 && last.rfind("exclusive_scan #", 0) == 0, last);
  expect(last.find(" of 1 x int32, sum (") != std::string::npos, last);
}

#if NCCL_CPP_HAS_REGISTRATION
void scan_registered(const registered::Buffers& b) {
  const auto input_of = [&](int rank) {
    Ints values(b.in.size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = registered::value_at(rank, i);
    return values;
  };
  const int rank = b.comm.rank();
  b.expect_output(prefix(rank, input_of, std::plus<>()),
                  [&] { nc::inclusive_scan(b.comm, b.in, b.out, nc::sum, b.stream); });
  b.expect_output(rank == 0 ? Ints() : input_of(rank - 1),
                  [&] { nc::exclusive_scan(b.comm, b.in, b.out, nc::max, b.stream); });
}
#endif

}  // namespace scans

TEST_CASE("scans match a plain loop, also on one rank", "[scan][both_ways]") {
  need(nc::Feature::send_recv);
  on_ranks(scans::check_sizes);
  auto alone = Comm::for_devices({0});
  Stream stream(0);
  CHECK_NOTHROW(scans::check_sizes(alone[0], stream));
}

TEST_CASE("later ranks leave a scan of any type as it is, even -0, NaN and infinity",
          "[scan][both_ways]") {
  need(nc::Feature::send_recv);
  on_ranks(scans::check_types);
  // A value call blocks until all ranks make it.
  if (!has_one_thread()) on_ranks(scans::check_special_values);
}

TEST_CASE("a large scan runs in rounds", "[scan][both_ways]") {
  need(nc::Feature::send_recv);
  REQUIRE(nc::detail::scan_slot_count(1U << 16U, 8, static_cast<std::size_t>(rank_count())) ==
          1U << 15U);
  on_ranks(scans::check_large);
}

TEST_CASE("the rounds and the memory of a scan stay bounded with many ranks", "[scan]") {
  for (const std::size_t ranks : {1U, 3U, 1024U, 16384U}) {
    for (const std::size_t count : {1U, 1000U, 1U << 20U, (1U << 30U) + 1}) {
      CAPTURE(ranks, count);
      const std::size_t slot = nc::detail::scan_slot_count(count, 4, ranks);
      CHECK(slot * ranks >= count);
      CHECK(slot * ranks * 4 <= std::max<std::size_t>((count + ranks) * 4, 64U << 20U));
    }
  }
}

TEST_CASE("scans share a group with other calls and streams", "[scan][both_ways]") {
  need(nc::Feature::send_recv);
  if (!groups_freely()) SKIP("this NCCL limits what a group holds");
  on_ranks(scans::check_group);
}

TEST_CASE("one thread scans for all ranks", "[scan]") {
  need(nc::Feature::send_recv);
  AllRanks ranks;
  {
    const Group group;
    ranks.each([](Comm& comm, Stream& stream, Buffer<int>& data) {
      nc::exclusive_scan(comm, data, nc::sum, stream);
    });
  }
  Ints wanted{1};
  for (int rank = 1; rank < rank_count(); ++rank) wanted.push_back(triangle(rank));
  CHECK(ranks.values() == wanted);
}

#if NCCL_CPP_HAS_GRAPHS
TEST_CASE("a graph replays a scan on new inputs", "[scan]") {
  need(nc::Feature::graphs);
  on_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of<float>({1}, comm, stream);
    nc::inclusive_scan(comm, data, nc::prod, stream);
    comm.wait(stream);
    meet_threads();
    const nc::Graph<Tested> graph(comm, stream,
                                  [&] { nc::inclusive_scan(comm, data, nc::prod, stream); });
    meet_threads();
    for (const float factor : {2.0F, -3.0F}) {
      data.copy_from({factor}, stream);
      graph.launch(stream);
      float wanted = factor;
      for (int rank = 0; rank < comm.rank(); ++rank) wanted *= factor;
      expect(data.to_vector(stream) == std::vector{wanted});
    }
    meet_threads();
  });
}
#endif

TEST_CASE("host values are scanned, and rank 0 gets none of an exclusive scan", "[scan]") {
  need(nc::Feature::send_recv);
  on_ranks(scans::check_values);
}

TEST_CASE("one thread that scans the host values of all ranks is told what to write", "[scan]") {
  need(nc::Feature::send_recv);
  need(nc::Feature::interrupt);
  AllRanks ranks;
  const std::string advice = "call exclusive_scan_value(comms, values, op, streams)";
  const auto scan = [&] {
    static_cast<void>(nc::exclusive_scan_value(ranks.comms[0], 1, nc::sum, ranks.streams[0]));
  };
  {
    const Group group;
    expect_refusal({"inside an open Group", advice}, scan);
  }
  ranks.comms[0].set_timeout(std::chrono::milliseconds(200));
  expect_throws<nc::Timeout>({advice}, scan);
}

TEST_CASE("a scan refuses bad arguments, and is recorded once under its own name",
          "[scan][both_ways]") {
  need(nc::Feature::send_recv);
  on_ranks(scans::check_arguments);
}

TEST_CASE("checked mode compares scans", "[scan]") {
  need(nc::Feature::send_recv);
  const bool differ_in_count = GENERATE(false, true);
  const auto disagree = [&](Comm& comm, Stream& stream) {
    auto data = buffer_of({1, 2}, comm, stream);
    const std::string other = differ_in_count ? "1 x int32" : "exclusive_scan";
    expect_throws<nc::Mismatch>({"ranks disagree", "inclusive_scan", "2 x int32, sum", other}, [&] {
      if (comm.rank() != 0) return nc::inclusive_scan(comm, data, nc::sum, stream);
      differ_in_count ? nc::inclusive_scan(comm, data.subspan(0, 1), nc::sum, stream)
                      : nc::exclusive_scan(comm, data, nc::sum, stream);
    });
  };
  CHECK_NOTHROW(play(disagree, checked()));
}

#if NCCL_CPP_HAS_REGISTRATION
TEST_CASE("scans take registered memory", "[scan][registered][both_ways]") {
  using registered::By;
  const By by = GENERATE(By::registration, By::half_registration, By::window, By::capture);
  CAPTURE(by);
  registered::on_mixes(by, registered::large_count(), scans::scan_registered);
}
#endif
#endif
