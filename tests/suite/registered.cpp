// The operations that are made of transfers, where the input, the output or both are registered.

#include "support/registered.hpp"

#include <catch2/generators/catch_generators.hpp>

#if NCCL_CPP_HAS_REGISTRATION
namespace registered {
namespace {

void append_input(Ints& values, int rank, std::size_t first, std::size_t count) {
  for (std::size_t i = first; i < first + count; ++i) values.push_back(value_at(rank, i));
}

/// Each rank's part is longer than the last, but that of rank `empty` has no elements.
nc::Parts growing_parts(int ranks, int empty) {
  std::vector<std::size_t> counts(static_cast<std::size_t>(ranks));
  std::iota(counts.begin(), counts.end(), large_count());
  if (empty >= 0) counts[static_cast<std::size_t>(empty)] = 0;
  return nc::Parts(counts);
}

std::size_t room() {
  const auto ranks = static_cast<std::size_t>(rank_count());
  return (large_count() + ranks) * ranks;
}

void gather_and_scatter_parts(const Buffers& b) {
  const int rank = b.comm.rank();
  for (const int empty : {-1, 0, 1}) {
    const nc::Parts parts = growing_parts(b.comm.size(), empty);
    const auto own_in = b.in.subspan(0, parts.count(rank));
    Ints all;
    for (int peer = 0; peer < b.comm.size(); ++peer) append_input(all, peer, 0, parts.count(peer));
    b.expect_output(all, [&] { nc::all_gather_v(b.comm, own_in, b.out, parts, b.stream); });
    if (b.are_alike) {
      b.expect_output(rank == 1 ? all : Ints(),
                      [&] { nc::gather_v(b.comm, own_in, b.out, parts, 1, b.stream); });
    }
    Ints own;
    append_input(own, 1, parts.offset(rank), parts.count(rank));
    const auto own_out = b.out.subspan(0, parts.count(rank));
    if (b.are_alike)
      b.expect_output(own, [&] { nc::scatter_v(b.comm, b.in, own_out, parts, 1, b.stream); });
    for (int& value : own) value = (value - 1) * b.comm.size() + triangle(b.comm.size() - 1);
    b.expect_output(own,
                    [&] { nc::reduce_scatter_v(b.comm, b.in, own_out, parts, nc::sum, b.stream); });
  }
}

/// The parts of the output have gaps between them, which must stay as they are.
void exchange_parts(const Buffers& b) {
  if (!b.are_alike) return;
  const int rank = b.comm.rank();
  for (const int empty : {-1, 0}) {
    const nc::Parts sent = growing_parts(b.comm.size(), empty);
    const std::vector<std::size_t> counts(static_cast<std::size_t>(b.comm.size()),
                                          sent.count(rank));
    std::vector<std::size_t> offsets;
    Ints wanted;
    for (int peer = 0; peer < b.comm.size(); ++peer) {
      offsets.push_back(wanted.size());
      append_input(wanted, peer, sent.offset(rank), sent.count(rank));
      wanted.push_back(-1);
    }
    const auto received = nc::Parts::at(counts, offsets);
    b.expect_output(wanted,
                    [&] { nc::all_to_all_v(b.comm, b.in, sent, b.out, received, b.stream); });
  }
}

}  // namespace

TEST_CASE("uneven operations take registered memory", "[uneven][registered][both_ways]") {
  const By by = GENERATE(By::registration, By::half_registration, By::cuda_registration, By::window,
                         By::capture);
  CAPTURE(by);
  on_mixes(by, room(), [](const Buffers& buffers) {
    gather_and_scatter_parts(buffers);
    exchange_parts(buffers);
  });
}

TEST_CASE("memory that is registered at both ends, or at neither, needs no scratch memory",
          "[uneven][registered][both_ways]") {
  need_way(By::registration);
  on_ranks([](Comm& comm, Stream& stream) {
    connect_threads(comm, stream);
    for (const By by : {By::nothing, By::registration}) {
      Memory in(comm, room(), by);
      Memory out(comm, room(), by);
      const Buffers buffers{comm, stream, in.data, out.data, false};
      exchange_parts(buffers);
      gather_and_scatter_parts(buffers);
      expect(nc::detail::Access::state(comm)->scratch.bytes() == 0);
    }
  });
}

TEST_CASE("uneven operations on registered memory work inside a group that we cannot see",
          "[uneven][registered]") {
  need_way(By::registration);
  on_ranks([](Comm& comm, Stream& stream) {
    if (nc::detail::Access::state(comm)->is_non_blocking)
      return;  // Its raw group would have to poll.
    connect_threads(comm, stream);
    Memory in(comm, room(), By::registration);
    Memory out(comm, room(), By::registration);
    const nc::Parts parts = growing_parts(comm.size(), -1);
    const auto own = in.data.subspan(0, parts.count(comm.rank()));
    Ints all;
    for (int peer = 0; peer < comm.size(); ++peer) append_input(all, peer, 0, parts.count(peer));
    const Buffers buffers{comm, stream, in.data, out.data, false};
    buffers.expect_output(comm.rank() == 0 ? all : Ints(), [&] {
      nc::detail::grouped(*tested_backend(),
                          [&] { nc::gather_v(comm, own, out.data, parts, 0, stream); });
    });
    buffers.expect_output(all, [&] {
      nc::detail::grouped(*tested_backend(),
                          [&] { nc::all_gather_v(comm, own, out.data, parts, stream); });
    });
  });
}

}  // namespace registered
#endif
