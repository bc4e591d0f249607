#include <dlfcn.h>

#include <complex>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>

#include "support/harness.hpp"
#include "support/library.hpp"

namespace {

struct Interruption : std::runtime_error {
  Interruption() : std::runtime_error("interruption") {}
};

}  // namespace

TEST_CASE("a group launches when its scope ends, and not before") {
  AllRanks ranks;
  {
    const Group outer;
    ranks.sum_data();
    // Neither the inner group's end nor the calls themselves have put anything on a stream.
    CHECK(tested_backend()->stream_is_idle(ranks.streams[0].native_handle()));
  }
  CHECK(ranks.values() == ranks.summed());
}

TEST_CASE("end launches once") {
  AllRanks ranks;
  Group group;
  ranks.sum_data();
  group.end();
  CHECK(ranks.values() == ranks.summed());
  expect_refusal({"already ended"}, [&] { group.end(); });
  group.cancel();
  CHECK(ranks.values() == ranks.summed());
}

TEST_CASE("a group that does not reach its end launches nothing") {
  AllRanks ranks;
  const auto first_rank_only = [&] {
    nc::all_reduce(ranks.comms[0], ranks.data[0], nc::sum, ranks.streams[0]);
  };
  {
    Group group;
    ranks.sum_data();
    group.cancel();
    expect_refusal({"cancelled"}, [&] { group.end(); });
  }
  CHECK_THROWS_AS(
      [&] {
        const Group group;
        first_rank_only();
        throw Interruption();
      }(),
      Interruption);
  expect_refusal({"root 99"}, [&] {
    const Group group;
    first_rank_only();
    nc::broadcast(ranks.comms[1], ranks.data[1], 99, ranks.streams[1]);
  });
  CHECK(ranks.values() == ranks.untouched());
  ranks.sum_data();
  CHECK(ranks.values() == ranks.summed());
}

TEST_CASE("an exception caught between nested groups drops only the inner one's calls",
          "[both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of({1, 1, 1, 1}, comm, stream);
    together([&] {
      const Group outer;
      nc::all_reduce(comm, data.subspan(0, 1), nc::sum, stream);
      try {
        const Group inner;
        nc::all_reduce(comm, data.subspan(1, 1), nc::sum, stream);
        throw Interruption();
      } catch (const Interruption&) {
        nc::all_reduce(comm, data.subspan(2, 1), nc::sum, stream);
      }
      Group cancelled;
      nc::all_reduce(comm, data.subspan(3, 1), nc::sum, stream);
      cancelled.cancel();
    });
    expect(data.to_vector(stream) == Ints{comm.size(), 1, comm.size(), 1});
  });
}

TEST_CASE("a group in a destructor launches while another exception unwinds") {
  AllRanks ranks;
  CHECK_THROWS_AS(
      [&] {
        const std::shared_ptr<void> at_exit(nullptr, [&](void*) { ranks.sum_data(); });
        throw Interruption();
      }(),
      Interruption);
  CHECK(ranks.values() == ranks.summed());
}

TEST_CASE("groups end innermost first, on their own thread") {
  AllRanks ranks;
  Group outer;
  Group inner;
  ranks.sum_data();
  expect_refusal({"still open"}, [&] { outer.end(); });
  bool refused = false;
  std::thread([&] {
    try {
      inner.end();
    } catch (const nc::InvalidArgument&) {
      refused = true;
    }
  }).join();
  CHECK(refused);
  outer.cancel();
  expect_refusal({"cancelled"}, [&] { inner.end(); });
  CHECK(ranks.values() == ranks.untouched());
}

TEST_CASE("buffers and streams may die before the launch", "[both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    auto out = buffer_of({0}, comm, stream);
    together([&] {
      const Group group;
      nc::all_reduce(comm, buffer_of({comm.rank() + 1}, comm, stream), out, nc::sum, Stream(comm));
    });
    // A communicator's launches run in order, whatever their streams.
    together([&] { nc::barrier(comm, stream); });
    expect(out.to_vector(stream) == Ints{triangle(comm.size())});
  });
}

TEST_CASE("a rank's streams in one group wait for each other, where NCCL allows several",
          "[both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    const Stream other(comm);
    auto data = buffer_of({1, 2}, comm, stream);
    const auto on_both = [&] {
      const Group group;
      nc::all_reduce(comm, data.subspan(0, 1), nc::sum, other);
      nc::all_reduce(comm, data.subspan(1, 1), nc::sum, stream);
    };
    if (!nc::supports<Tested>(nc::Feature::group_streams)) {
      return expect_throws<nc::Unsupported>({"NCCL 2.13"}, on_both);
    }
    together(on_both);
    expect(data.to_vector(stream) == Ints{comm.size(), 2 * comm.size()});
  });
}

TEST_CASE("one group holds a collective and a transfer", "[mixed][both_ways]") {
  const nc::Version version = nc::library_version<Tested>();
  if (on_gpu() && version.minor == 22) SKIP("NCCL 2.22 itself hangs on this");
  on_ranks([](Comm& comm, Stream& stream) {
    const int previous = (comm.rank() + comm.size() - 1) % comm.size();
    auto data = buffer_of({comm.rank(), -1, 1}, comm, stream);
    together([&] {
      const Group group;
      nc::send_recv(comm, data.subspan(0, 1), (comm.rank() + 1) % comm.size(), data.subspan(1, 1),
                    previous, stream);
      nc::all_reduce(comm, data.subspan(2, 1), nc::sum, stream);
    });
    expect(data.to_vector(stream) == Ints{comm.rank(), previous, comm.size()});
  });
}

