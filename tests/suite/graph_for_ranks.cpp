// Graphs from one thread that drives every rank.

#include <catch2/generators/catch_generators.hpp>
#include <future>
#include <nccl_cpp/detail/backend/device_selection.hpp>

#include "support/graph_ranks.hpp"

#if NCCL_CPP_HAS_GRAPHS
namespace graphs_for_ranks {

TEST_CASE("one thread captures a step of all ranks, and replays it", "[graph]") {
  nc::Options options = patient();
  SECTION("plain") {}
  SECTION("checked") { options.checked = true; }
  SECTION("with a watchdog") { options.watchdog = true; }
  Ranks ranks(options);
  std::vector<Buffer<int>> twos;
  ranks.each([&](Comm& comm, Stream& stream, Buffer<int>& /*own*/) {
    twos.push_back(buffer_of({2}, comm, stream));
  });
  const Graph step = ranks.capture([&] {
    ranks.sum_data();
    for (std::size_t i = 0; i < twos.size(); ++i) ranks.copy(i, twos[i], ranks.streams[i]);
    ranks.sum_data();
  });
  CHECK(ranks.values() == ranks.untouched());
  step.launch(ranks.streams);
  CHECK(ranks.values() == ranks.all(2 * rank_count()));
  for (const Comm& comm : ranks.comms) {
    const std::string launch = to_string(comm.recent_calls().back());
    CHECK(launch.rfind("Graph::launch #3 of 2 x call captured from #1 (", 0) == 0);
  }

  // Other streams will do, and plain calls may come between the launches.
  std::vector<Stream> others;
  std::vector<cudaStream_t> raw;
  others.reserve(ranks.comms.size());
  raw.reserve(ranks.comms.size());
  for (const Comm& comm : ranks.comms) raw.push_back(others.emplace_back(comm).native_handle());
  ranks.sum_data();
  CHECK(ranks.values() == ranks.all(rank_count() * 2 * rank_count()));
  for (int i = 0; i < 3; ++i) step.launch(raw);
  nc::wait(ranks.comms, raw);
  CHECK(ranks.values() == ranks.all(2 * rank_count()));
}

TEST_CASE("a graph for several ranks holds transfers, forked streams and other communicators",
          "[graph]") {
  Ranks ranks;
  Ranks second;
  ranks.connect();
  second.connect();
  second.each([](Comm& /*comm*/, Stream& stream, Buffer<int>& own) { own.copy_from({0}, stream); });
  const int size = rank_count();
  std::vector<const Comm*> pointers;
  std::vector<Event> events;
  for (const Comm& comm : ranks.comms) pointers.push_back(&comm), events.emplace_back(comm);
  const auto order = [&](const std::vector<Stream>& before, const std::vector<Stream>& after) {
    for (std::size_t i = 0; i < events.size(); ++i) {
      events[i].record(before[i]);
      after[i].wait_event(events[i]);
    }
  };
  const Graph step = Graph::for_ranks(pointers, ranks.streams, [&] {
    in_group([&] {
      for (std::size_t i = 0; i < pointers.size(); ++i) {
        const int next = (pointers[i]->rank() + 1) % size;
        const int previous = (pointers[i]->rank() + size - 1) % size;
        nc::send_recv(*pointers[i], ranks.data[i], next, second.data[i], previous,
                      ranks.streams[i]);
      }
    });
    order(ranks.streams, second.streams);
    second.sum_data();
    order(second.streams, ranks.streams);
  });
  step.launch(ranks.streams);
  nc::wait(second.comms, ranks.streams);
  CHECK(second.values() == second.all(triangle(size)));
  second.comms.clear();
  CHECK(!step);
}

TEST_CASE("a graph for several ranks holds a pass over buckets", "[graph]") {
  Ranks ranks;
  ranks.connect();
  auto buckets = nc::Buckets<int, Tested>::for_ranks(ranks.comms, {1, 1}, {1, 256, false});
  for (std::size_t i = 0; i < buckets.size(); ++i) {
    buckets[i].copy_from(0, Ints{1}, ranks.streams[i]);
    buckets[i].copy_from(1, Ints{2}, ranks.streams[i]);
  }
  const auto grouped = [&](const auto& call) {
    in_group([&] {
      for (std::size_t i = 0; i < buckets.size(); ++i) call(i, ranks.streams[i]);
    });
  };
  const Graph step = ranks.capture([&] {
    for (auto& own : buckets) own.start(nc::sum);
    for (const std::size_t tensor : {1U, 0U})
      grouped([&](std::size_t i, Stream& on) { buckets[i].ready(tensor, on); });
    for (std::size_t i = 0; i < buckets.size(); ++i) buckets[i].finish(ranks.streams[i]);
  });
  for (int i = 0; i < 2; ++i) step.launch(ranks.streams);
  const int size = rank_count();
  CHECK(buckets.front().to_vector(0, ranks.streams.front()) == Ints{size * size});
  CHECK(buckets.back().to_vector(1, ranks.streams.back()) == Ints{2 * size * size});
}

TEST_CASE("a graph for several ranks scans and packs anew in each launch", "[graph]") {
  if (!groups_freely()) SKIP("this NCCL limits what a group holds");
  Ranks ranks(GENERATE(patient(), checked()));
  ranks.connect();
  // Each rank has two rows of five: its input, two scans, a halo and a reduction.
  std::vector<Buffer<int>> grids;
  std::vector<Buffer<int>> lines;
  for (const Comm& comm : ranks.comms) grids.emplace_back(10, comm), lines.emplace_back(6, comm);
  const auto column = [&](std::size_t i, std::size_t j) {
    return nc::Strided(grids[i].data(), 2, 5, 5).column(j);
  };
  const auto line = [&](std::size_t i, std::size_t j) { return lines[i].subspan(2 * j, 2); };
  const auto grouped = [&](const auto& call) {
    in_group([&] {
      for (std::size_t i = 0; i < grids.size(); ++i) call(i, ranks.comms[i], ranks.streams[i]);
    });
  };
  const auto pass_to_self = [&](const auto& from, const auto& to) {
    grouped([&](std::size_t i, const Comm& comm, const Stream& on) {
      nc::send_recv(comm, from(i), comm.rank(), to(i), comm.rank(), on);
    });
  };
  const Graph step = ranks.capture([&] {
    pass_to_self([&](std::size_t i) { return column(i, 0); },
                 [&](std::size_t i) { return line(i, 0); });
    grouped([&](std::size_t i, const Comm& comm, const Stream& on) {
      nc::inclusive_scan(comm, line(i, 0), line(i, 1), nc::sum, on);
      nc::exclusive_scan(comm, line(i, 0), line(i, 2), nc::max, on);
      nc::all_reduce(comm, column(i, 0), column(i, 4), nc::min, on);
      const int rank = comm.rank();
      nc::send_recv(comm, column(i, 0), rank == 0 ? 1 : nc::no_peer, column(i, 3),
                    rank == 1 ? 0 : nc::no_peer, on);
    });
    for (const std::size_t j : {1U, 2U}) {
      pass_to_self([&](std::size_t i) { return line(i, j); },
                   [&](std::size_t i) { return column(i, j); });
    }
  });
  for (const int base : {10, 70}) {
    for (std::size_t i = 0; i < grids.size(); ++i) {
      const int own = base + ranks.comms[i].rank();
      grids[i].copy_from({own, -1, -1, -1, -1, 2 * own, -1, -1, -1, -1}, ranks.streams[i]);
      lines[i].copy_from(Ints(6, -2), ranks.streams[i]);
    }
    step.launch(ranks.streams);
    for (std::size_t i = 0; i < grids.size(); ++i) {
      const int rank = ranks.comms[i].rank();
      Ints wanted;
      for (const int row : {1, 2}) {
        wanted.push_back(row * (base + rank));
        wanted.push_back(row * ((rank + 1) * base + triangle(rank)));
        wanted.push_back(rank == 0 ? -2 : row * (base + rank - 1));
        wanted.push_back(rank == 1 ? row * base : -1);
        wanted.push_back(row * base);
      }
      CHECK(grids[i].to_vector(ranks.streams[i]) == wanted);
    }
  }
}

TEST_CASE("one thread captures ranks that share a device", "[graph]") {
  need(nc::Feature::graphs);
  if (!ranks_are_threads() || (on_gpu() && nc::library_version<Tested>() < nc::Version{2, 30, 3}))
    SKIP("needs two ranks on one device");
  const auto comms = Comm::for_devices({0, 0}, patient());
  std::vector<Stream> streams;
  std::vector<Buffer<int>> data;
  data.reserve(2);
  for (const Comm& comm : comms) data.push_back(buffer_of({1}, comm, streams.emplace_back(comm)));
  const Graph step = Graph::for_ranks(comms, streams, [&] {
    in_group([&] {
      for (std::size_t i = 0; i < 2; ++i) nc::all_reduce(comms[i], data[i], nc::sum, streams[i]);
    });
  });
  for (int i = 0; i < 3; ++i) step.launch(streams);
  for (std::size_t i = 0; i < 2; ++i) CHECK(data[i].to_vector(streams[i]) == Ints{8});
  expect_refusal({"streams 0 and 1 are the same"},
                 [&] { step.launch(std::vector<cudaStream_t>(2, cudaStreamLegacy)); });
}

TEST_CASE("a thread with several ranks and threads with one launch their graphs together",
          "[graph]") {
  if (rank_count() < 3) SKIP("needs three ranks");
  Ranks ranks(checked());
  ranks.connect();
  std::vector<std::future<void>> threads;
  for (std::size_t i = 2; i < ranks.comms.size(); ++i) {
    threads.push_back(std::async(std::launch::async, [&, i] {
      Graph(ranks.comms[i], ranks.streams[i], [&] { ranks.sum_alone(i); }).launch(ranks.streams[i]);
      ranks.comms[i].wait(ranks.streams[i]);
    }));
  }
  const std::vector<const Comm*> comms{ranks.comms.data(), &ranks.comms[1]};
  const std::vector<nc::StreamRef> streams{ranks.streams[0], ranks.streams[1]};
  const Graph step = Graph::for_ranks(comms, streams, [&] {
    in_group([&] {
      for (std::size_t i = 0; i < 2; ++i) ranks.sum_alone(i);
    });
  });
  step.launch(streams);
  for (auto& thread : threads) thread.get();
  CHECK(ranks.values() == ranks.summed());
}

TEST_CASE("once ranks are connected, a loop can capture and launch a Graph for each", "[graph]") {
  Ranks ranks(GENERATE(patient(), checked()));
  ranks.connect();
  const bool is_transfer = GENERATE(false, true);
  std::vector<Graph> graphs;
  ranks.each([&](Comm& comm, Stream& stream, Buffer<int>& own) {
    graphs.emplace_back(comm, stream, [&] {
      if (!is_transfer) return nc::all_reduce(comm, own, nc::sum, stream);
      if (comm.rank() == 0) nc::send(comm, own, 1, stream);
      if (comm.rank() == 1) nc::recv(comm, own, 0, stream);
    });
  });
  for (std::size_t i = 0; i < graphs.size(); ++i) graphs[i].launch(ranks.streams[i]);
  Ints wanted = is_transfer ? ranks.untouched() : ranks.summed();
  if (is_transfer) wanted[1] = 1;
  CHECK(ranks.values() == wanted);
}

TEST_CASE("native_handle gives each rank's graph, which can be launched by hand", "[graph]") {
  Ranks ranks;
  const Graph step = ranks.summing();
  for (std::size_t i = 0; i < ranks.comms.size(); ++i) {
    const nc::detail::DeviceGuard guard(*tested_backend(), ranks.comms[i].device());
    tested_backend()->launch_graph(step.native_handle(i), ranks.streams[i].native_handle());
  }
  CHECK(ranks.values() == ranks.summed());
  expect_refusal({"call native_handle(index)"}, [&] { static_cast<void>(step.native_handle()); });
  expect_refusal({"is not in 0.."},
                 [&] { static_cast<void>(step.native_handle(ranks.comms.size())); });

  const auto seven = buffer_of({7}, ranks.comms[0], ranks.streams[0]);
  const Graph plain(ranks.comms[0], ranks.streams[0],
                    [&] { ranks.copy(0, seven, ranks.streams[0]); });
  CHECK(plain.native_handle() == plain.native_handle(0));
  tested_backend()->launch_graph(plain.native_handle(), ranks.streams[0].native_handle());
  CHECK(ranks.values()[0] == 7);
  CHECK(Graph().native_handle() == nullptr);
}

}  // namespace graphs_for_ranks
#endif
