#include <chrono>
#include <future>
#include <thread>

#include "support/harness.hpp"

namespace {

using std::chrono::milliseconds;

}  // namespace

#if NCCL_CPP_HAS_SPLIT
TEST_CASE("split groups ranks by color and orders them by key") {
  need(nc::Feature::split);
  on_bare_ranks([](Comm& comm, Stream& stream) {
    const int rank = comm.rank();
    const int size = comm.size();
    const Comm part = comm.split(rank % 2, -rank);
    expect(part.size() == (size + 1 - rank % 2) / 2 && part.rank() == (size - 1 - rank) / 2);
    expect(part.device() == comm.device() && part.timeout() == comm.timeout());
    const Comm rest = comm.split(rank == 0 ? nc::no_color : 7, 0, {std::chrono::seconds(77)});
    expect(rank == 0 ? !rest : rest.rank() == rank - 1 && rest.timeout().count() == 77);
    meet_threads();
    expect_usable(part, stream);
    meet_threads();
    if (rest) expect_usable(rest, stream);
    expect_refusal({"not -2"}, [&] { static_cast<void>(comm.split(-2)); });
    expect_refusal({"inside an open Group"},
                   [&] { (static_cast<void>(Group()), static_cast<void>(comm.split(0))); });
    meet_threads();
  });
}

TEST_CASE("one thread splits several ranks, and a child fails apart from its parent") {
  need(nc::Feature::split);
  AllRanks ranks;
  expect_refusal({"1 colors"}, [&] { nc::split(ranks.comms, {0}); });
  expect_refusal({"but 1 keys"}, [&] { nc::split(ranks.comms, Ints(ranks.comms.size()), {0}); });
  std::vector<Comm> children = nc::split(ranks.comms, Ints(ranks.comms.size(), 0));
  CHECK(children[1].rank() == 1);
  children[0].abort();
  CHECK_FALSE(children[1]);
  children.clear();
  ranks.sum_data();
  CHECK(ranks.values() == ranks.summed());
}

TEST_CASE("a split that a rank stays away from times out") {
  need(nc::Feature::split);
  AllRanks ranks;
  ranks.comms[0].set_timeout(milliseconds(300));
  expect_throws<nc::Timeout>({"split on rank 0", "300 ms"},
                             [&] { static_cast<void>(ranks.comms[0].split(0)); });
  CHECK_FALSE(ranks.comms[1]);
}
#endif

#if NCCL_CPP_HAS_SHRINK
TEST_CASE("shrink leaves ranks out, and the parent usable") {
  need(nc::Feature::shrink);
  on_bare_ranks([](Comm& comm, Stream& stream) {
    expect_refusal({"must not call"}, [&] { static_cast<void>(comm.shrink({comm.rank()})); });
    expect_refusal({"rank 99 is not in"}, [&] { static_cast<void>(comm.shrink({99})); });
    expect_refusal({"is empty"}, [&] { static_cast<void>(comm.shrink({})); });
    const Comm rest = comm.rank() == 0 ? Comm() : comm.shrink({0, 0});
    if (rest) {
      expect(rest.rank() == comm.rank() - 1 && rest.size() == comm.size() - 1);
      expect_usable(rest, stream);
    }
    meet_threads();
    expect_usable(comm, stream);
    meet_threads();
  });
}

TEST_CASE("shrink goes on past a rank whose absence has failed the communicator") {
  need(nc::Feature::shrink);
  const Ints devices = local_devices();
  CHECK_NOTHROW(nc::run_ranks<Tested>(
      devices,
      [](Comm& comm) {
        const Stream stream(comm);
        expect_usable(comm, stream);
        meet_threads();
        if (comm.rank() == 0) return;
        comm.set_timeout(milliseconds(500));
        expect_throws<nc::Timeout>({}, [&] { nc::barrier(comm, stream); });
        comm.set_timeout(patient().timeout);
        const Comm rest = comm.shrink({0});
        expect(rest.rank() == comm.rank() - 1);
        expect_usable(rest, stream);
      },
      patient()));
}
#endif

#if NCCL_CPP_HAS_REVOKE
TEST_CASE("revoke stops stuck work and leaves a handle that NCCL can shrink") {
  need(nc::Feature::revoke);
  on_bare_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of({1}, comm, stream);
    expect_usable(comm, stream);
    nc::barrier(comm, stream);
    meet_threads();
    if (comm.rank() == 0) {
      if (!ranks_are_threads()) std::this_thread::sleep_for(milliseconds(4000));
      meet_threads();
      return comm.abort();
    }
    // In checked mode this call would block, and the ranks do have a way to meet.
    if (all_is_checked()) {
      std::this_thread::sleep_for(milliseconds(300));
    } else {
      nc::all_reduce(comm, data, nc::sum, stream);
    }
    comm.revoke();
    comm.revoke();
    expect_throws<nc::Error>({"was revoked"}, [&] { comm.wait(stream); });
    if (!all_is_checked()) {
      expect_refusal({"no way to meet"}, [&] { static_cast<void>(comm.reform()); });
    }
    const Comm rest = comm.shrink({0});
    expect(rest.size() == comm.size() - 1);
    expect_usable(rest, stream);
    meet_threads();
  });
}
#endif

#if NCCL_CPP_HAS_GROW
TEST_CASE("grow takes in a new rank") {
  need(nc::Feature::grow);
  Ints devices = local_devices();
  const int last = devices.back();
  devices.pop_back();
  std::promise<nc::UniqueId> id;
  auto newcomer = std::async(std::launch::async, [&] {
    const Comm comm =
        Comm::join(id.get_future().get(), rank_count() - 1, rank_count(), last, patient());
    expect_usable(comm, Stream(comm));
  });
  CHECK_NOTHROW(nc::run_ranks<Tested>(
      devices,
      [&](Comm& comm) {
        expect_refusal({"must be above"}, [&] { static_cast<void>(comm.grow(comm.size())); });
        if (comm.rank() == comm.size() / 2) id.set_value(comm.growth_id());
        const Comm grown = comm.grow(comm.size() + 1);
        expect(grown.rank() == comm.rank() && grown.size() == rank_count());
        expect_usable(grown, Stream(grown));
      },
      patient()));
  CHECK_NOTHROW(newcomer.get());
}
#endif

TEST_CASE("reform goes on without a rank that has left, and names it") {
  const Ints devices = local_devices();
  CHECK_NOTHROW(nc::run_ranks<Tested>(
      devices,
      [](Comm& comm) {
        const Stream stream(comm);
        const int rank = comm.rank();
        if (rank == 1) return;
        auto [rest, lost] = comm.reform();
        expect(!comm && lost == Ints{1} && rest.rank() == (rank == 0 ? 0 : rank - 1));
        comm = std::move(rest);
        expect_usable(comm, stream);
      },
      patient()));
}
