// Frees and teardown, where CUDA waits for the kernels of the device and of its peers.

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <thread>

#include "double/double.hpp"
#include "support/allocating_steps.hpp"
#include "support/warnings.hpp"

TEST_CASE("a buffer for each step is safe, bounded and free of deadlock on eight devices",
          "[.loop]") {
  constexpr std::size_t bytes = std::size_t{130} << 20U;
  constexpr int rounds = 16;
  on_ranks([](Comm& comm, Stream& stream) {
    const Stream own(comm);  // No rank ever has work on it.
    std::array<Event, 2> done{Event(comm), Event(comm)};
    std::atomic<int> right{0};
    std::size_t most = 0;
    bool has_given_up = false;
    for (int step = 0; step < rounds; ++step) {
      const nc::detail::Deadline longest_wait(std::chrono::seconds(2));
      Buffer<int> data(bytes / sizeof(int), comm);
      has_given_up = has_given_up || longest_wait.passed();
      most = std::max(most, test_double::live_bytes(comm.device()));
      // A block that is reused too early is overwritten here, before its sum is read.
      int* first = data.data();
      *first = step;
      nc::all_reduce(comm, data.subspan(0, 1), nc::sum, stream);
      Event& summed = done.at(step % 2 == 0 ? 0 : 1);
      summed.record(stream);
      expect(cudaStreamWaitEvent(own.native_handle(), summed.native_handle(), 0) == cudaSuccess);
      enqueue_kernel(own.native_handle(), [&, first, step] {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        right += static_cast<int>(*first == step * comm.size());
      });
      done.at(step % 2 == 0 ? 1 : 0).synchronize();
    }
    own.synchronize();
    expect(right == rounds, "a kernel lost its data");
    // On a busy machine an allocation may stop waiting for a dead block, and take a new one.
    expect(most < (has_given_up ? 12 : 5) * bytes, "dead buffers piled up");
  });
}

TEST_CASE("a thread for each device can warm up and sum, with buffers that come and go") {
  on_ranks([](Comm& comm, Stream& stream) {
    nc::warm_up(comm, stream);
    for (int step = 0; step < 20; ++step) {
      std::this_thread::sleep_for(std::chrono::microseconds(300 * ((comm.rank() + step) % 4)));
      expect_usable(comm, stream);
    }
  });
}

#if NCCL_CPP_HAS_GRAPHS
TEST_CASE("teardown ends behind the user's own graph whose peer is lost") {
  if (all_is_checked()) SKIP("checked ranks know of each other");
  const nc::UniqueId id = nc::UniqueId::create<Tested>();
  auto joining = std::async(std::launch::async, [&] { return Comm(id, 1, 2, 1, patient()); });
  Comm comm(id, 0, 2, 0, patient());
  Comm peer = joining.get();
  const Stream stream(comm);
  Buffer<int> data(1, comm);
  auto connecting = std::async(std::launch::async, [&] { expect_usable(peer, Stream(peer)); });
  expect_usable(comm, stream);
  connecting.get();

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  cudaStreamBeginCapture(stream.native_handle(), cudaStreamCaptureModeThreadLocal);
  nc::all_reduce(comm, data, nc::sum, stream);
  cudaStreamEndCapture(stream.native_handle(), &graph);
  REQUIRE(cudaGraphInstantiateWithFlags(&ready, graph, 0) == cudaSuccess);
  comm.wait(stream);
  comm.set_timeout(std::chrono::milliseconds(300));
  peer.abort();
  peer.close();
  REQUIRE(cudaGraphLaunch(ready, stream.native_handle()) == cudaSuccess);

  SECTION("in a free") {
    data = {};
    CHECK_FALSE(comm);
  }
  SECTION("in a close") { CHECK_THROWS_AS(comm.close(), nc::Timeout); }
  CHECK(becomes_idle(stream));
  cudaGraphExecDestroy(ready);
  cudaGraphDestroy(graph);
}
#endif

