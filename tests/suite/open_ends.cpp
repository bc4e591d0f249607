// `no_peer`, at the two ends of a chain of ranks.

#include "support/harness.hpp"

namespace {

void exchange_halos(Comm& comm, Stream& stream) {
  const int own = comm.rank();
  const int up = own > 0 ? own - 1 : nc::no_peer;
  const int down = own + 1 < comm.size() ? own + 1 : nc::no_peer;
  const Ints before{-1, 10 * own, 10 * own + 1, -1};
  const Ints after{up < 0 ? -1 : 10 * up + 1, before[1], before[2], down < 0 ? -1 : 10 * down};
  connect_threads(comm, stream);
  auto rows = buffer_of(before, comm, stream);
  const auto row = [&](std::size_t i) { return rows.subspan(i, 1); };
  const auto both_ways = [&] {
    nc::send_recv(comm, row(1), up, row(3), down, stream);
    nc::send_recv(comm, row(2), down, row(0), up, stream);
  };
  const auto check = [&] {
    expect(rows.to_vector(stream) == after);
    rows.copy_from(before, stream);
  };

  const std::size_t earlier = comm.recent_calls().size();
  together(both_ways);
  check();
  const std::size_t neighbours = up < 0 || down < 0 ? 1 : 2;
  expect(comm.recent_calls().size() == earlier + 2 * neighbours, "only transfers are recorded");
  together([&] {
    const Group group;
    both_ways();
  });
  check();
  together([&] {
    const Group group;
    nc::recv(comm, row(0), up, stream);
    nc::recv(comm, row(3), down, stream);
    nc::send(comm, row(1), up, stream);
    nc::send(comm, row(2), down, stream);
  });
  check();
}

}  // namespace

TEST_CASE("a halo exchange leaves its open ends alone", "[open_ends][both_ways]") {
  on_ranks(exchange_halos);
  CHECK_NOTHROW(play(exchange_halos, checked()));
}

TEST_CASE("no_peer ignores its buffer, and hides no other mistake", "[open_ends][both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of({1, 2}, comm, stream);
    const std::size_t earlier = comm.recent_calls().size();
    const nc::Span<int> null(nullptr, 5);
    together([&] { nc::send(comm, null, nc::no_peer, stream); });
    together([&] { nc::recv(comm, {}, nc::no_peer, stream); });
    together([&] {
      const Group group;
      nc::send_recv(comm, data, nc::no_peer, data, nc::no_peer, stream);
    });
    expect(comm.recent_calls().size() == earlier);

    const int none = nc::no_peer;
    expect_refusal({"peer -1 ", "no_peer"}, [&] { nc::send(comm, data, -1, stream); });
    expect_refusal({"peer -2 "}, [&] { nc::send_recv(comm, data, none, data, -2, stream); });
    expect_refusal({"peer 9999 "}, [&] { nc::send_recv(comm, data, 9999, {}, none, stream); });
    expect_refusal({"is null"}, [&] { nc::send_recv(comm, null, 0, {}, none, stream); });
    expect_refusal({"root "}, [&] { nc::broadcast(comm, data, none, stream); });
    expect_refusal({"stream is empty"}, [&] { nc::send(comm, data, none, Stream()); });
    expect_refusal({"send_recv"},
                   [&] { nc::send_recv(comm, data, comm.rank(), {}, none, stream); });
    together([&] {
      const Group group;
      nc::send_recv(comm, data.subspan(0, 1), comm.rank(), {}, none, stream);
      nc::send_recv(comm, {}, none, data.subspan(1, 1), comm.rank(), stream);
    });
    expect(data.to_vector(stream) == Ints{1, 1});
  });
}
