// Which devices get a CUDA context. Only `Host` and the double can tell.

#include <algorithm>

#include "support/harness.hpp"

TEST_CASE("a process that never uses device 0 gets no context there", "[.contexts]") {
  const auto step = [](const char* name, const auto& action) {
    INFO(name);
    action();
    REQUIRE(tested_backend()->current_device() == 0);
    const Ints contexts = simulated_contexts();
    REQUIRE(std::count(contexts.begin(), contexts.end(), 0) == 0);
  };
  step("a stream, a buffer and events", [] {
    const Stream stream(5);
    Buffer<int> data(1, 5);
    Event start(5);
    Event end(5);
    start.record(stream);
    data.copy_from({7}, stream);
    end.record(stream);
    stream.wait_event(end);
    end.synchronize();
    CHECK((end.ready() && end.since(start).count() >= 0));
    CHECK(data.to_vector(stream) == Ints{7});
    CHECK(Buffer<int>(1, stream).device() == 5);
    CHECK(Buffer<int>(1, 5, nc::BufferKind::pinned).size() == 1);
  });
  step("a rank of a bare id", [] {
    const Comm comm(nc::UniqueId::create<Tested>(), 0, 1, 5, patient());
    const Stream stream(comm);
    for (int i = 0; i < 3; ++i) expect_usable(comm, stream);
    CHECK(nc::all_reduce_value(comm, 2, nc::sum, cudaStreamLegacy) == 2);
    nc::barrier(comm, stream.native_handle());
  });
  step("a thread for each device", [] {
    nc::run_ranks<Tested>(
        Ints{4, 6}, [](Comm& comm) { expect_usable(comm, Stream(comm)); }, patient());
  });

  nc::Options watched = patient();
  watched.watchdog = true;
  watched.watchdog_handler = [](const nc::Error& /*error*/) {};
  for (const nc::Options& options : {patient(), checked(), watched}) {
    std::vector<Comm> comms;
    std::vector<Stream> streams;
    std::vector<Buffer<int>> data;
    const auto kind = nc::features::registration ? nc::BufferKind::nccl : nc::BufferKind::cuda;
    const auto sum = [&](std::size_t i) { nc::all_reduce(comms[i], data[i], nc::sum, streams[i]); };
    step("one thread makes ranks", [&] {
      comms = Comm::for_devices({7, 5}, options);
      for (const Comm& comm : comms) {
        streams.emplace_back(comm);
        data.emplace_back(1, comm, kind).copy_from({1}, streams.back());
      }
    });
    step("a group", [&] {
      (static_cast<void>(Group()), sum(0), sum(1));
      nc::wait(comms, streams);
      CHECK(data[1].to_vector(streams[1]) == Ints{2});
    });
#if NCCL_CPP_HAS_ESTIMATES
    step("an estimate", [&] {
      Group group;
      sum(0);
      CHECK((group.estimate().count() > 0) == on_gpu());
      group.cancel();
    });
#endif
#if NCCL_CPP_HAS_WINDOWS
    step("a split and windows", [&] {
      CHECK(nc::split(comms, {0, 1})[1].size() == 1);
      CHECK(nc::Window<int, Tested>::for_ranks(comms, data)[0].is_granted());
      CHECK(nc::Registration(comms[0], data[0]));
    });
#endif
#if NCCL_CPP_HAS_GRAPHS
    step("a graph", [&] {
      const auto lone = Comm::for_devices({7}, options);
      const nc::Graph<Tested> graph(lone[0], streams[0],
                                    [&] { nc::all_reduce(lone[0], data[0], nc::sum, streams[0]); });
      graph.launch(streams[0]);
      lone[0].wait(streams[0]);
    });
#endif
    step("a timeout", [&] {
      comms[0].set_timeout(std::chrono::milliseconds(200));
      CHECK_THROWS_AS((sum(0), comms[0].wait(streams[0])), nc::Timeout);
    });
    step("teardown", [&] { comms.clear(), data.clear(), streams.clear(); });
  }
  CHECK(simulated_contexts() == Ints{4, 5, 6, 7});

  // A default stream is that of the current device, and this thread has selected none.
  CHECK(Buffer<int>(1, cudaStreamLegacy).device() == 0);
  CHECK(Event(1).ready());
  CHECK(Buffer<int>(1, 2).size() == 1);
  CHECK(Buffer<int>(1, 3, nc::BufferKind::pinned).size() == 1);
  CHECK(simulated_contexts() == Ints{0, 1, 2, 3, 4, 5, 6, 7});
}
