// What only the Host backend does, through its public name.

#include <chrono>
#include <future>
#include <memory>
#include <nccl_cpp/host.hpp>
#include <stdexcept>

#include "support/harness.hpp"

using nc::Host;
using HostComm = nc::Communicator<Host>;

namespace {

/// Runs `body(comm, stream, data)` on three ranks and waits.
template <class Body>
void on_three(const Body& body, const nc::Options& options = patient()) {
  nc::run_ranks<Host>(
      3,
      [&](HostComm& comm) {
        nc::Stream stream(comm);
        nc::Buffer<int, Host> data(12, comm);
        body(comm, stream, nc::Span(data));
        comm.wait(stream);
      },
      options);
}

}  // namespace

TEST_CASE("Host holds 256 ranks") {
  CHECK_NOTHROW(nc::run_ranks<Host>(256, [](auto& comm) {
    nc::Stream stream(comm);
    nc::Buffer<int, Host> data(1, comm);
    data.copy_from({comm.rank() + 1}, stream);
    nc::all_reduce(comm, data, nc::sum, stream);
    expect(data.to_vector(stream)[0] == triangle(256) && comm.device() == comm.rank());
  }));
}

TEST_CASE("a stream is asynchronous and runs functions in order with operations") {
  CHECK_NOTHROW(on_three([](HostComm& comm, nc::Stream<Host>& stream, nc::Span<int> data) {
    std::promise<void> go;
    int* value = data.data();
    stream.enqueue([started = go.get_future(), value] {
      started.wait();
      *value = 2;
    });
    nc::all_reduce(comm, nc::single(value), nc::prod, stream);
    stream.enqueue([value] { *value += 1; });
    go.set_value();
    comm.wait(stream);
    expect(*value == 9);
  }));
}

TEST_CASE("what a stream's function throws is rethrown once") {
  const nc::Stream<Host> stream(1000);
  stream.enqueue([] { throw std::range_error("mine"); });
  CHECK_THROWS_AS(stream.synchronize(), std::range_error);
  CHECK_NOTHROW(stream.synchronize());
  nc::Event<Host> event(1000);
  stream.enqueue([] { throw std::range_error("mine"); });
  event.record(stream);
  CHECK_THROWS_AS(event.synchronize(), std::range_error);
}

TEST_CASE("memory outlives its Buffer while a function may use it") {
  std::promise<void> go;
  std::promise<int> seen;
  {
    const nc::Stream<Host> stream(0);
    nc::Buffer<int, Host> data(1, 0);
    data.copy_from({5}, stream);
    stream.enqueue([&, started = go.get_future(), value = data.data()] {
      started.wait();
      seen.set_value(*value);
    });
  }
  go.set_value();
  CHECK(seen.get_future().get() == 5);
}

TEST_CASE("ranks that disagree get a Mismatch") {
  const auto check = [](std::initializer_list<std::string> parts, const auto& last_rank) {
    expect_throws<nc::Mismatch>(parts, [&] {
      on_three([&](HostComm& comm, nc::Stream<Host>& stream, nc::Span<int> data) {
        if (comm.rank() == 2) return last_rank(comm, data, stream);
        nc::reduce(comm, data, nc::sum, 0, stream);
      });
    });
  };
  check(
      {"disagree on the count", "ranks 0-1: ", " 12 x int32, sum, root 0",
       "rank 2: ", " 0 x int32"},
      [](auto& comm, auto data, auto& s) { nc::reduce(comm, data.subspan(0, 0), nc::sum, 0, s); });
  check({"on the reduction", "max"},
        [](auto& comm, auto data, auto& s) { nc::reduce(comm, data, nc::max, 0, s); });
  check({"on the root", "root 1"},
        [](auto& comm, auto data, auto& s) { nc::reduce(comm, data, nc::sum, 1, s); });
  check({"on the operation", " barrier ("},
        [](auto& comm, auto, auto& s) { nc::barrier(comm, s); });
  check({"on the element type", "12 x float"}, [](auto& comm, auto data, auto& s) {
    nc::reduce(comm, nc::DynamicSpan(data.data(), 12, ncclFloat), nc::sum, 0, s);
  });
  expect_throws<nc::Mismatch>({"send of 12 x int32 to 1", "recv of 5 x int32 from 0"}, [] {
    on_three([](HostComm& comm, nc::Stream<Host>& stream, nc::Span<int> data) {
      if (comm.rank() == 0) nc::send(comm, data, 1, stream);
      if (comm.rank() == 1) nc::recv(comm, data.subspan(0, 5), 0, stream);
    });
  });
  SUCCEED();
}

TEST_CASE("grouped calls that depend on each other are refused") {
  CHECK_NOTHROW(on_three([](HostComm& comm, nc::Stream<Host>& stream, nc::Span<int> data) {
    const auto a = data.subspan(0, 2);
    const auto b = data.subspan(2, 2);
    const auto c = data.subspan(4, 2);
    expect_refusal({"no fixed order", "all_reduce of 2", "broadcast of 2"}, [&] {
      const nc::Group<Host> group;
      nc::all_reduce(comm, a, b, nc::sum, stream);
      nc::broadcast(comm, c, b, 0, stream);
    });
    const nc::Group<Host> sharing_an_input;
    nc::all_reduce(comm, a, b, nc::sum, stream);
    nc::all_reduce(comm, a, c, nc::max, stream);
  }));
}

TEST_CASE("one thread that drives several ranks needs a group") {
  AllRanks ranks;
  SECTION("for a collective") {
    nc::all_reduce(ranks.comms[0], ranks.data[0], nc::sum, ranks.streams[0]);
    expect_throws<nc::Error>({"one Group"}, [&] {
      nc::all_reduce(ranks.comms[1], ranks.data[1], nc::sum, ranks.streams[1]);
    });
  }
  SECTION("for the first transfer") {
    nc::send(ranks.comms[0], ranks.data[0], 1, ranks.streams[0]);
    expect_throws<nc::Error>({"one Group"},
                             [&] { nc::recv(ranks.comms[1], ranks.data[1], 0, ranks.streams[1]); });
  }
  CHECK_THROWS_AS(ranks.comms[0].wait(ranks.streams[0]), nc::Error);
}

TEST_CASE("joining fails for a missing rank, a used id or differing sizes") {
  expect_throws<nc::Timeout>({"1 of 2 ranks joined", "rank 1 did not"}, [] {
    HostComm(nc::UniqueId::create<Host>(), 0, 2, 0, {std::chrono::milliseconds(20)});
  });
  const auto used = nc::UniqueId::create<Host>();
  const HostComm alone(used, 0, 1, 0);
  expect_refusal({"used before"}, [&] { HostComm(used, 0, 1, 0); });

  const auto id = nc::UniqueId::create<Host>();
  auto other = std::async(std::launch::async, [&] { HostComm(id, 0, 2, 0, patient()); });
  CHECK_THROWS_AS(HostComm(id, 1, 3, 0, patient()), nc::Mismatch);
  CHECK_THROWS_AS(other.get(), nc::Mismatch);
}

TEST_CASE("a handle that is not Host's is refused") {
  AllRanks ranks;
  int anything = 0;
  expect_refusal({"live Host stream"}, [&] {
    nc::broadcast(ranks.comms[0], ranks.data[0], 0, reinterpret_cast<cudaStream_t>(&anything));
  });
  expect_refusal({"live Host communicator"},
                 [&] { HostComm::borrow(reinterpret_cast<ncclComm_t>(&anything)); });
  ranks.sum_data();
  CHECK(ranks.values() == ranks.summed());
}
