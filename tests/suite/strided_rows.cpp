// `Strided`: halo exchanges, what it refuses, and registered memory.

#include <catch2/generators/catch_generators.hpp>
#include <climits>
#include <numeric>

#include "support/registered.hpp"

namespace strided_rows {
namespace {

using Strided = nc::Strided<int>;

Ints counting(std::size_t count, int first) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

std::size_t scratch_blocks(const Comm& comm) {
  return nc::detail::Access::state(comm)->scratch.blocks();
}

/// A rank's 3 x 4 part of a grid that is cut into columns. Its outer columns are the halo.
struct Tile {
  static constexpr std::size_t rows = 3;
  static constexpr std::size_t columns = 4;

  Tile(const Comm& its_comm, const Stream& its_stream)
      : comm(its_comm), stream(its_stream), data(buffer_of(before(), comm, stream)) {}

  [[nodiscard]] Ints before() const { return counting(rows * columns, 100 * comm.rank()); }

  void exchange_by_halves() const {
    const Group group;
    nc::recv(comm, grid.column(0), left, stream);
    nc::recv(comm, grid.column(3), right, stream);
    nc::send(comm, grid.column(1), left, stream);
    nc::send(comm, grid.column(2), right, stream);
  }
  void exchange_by_pairs() const {
    nc::send_recv(comm, grid.column(1), left, grid.column(3), right, stream);
    nc::send_recv(comm, grid.column(2), right, grid.column(0), left, stream);
  }

  /// Checks the halo and all else, and then puts back what was there before.
  void expect_halo(nc::CallSite site = nc::CallSite::current()) {
    Ints wanted = before();
    for (std::size_t at = 0; at < wanted.size(); at += columns) {
      if (left >= 0) wanted[at] = wanted[at + 2] - 100;
      if (right >= 0) wanted[at + 3] = wanted[at + 1] + 100;
    }
    expect(data.to_vector(stream) == wanted, "wrong halo", site);
    data.copy_from(before(), stream);
  }

  const Comm& comm;
  const Stream& stream;
  Buffer<int> data;
  Strided grid{data.data(), rows, columns, columns};
  int left = comm.rank() > 0 ? comm.rank() - 1 : nc::no_peer;
  int right = comm.rank() + 1 < comm.size() ? comm.rank() + 1 : nc::no_peer;
};

void exchange_columns(Comm& comm, Stream& stream) {
  connect_threads(comm, stream);
  Tile tile(comm, stream);
  const std::size_t earlier = comm.recent_calls().size();
  together([&] { tile.exchange_by_halves(); });
  const std::vector<nc::RecordedCall> calls = comm.recent_calls();
  tile.expect_halo();
  const std::size_t transfers = tile.left < 0 || tile.right < 0 ? 2 : 4;
  expect(calls.size() == earlier + transfers, "only transfers are recorded");
  expect(calls.back().operation == "send" && calls.back().count == Tile::rows);

  together([&] { tile.exchange_by_pairs(); });
  tile.expect_halo();
  for (int i = 0; i < 3; ++i) {
    together([&] {
      const Group group;
      tile.exchange_by_pairs();
    });
  }
  tile.expect_halo();
  expect(scratch_blocks(comm) == transfers, "scratch memory is not reused");
}

}  // namespace

TEST_CASE("a halo exchange of columns touches nothing else", "[strided][both_ways]") {
  need(nc::Feature::send_recv);
  on_ranks(exchange_columns);
  CHECK_NOTHROW(play(exchange_columns, checked()));
}

TEST_CASE("one thread exchanges and reduces the columns of all ranks", "[strided]") {
  need(nc::Feature::send_recv);
  AllRanks ranks(GENERATE(false, true) ? checked() : patient());
  std::vector<Tile> tiles;
  ranks.each([&](Comm& comm, Stream& stream, auto& /*data*/) { tiles.emplace_back(comm, stream); });
  {
    const Group group;
    for (const Tile& tile : tiles) tile.exchange_by_halves();
  }
  for (Tile& tile : tiles) tile.expect_halo();
  {
    const Group group;
    for (const Tile& tile : tiles)
      nc::all_reduce(tile.comm, tile.grid.column(1), nc::min, tile.stream);
  }
  for (const Tile& tile : tiles) {
    Ints wanted = tile.before();
    for (const int at : {1, 5, 9}) wanted[static_cast<std::size_t>(at)] = at;
    CHECK(tile.data.to_vector(tile.stream) == wanted);
  }
}

#if NCCL_CPP_HAS_GRAPHS
TEST_CASE("a graph packs its columns anew in each launch", "[strided]") {
  need(nc::Feature::graphs);
  on_ranks([](Comm& comm, Stream& stream) {
    connect_threads(comm, stream);
    Tile tile(comm, stream);
    tile.data.copy_from(Ints(tile.data.size(), -1), stream);
    meet_threads();
    const nc::Graph<Tested> graph(comm, stream, [&] { tile.exchange_by_halves(); });
    meet_threads();
    graph.launch(stream);
    expect(tile.data.to_vector(stream) == Ints(tile.data.size(), -1));
    tile.data.copy_from(tile.before(), stream);
    graph.launch(stream);
    tile.expect_halo();
    meet_threads();
  });
}
#endif

TEST_CASE("rows without gaps, and no_peer, need no scratch memory", "[strided][both_ways]") {
  need(nc::Feature::send_recv);
  on_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of(Ints(6, 1), comm, stream);
    const Strided grid(data.data(), 2, 3, 3);
    together([&] { nc::all_reduce(comm, grid, nc::sum, stream); });
    together([&] { nc::all_reduce(comm, Strided(data.data(), 1, 2, 99), nc::sum, stream); });
    together([&] { nc::all_reduce(comm, grid.block(2, 0, 0, 1), nc::sum, stream); });
    together([&] { nc::broadcast(comm, Strided(), 0, stream); });
    together([&] {
      nc::send_recv(comm, grid.column(0), nc::no_peer, grid.column(0), nc::no_peer, stream);
    });
    const int n = comm.size();
    expect(data.to_vector(stream) == Ints{n * n, n * n, n, n, n, n});
    expect(scratch_blocks(comm) == 0);
  });
}

