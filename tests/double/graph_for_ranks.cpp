// Graphs from one thread, where `cudaGraphLaunch` blocks or fails and where NCCL has yet to
// connect.

#include <array>
#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <chrono>
#include <nccl_cpp/detail/backend/device_selection.hpp>
#include <nccl_cpp/detail/runtime/process.hpp>
#include <thread>

#include "double/double.hpp"
#include "support/affine.hpp"

#if NCCL_CPP_HAS_GRAPHS
namespace graphs_on_devices {

using Graph = nc::Graph<Tested>;
using std::chrono::milliseconds;

struct Ranks : AllRanks {
  using AllRanks::AllRanks;
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks() {
    test_double::set_graph_launches_wait(false);
    test_double::fail_graph_launches(-1);
  }

  Graph summing() {
    return Graph::for_ranks(comms, streams, [&] { sum_data(); });
  }
};

TEST_CASE("each rank's graph has the kernels of its device, the user's and a plan's", "[graph]") {
  Ranks ranks(patient());
  std::vector<nc::Fused<Tested>> plans;
  ranks.each([&](Comm& comm, Stream& /*stream*/, Buffer<int>& data) {
    plans.push_back(nc::Fused<Tested>(comm, {data}));
  });
  const Graph step = Graph::for_ranks(ranks.comms, ranks.streams, [&] {
    ranks.each([](Comm& comm, Stream& stream, Buffer<int>& data) {
      const nc::detail::DeviceGuard guard(*tested_backend(), comm.device());
      affine(data, 2, 0, stream);
    });
    const Group group;
    for (std::size_t i = 0; i < plans.size(); ++i)
      nc::all_reduce(ranks.comms[i], plans[i], nc::sum, ranks.streams[i]);
  });
  step.launch(ranks.streams);
  CHECK(ranks.values() == Ints(plans.size(), 2 * triangle(rank_count())));
}

TEST_CASE("two borrowed communicators of one size may each have a Group in a graph", "[graph]") {
  const std::array pairs{Comm::for_devices({0, 1}, patient()),
                         Comm::for_devices({2, 3}, patient())};
  std::vector<Comm> comms;
  std::vector<Stream> streams;
  std::vector<Buffer<int>> data;
  for (const auto& pair : pairs) {
    for (const Comm& owner : pair) {
      comms.push_back(Comm::borrow(owner.native_handle(), patient()));
      streams.emplace_back(owner);
      data.push_back(buffer_of({owner.device() + 1}, owner, streams.back()));
    }
  }
  const auto sum_in_group = [&](std::initializer_list<std::size_t> ranks) {
    const Group group;
    for (const std::size_t i : ranks) nc::all_reduce(comms[i], data[i], nc::sum, streams[i]);
  };
  expect_refusal({"the matching call of rank 1 is not in one Group"}, [&] {
    static_cast<void>(Graph::for_ranks(comms, streams, [&] { sum_in_group({0, 2}); }));
  });
  const Graph step = Graph::for_ranks(comms, streams, [&] {
    sum_in_group({0, 1});
    sum_in_group({2, 3});
  });
  step.launch(streams);
  for (std::size_t i = 0; i < comms.size(); ++i)
    CHECK(data[i].to_vector(streams[i]) == Ints{i < 2 ? 3 : 7});
}

TEST_CASE("no thread queries a stream while it joins a capture", "[graph]") {
  const auto comms = Comm::for_devices({0}, patient());
  const Comm& comm = comms[0];
  const Stream origin(comm);
  const Stream forked(comm);
  auto data = buffer_of({1, 0}, comm, origin);
  const auto sum_on = [&](const Stream& stream) {
    nc::all_reduce(comm, data.subspan(0, 1), data.subspan(1, 1), nc::sum, stream);
  };
  // The library queries a stream for as long as it has work.
  std::atomic<bool> is_done{false};
  enqueue_kernel(forked.native_handle(), [&] {
    while (!is_done) std::this_thread::sleep_for(milliseconds(1));
  });
  sum_on(forked);
  std::thread querying([&] {
    while (!is_done) {
      static_cast<void>(
          nc::detail::process::streams().is_seen_running(*nc::detail::Access::state(comm)));
    }
  });
  std::vector<Graph> graphs;
  CHECK_NOTHROW([&] {
    for (int i = 0; i < 300; ++i)
      graphs.push_back(Graph(comm, {origin, forked}, [&] { sum_on(forked); }));
  }());
  is_done = true;
  querying.join();
  comm.wait(forked);
  CHECK(test_double::take_violations().empty());
}

TEST_CASE("a launch that blocks until the next rank's has been made does not deadlock", "[graph]") {
  Ranks ranks(GENERATE(patient(), checked()));
  const Graph step = ranks.summing();
  test_double::set_graph_launches_wait(true);
  Ints wanted = ranks.summed();
  for (int i = 0; i < 4; ++i) {
    step.launch(ranks.streams);
    CHECK(ranks.values() == wanted);
    for (int& value : wanted) value *= rank_count();
  }
}

TEST_CASE("a launch that stays blocked times out, and is ended", "[graph]") {
  need(nc::Feature::interrupt);
  Ranks ranks(patient());
  ranks.sum_data();
  // Rank 0 is not listed, and so its call is missing.
  std::vector<const Comm*> comms;
  std::vector<nc::StreamRef> streams;
  for (std::size_t i = 1; i < ranks.comms.size(); ++i)
    comms.push_back(&ranks.comms[i]), streams.emplace_back(ranks.streams[i]);
  nc::wait(ranks.comms, ranks.streams);
  const Graph step = Graph::for_ranks(comms, streams, [&] {
    const Group group;
    for (std::size_t i = 0; i < comms.size(); ++i)
      nc::all_reduce(*comms[i], ranks.data[i + 1], nc::sum, streams[i]);
  });
  test_double::set_graph_launches_wait(true);
  ranks.comms.back().set_timeout(milliseconds(300));
  expect_throws<nc::Timeout>({"inside Graph::launch"}, [&] {
    step.launch(streams);
    nc::wait(comms, streams);
  });
  for (const Stream& stream : ranks.streams) CHECK(becomes_idle(stream));
}

TEST_CASE("a launch that fails on one device stops the ranks that have started", "[graph]") {
  Ranks ranks(patient());
  const Graph step = ranks.summing();
  test_double::fail_graph_launches(1);
  expect_throws<nc::Error>({"cudaGraphLaunch failed"}, [&] { step.launch(ranks.streams); });
  for (const Comm& comm : ranks.comms) CHECK(!comm);
  for (const Stream& stream : ranks.streams) CHECK(becomes_idle(stream));
}

TEST_CASE("a capture that blocks while NCCL connects is told to use for_ranks", "[graph]") {
  need(nc::Feature::interrupt);
  AllRanks ranks;
  ranks.comms[0].set_timeout(milliseconds(200));
  expect_throws<nc::Timeout>(
      {"if one thread drives both ranks, capture with Graph<>::for_ranks"}, [&] {
        Graph(ranks.comms[0], ranks.streams[0],
              [&] { nc::all_reduce(ranks.comms[0], ranks.data[0], nc::sum, ranks.streams[0]); });
      });
}

}  // namespace graphs_on_devices
#endif