TEST_CASE("a repeated group mixes plain sums with a complex sum and an empty one", "[both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    using Complex = std::complex<float>;
    const auto size = static_cast<float>(comm.size());
    // From the second round on, the rank takes the fast path.
    for (int round = 0; round < 3; ++round) {
      auto numbers = buffer_of({1, 2}, comm, stream);
      auto complex = buffer_of<Complex>({{1, -2}, {3, 4}}, comm, stream);
      together([&] {
        const Group group;
        nc::all_reduce(comm, numbers.subspan(0, 1), nc::sum, stream);
        nc::all_reduce(comm, complex, nc::sum, stream);
        nc::all_reduce(comm, numbers.subspan(1, 0), nc::sum, stream);
        nc::all_reduce(comm, numbers.subspan(1, 1), nc::sum, stream);
      });
      expect(numbers.to_vector(stream) == Ints{comm.size(), 2 * comm.size()});
      expect(complex.to_vector(stream) ==
             std::vector<Complex>{{size, -2 * size}, {3 * size, 4 * size}});
    }
  });
}

TEST_CASE("communicators may die before the launch") {
  AllRanks ranks;
  {
    const Group group;
    ranks.sum_data();
    ranks.comms.clear();
  }
  for (std::size_t i = 0; i < ranks.data.size(); ++i) {
    CHECK(ranks.data[i].to_vector(ranks.streams[i]) == Ints{triangle(rank_count())});
  }
}

TEST_CASE("a group with a failed communicator launches nothing") {
  AllRanks healthy;
  const auto lone = Comm::for_devices({0});
  auto data = buffer_of({1}, lone[0], healthy.streams[0]);
  expect_throws<nc::Error>({"aborted"}, [&] {
    const Group group;
    healthy.sum_data();
    nc::all_reduce(lone[0], data, nc::sum, healthy.streams[0]);
    lone[0].abort();
  });
  CHECK(healthy.values() == healthy.untouched());
}

TEST_CASE("one thread's barriers wait at the group's end") {
  AllRanks ranks;
  ranks.sum_data();
  {
    const Group group;
    ranks.each([](Comm& comm, Stream& stream, Buffer<int>&) { nc::barrier(comm, stream); });
  }
  for (const Stream& stream : ranks.streams) {
    CHECK(tested_backend()->stream_is_idle(stream.native_handle()));
  }
}

TEST_CASE("a group reaches across libraries with hidden visibility") {
  // The first is linked, the second loaded with dlopen.
  void* plugin = dlopen(NCCL_CPP_TEST_PLUGIN, RTLD_NOW | RTLD_LOCAL);
  REQUIRE(plugin != nullptr);
  const auto* loaded = static_cast<const Library*>(dlsym(plugin, "loaded_library"));
  REQUIRE(loaded != nullptr);
  const Library here = library_functions();

  AllRanks ranks;
  const auto run = [&](const Library& opener, const Library& user, bool cancel) {
    opener.in_group(cancel, [&] {
      ranks.each(
          [&](Comm& comm, Stream& stream, Buffer<int>& data) { user.sum(comm, data, stream); });
    });
  };
  for (const Library* opener : {&here, &linked_library, loaded}) {
    for (const Library* user : {&here, &linked_library, loaded}) run(*opener, *user, true);
  }
  CHECK(ranks.values() == ranks.untouched());
  run(linked_library, *loaded, false);
  CHECK(ranks.values() == ranks.summed());
}

#if NCCL_CPP_HAS_SPLIT
TEST_CASE("an empty part does not change the order of a group's communicators") {
  need(nc::Feature::split);
  if (!groups_freely()) SKIP("this library cannot group collectives with transfers");
  if (!is_simulated() && ranks_are_threads())
    SKIP("two communicators of threads can hang on one GPU");
  on_ranks([](Comm& first, Stream& stream) {
    const Comm second = first.split(0);
    const auto ranks = static_cast<std::size_t>(first.size());
    Ints counts(ranks, 1);
    counts[1] = 0;
    auto own = buffer_of(Ints(first.rank() == 1 ? 0 : 1, 7), first, stream);
    Buffer<int> gathered(ranks - 1, first);
    auto a = buffer_of({1}, first, stream);
    auto b = buffer_of({2}, first, stream);
    {
      const Group group;
      nc::gather_v(first, own, gathered, counts, 0, stream);
      nc::all_reduce(second, b, nc::sum, stream);
      nc::all_reduce(first, a, nc::sum, stream);
    }
    expect(a.to_vector(stream) == Ints{first.size()} &&
           b.to_vector(stream) == Ints{2 * first.size()});
    if (first.rank() == 0) expect(gathered.to_vector(stream) == Ints(ranks - 1, 7));
  });
}
#endif

TEST_CASE("a group may mix blocking and non-blocking communicators") {
  need(nc::Feature::non_blocking);
  nc::Options options = patient();
  options.timeout = std::chrono::seconds(20);
  AllRanks blocking(options);
  options.blocking = false;
  AllRanks non_blocking(options);
  // Each connects alone, since on one GPU that could wait for the other's kernels.
  for (AllRanks* ranks : {&blocking, &non_blocking}) {
    ranks->sum_data();
    nc::wait(ranks->comms, ranks->streams);
  }
  {
    const Group group;
    blocking.sum_data();
    non_blocking.sum_data();
  }
  const Ints twice(blocking.comms.size(), triangle(rank_count()) * rank_count());
  CHECK(blocking.values() == twice);
  CHECK(non_blocking.values() == twice);
}