TEST_CASE("a pitch in bytes need not be whole elements", "[strided][both_ways]") {
  struct Triple {
    int x, y, z;
  };
  const auto body = [](Comm& comm, Stream& stream) {
    auto data = buffer_of(counting(7, 10 * comm.rank()), comm, stream);
    auto* const first = reinterpret_cast<Triple*>(data.data());
    together([&] {
      nc::broadcast(comm, nc::Strided<Triple>::with_pitch(first, 2, 1, 4 * sizeof(int)), 1, stream);
    });
    expect(data.to_vector(stream) == Ints{10, 11, 12, 10 * comm.rank() + 3, 14, 15, 16});
  };
  CHECK_NOTHROW(play(body, checked()));
}

TEST_CASE("a Strided refuses a bad shape by name", "[strided]") {
  std::vector<int> memory(12);
  int* const first = memory.data();
  const auto refused = [](const char* why, int* data, std::size_t rows, std::size_t columns,
                          std::size_t stride) {
    expect_refusal({why}, [&] { static_cast<void>(Strided(data, rows, columns, stride)); });
  };
  constexpr std::size_t widest = INT_MAX / sizeof(int);
  refused("the rows overlap", first, 2, 3, 2);
  refused("the rows overlap", first, 2, 1, 0);
  refused("the pointer is null", nullptr, 2, 1, 2);
  refused("a stride of", first, 2, 1, static_cast<std::size_t>(-4));
  refused("a row of", first, 1, SIZE_MAX / 2, 1);
  refused("overflows", first, SIZE_MAX / 8, 1, 4);
  refused("the most that cudaMemcpy2DAsync takes", first, 2, 1, widest + 1);
  CHECK_FALSE(Strided(first, 2, 1, widest).is_contiguous());
  CHECK(Strided(first, 2, widest + 1, widest + 1).is_contiguous());
  CHECK(Strided(nullptr, 0, 5, 1).empty());
  expect_refusal({"alignment"}, [&] { static_cast<void>(Strided::with_pitch(first, 2, 1, 6)); });

  const nc::Strided<const int> grid = nc::Strided(first, 3, 3, 4);
  const auto block = grid.block(1, 1, 2, 2);
  CHECK((block.data() == first + 5 && block.size() == 4 && block.pitch() == 4 * sizeof(int)));
  CHECK((grid.row(2).data() == first + 8 && grid.row(2).size() == 3));
  expect_refusal({"column 3 do not fit in 3 x 3"}, [&] { static_cast<void>(grid.column(3)); });
  expect_refusal({"at row 3 "}, [&] { static_cast<void>(grid.row(3)); });
  expect_refusal({"do not fit"}, [&] { static_cast<void>(grid.block(1, 0, SIZE_MAX, 1)); });
}