#if NCCL_CPP_HAS_SPLIT
TEST_CASE("a rank can close a child while its peers' next operation waits for it") {
  on_ranks([](Comm& comm, Stream& stream) {
    expect_usable(comm, stream);
    auto data = buffer_of({1}, comm, stream);
    Comm child = comm.split(0);
    expect_usable(child, stream);
    if (comm.rank() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    child.close();
    nc::all_reduce(comm, data, nc::sum, stream);
    expect(data.to_vector(stream) == Ints{comm.size()});
  });
}
#endif

#if CUDART_VERSION >= 11020
TEST_CASE("a stream-ordered buffer for each step is safe even if cudaMalloc waits for peers") {
  const nc::detail::ScopeExit restore([] { test_double::set_allocations_wait(false); });
  on_ranks([](Comm& comm, Stream& stream) {
    expect_usable(comm, stream);
    meet_threads();
    test_double::set_allocations_wait(true);
    for (int step = 0; step < 3; ++step) {
      std::this_thread::sleep_for(std::chrono::milliseconds(comm.rank()));
      Buffer<int> data(1, stream);
      data.copy_from({step}, stream);
      nc::all_reduce(comm, data, nc::sum, stream);
      expect(data.to_vector(stream) == Ints{step * comm.size()});
    }
    meet_threads();
    test_double::set_allocations_wait(false);
  });
}

// This changes the process for good.
TEST_CASE("no allocation deadlocks if cudaMalloc waits for peers", "[.malloc_waits]") {
  test_double::set_allocations_wait(true);
  const auto live_bytes = [] {
    std::size_t total = 0;
    for (int device = 0; device < test_double::device_count; ++device)
      total += test_double::live_bytes(device);
    return total;
  };
  Buffer<int> early(1, 0);
  const Warnings warnings;
  Comm::for_devices({0, 1});
  CHECK(warnings.text().find("cudaMalloc waits for running work") != std::string::npos);
  const std::size_t before = live_bytes();
  REQUIRE_NOTHROW(play(allocate_between_operations, {std::chrono::seconds(20)}));
  CHECK(live_bytes() == before);

  // A buffer still outlasts the user's kernels, on its own device and on a peer.
  const AllRanks ranks;
  for (const Stream& stream : {std::cref(ranks.streams[0]), std::cref(ranks.streams[1])}) {
    int seen = 0;
    {
      auto data = buffer_of({7}, ranks.comms[0], ranks.streams[0]);
      cudaSetDevice(stream.device());
      enqueue_kernel(stream.native_handle(), [&seen, first = data.data()] {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        seen = *first;
      });
      cudaSetDevice(0);
    }
    stream.synchronize();
    CHECK(seen == 7);
  }

#if NCCL_CPP_HAS_REGISTRATION
  // Memory that came from cudaMalloc before the probe is left unregistered too.
  Buffer<int> late(1, 1);
  early.copy_from({5}, ranks.streams[0]);
  const std::array<nc::Registration<Tested>, 2> both{
      {{ranks.comms[0], early}, {ranks.comms[1], late}}};
  {
    const Group group;
    nc::send(ranks.comms[0], early, 1, ranks.streams[0]);
    nc::recv(ranks.comms[1], late, 0, ranks.streams[1]);
  }
  CHECK(late.to_vector(ranks.streams[1]) == Ints{5});
#endif
}

#if NCCL_CPP_HAS_REGISTRATION
// This changes the process for good.
TEST_CASE("a registration from before the turn to the pool still counts", "[.late_pool]") {
  AllRanks ranks;
  std::vector<Buffer<int>> rows;
  std::vector<nc::Registration<Tested>> registrations;
  for (std::size_t rank = 0; rank < 2; ++rank) {
    rows.push_back(
        buffer_of(rank == 0 ? Ints{1, 2, 3} : Ints(3), ranks.comms[rank], ranks.streams[rank]));
    registrations.emplace_back(ranks.comms[rank], rows.back());
  }
  const Setting pool("NCCL_CPP_MEMORY_POOL", "1");
  Comm::for_devices({0});
  {
    // The receiver packs, so the sender must copy its registered memory too.
    const Group group;
    nc::send(ranks.comms[0], nc::Strided(rows[0].data(), 1, 2, 2), 1, ranks.streams[0]);
    nc::recv(ranks.comms[1], nc::Strided(rows[1].data(), 2, 1, 2), 0, ranks.streams[1]);
  }
  CHECK(rows[1].to_vector(ranks.streams[1]) == Ints{1, 0, 2});
}
#endif

TEST_CASE("a timeout names an allocation that waits although the probe saw none do so") {
  const Stuck stuck;
  const nc::detail::ScopeExit restore([] { test_double::set_allocations_wait(false); });
  test_double::set_allocations_wait(true);
  const auto allocating = std::async(std::launch::async, [&] { Buffer<int>(1, stuck.comms[1]); });
  expect_throws<nc::Timeout>({"is inside an allocation", "NCCL_CPP_MEMORY_POOL=1"},
                             [&] { stuck.comms[0].wait(stuck.streams[0]); });
  CHECK_FALSE(stuck.comms[0]);
}
#endif

TEST_CASE("a rank that is borrowed during a free launches only after it") {
  const auto owners = Comm::for_devices({0, 1}, patient());
  std::vector<Stream> streams;
  std::vector<Buffer<int>> data;
  for (const Comm& comm : owners) {
    streams.emplace_back(comm);
    data.push_back(buffer_of({1}, comm, streams.back()));
  }
  nc::warm_up(owners, streams);
  const auto borrow_and_sum = [&](std::size_t rank) {
    Comm comm = Comm::borrow(owners[rank].native_handle());
    comm.set_timeout(patient().timeout);
    nc::all_reduce(comm, data[rank], nc::sum, streams[rank]);
    return comm;
  };

  // A kernel of the user's holds up the first free. The second would wait for rank 1's all-reduce.
  std::array<Buffer<int>, 2> dying{Buffer<int>(owners[0], 1), Buffer<int>(owners[1], 1)};
  const Stream own(owners[0]);
  std::promise<void> end_kernel;
  enqueue_kernel(own.native_handle(),
                 [may_end = end_kernel.get_future().share()] { may_end.wait(); });
  auto first = std::async(std::launch::async, [&] {
    {
      const Group frees_both_at_its_end;
      dying = {};
    }
    return borrow_and_sum(0);
  });
  const nc::detail::CallLock& lock = nc::detail::Access::state(owners[1])->call_lock;
  CHECK(nc::detail::Deadline(patient().timeout).poll([&] {
    return lock.is_in(nc::detail::CallKind::idle_free);
  }));
  auto second = std::async(std::launch::async, borrow_and_sum, std::size_t{1});
  CHECK(second.wait_for(std::chrono::milliseconds(200)) == std::future_status::timeout);
  end_kernel.set_value();
  const std::array<Comm, 2> borrowed{first.get(), second.get()};
  for (std::size_t rank = 0; rank < 2; ++rank)
    CHECK(data[rank].to_vector(streams[rank]) == Ints{2});
}

#if NCCL_CPP_HAS_REGISTRATION
TEST_CASE("a borrowed handle deregisters after the user's kernels, beside another on its GPU") {
  const auto tensor = Comm::for_devices({0, 1}, patient());
  const auto data = Comm::for_devices({1, 0}, patient());
  Comm comm = Comm::borrow(tensor[0].native_handle(), patient());
  const Comm same_handle = Comm::borrow(tensor[0].native_handle());
  const Comm same_size = Comm::borrow(data[1].native_handle());
  const Stream own(comm);
  Buffer<int> memory(comm, 1);
  const nc::Registration registration(comm, memory);
  std::atomic<bool> has_ended{false};
  enqueue_kernel(own.native_handle(), [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    has_ended = true;
  });
  comm = {};
  CHECK(has_ended);
  own.synchronize();
}
#endif