TEST_CASE("a refused call on a Strided launches and records nothing", "[strided][both_ways]") {
  need(nc::Feature::send_recv);
  const auto body = [](Comm& comm, Stream& stream) {
    Tile tile(comm, stream);
    const Strided& grid = tile.grid;
    const int own = comm.rank();
    const std::size_t earlier = comm.recent_calls().size();
    const auto sum = [&](const auto& in, const auto& out) {
      nc::all_reduce(comm, in, out, nc::sum, stream);
    };
    expect_refusal({"the output needs 3"}, [&] { sum(grid.column(0), grid.row(0)); });
    expect_refusal({"the same rows"}, [&] { sum(grid.block(0, 0, 3, 2), grid.block(0, 1, 3, 2)); });
    expect_refusal({"the same rows"}, [&] { sum(grid.column(0), tile.data.subspan(8, 3)); });
    expect_refusal({"but the output is float"},
                   [&] { sum(grid.column(0), nc::DynamicSpan(grid.data() + 1, 3, ncclFloat)); });
    expect_refusal({"cannot be in place"},
                   [&] { nc::send_recv(comm, grid.column(1), own, grid.row(2), own, stream); });
    expect_refusal({"needs a matching recv"}, [&] { nc::send(comm, grid.column(1), own, stream); });
    expect_refusal({"with its gaps", "4 bytes past the end"},
                   [&] { nc::recv(comm, Strided(grid.data(), 4, 1, 4), 0, stream); });
    expect_refusal({"writes memory that the other uses"}, [&] {
      const Group group;
      nc::all_reduce(comm, grid.column(0), nc::sum, stream);
      nc::all_reduce(comm, tile.data.subspan(8, 1), nc::sum, stream);
    });
    {
      Group group;
      nc::all_reduce(comm, grid.column(0), nc::sum, stream);
      const Stream other(comm);
      expect_refusal({"would run before"}, [&] { tile.data.subspan(8, 1).copy_from({0}, other); });
      tile.data.subspan(1, 1).copy_from({100 * own + 1}, other);
      group.cancel();
    }
    expect(comm.recent_calls().size() == earlier);
    expect(tile.data.to_vector(stream) == tile.before());
    meet_threads();
    expect_usable(comm, stream);
  };
  CHECK_NOTHROW(play(body, checked()));
}

TEST_CASE("checked mode compares the counts of strided calls", "[strided]") {
  on_bare_ranks(
      [](Comm& comm, Stream& stream) {
        const Tile tile(comm, stream);
        const Strided own = tile.grid.block(0, 0, comm.rank() == 1 ? 2 : 3, 1);
        expect_throws<nc::Mismatch>({"ranks disagree on the count", "2 x int32"},
                                    [&] { nc::all_reduce(comm, own, nc::sum, stream); });
        expect(tile.data.to_vector(stream) == tile.before());
      },
      checked());
}

#if NCCL_CPP_HAS_CALL_CONFIG
TEST_CASE("a group's config and estimate are those of the packed call", "[strided]") {
  need(nc::Feature::call_config);
  on_ranks([](Comm& comm, Stream& stream) {
    connect_threads(comm, stream);
    Tile tile(comm, stream);
    {
      const Group group{nc::CallConfig()};
      tile.exchange_by_halves();
    }
    tile.expect_halo();
    if (nc::detail::Access::state(comm)->is_non_blocking) return;
    const auto estimate = [&](const auto& data) {
      Group group;
      nc::all_reduce(comm, data, nc::sum, stream);
      const auto time = group.estimate();
      group.cancel();
      return time;
    };
    expect(estimate(tile.grid.column(0)) == estimate(tile.data.subspan(0, Tile::rows)));
  });
}
#endif

#if NCCL_CPP_HAS_REGISTRATION
namespace {

/// Rank 0's rows have gaps, and those of the others do not.
void pair_shapes(const registered::Buffers& b) {
  const std::size_t count = b.in.size() / 2;
  const int ranks = b.comm.size();
  const auto step = [](int rank) -> std::size_t { return rank == 0 ? 2 : 1; };
  const int own = b.comm.rank();
  const int previous = (own + ranks - 1) % ranks;
  const Strided in(b.in.data(), count, 1, step(own));
  const Strided out(b.out.data(), count, 1, step(own));
  const auto from = [&](int rank) {
    Ints wanted(b.out.size(), -1);
    for (std::size_t i = 0; i < count; ++i)
      wanted[i * step(own)] = registered::value_at(rank, i * step(rank));
    return wanted;
  };
  b.expect_output(from(previous),
                  [&] { nc::send_recv(b.comm, in, (own + 1) % ranks, out, previous, b.stream); });
  b.expect_output(from(0), [&] { nc::broadcast(b.comm, in, out, 0, b.stream); });
  Ints least = from(1);
  least[0] = registered::value_at(0, 0);
  b.expect_output(least, [&] { nc::all_reduce(b.comm, in, out, nc::min, b.stream); });
}

}  // namespace

TEST_CASE("a Strided in registered memory pairs with one of any shape", "[strided][registered]") {
  using registered::By;
  const By by = GENERATE(By::registration, By::half_registration, By::window, By::capture);
  CAPTURE(by);
  registered::on_mixes(by, 2 * registered::large_count(), pair_shapes);
}

TEST_CASE("checked mode names a Strided that meets a registered buffer", "[strided][registered]") {
  registered::need_way(registered::By::registration);
  on_bare_ranks(
      [](Comm& comm, Stream& stream) {
        registered::Memory memory(comm, 4, registered::By::registration);
        expect_throws<nc::Mismatch>({"ranks disagree on registration"}, [&] {
          if (comm.rank() != 0) return nc::all_reduce(comm, memory.data, nc::sum, stream);
          nc::all_reduce(comm, Strided(memory.data.data(), 1, 4, 4), nc::sum, stream);
        });
      },
      checked());
}
#endif

}  // namespace strided_rows
