#include <chrono>
#include <future>
#include <limits>

#include "support/harness.hpp"

TEST_CASE("all_devices gives a rank on each device") {
  local_devices();
  const auto comms = Comm::all_devices(patient());
  REQUIRE(static_cast<int>(comms.size()) == nc::device_count<Tested>());
  for (const Comm& comm : comms) {
    CHECK(&comm == &comms[static_cast<std::size_t>(comm.rank())]);
    CHECK(comm.device() == comm.rank());
    CHECK(comm.size() == nc::device_count<Tested>());
  }
}

TEST_CASE("ranks join through an id that went through bytes") {
  const Ints devices = local_devices();
  const auto id = nc::UniqueId::create<Tested>();
  const auto bytes = id.to_bytes();
  const auto copy = nc::UniqueId::from_bytes(
      std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  REQUIRE(copy == id);

  auto first = std::async(std::launch::async, [&] {
    const Comm comm(id, 0, rank_count(), devices[0], patient());
    expect_usable(comm, Stream(comm));
  });
  const auto rest =
      Comm::for_devices(copy, 1, rank_count(), Ints(devices.begin() + 1, devices.end()), patient());
  std::vector<std::future<void>> others;
  for (const Comm& comm : rest) {
    CHECK(comm.rank() == static_cast<int>(others.size()) + 1);
    others.push_back(std::async(std::launch::async, [&] { expect_usable(comm, Stream(comm)); }));
  }
  CHECK_NOTHROW(first.get());
  for (auto& other : others) CHECK_NOTHROW(other.get());
}

TEST_CASE("bad arguments for a communicator are refused") {
  const nc::UniqueId id = nc::UniqueId::from_bytes(std::string(128, 'x'));
  const nc::Options zero{std::chrono::seconds(0)};
  const nc::Options nan{std::chrono::duration<double>(std::numeric_limits<double>::quiet_NaN())};
  expect_refusal({"id is empty"}, [&] { Comm(nc::UniqueId(), 0, 1, 0); });
  expect_refusal({"128 bytes, not 3"}, [&] { nc::UniqueId::from_bytes(std::string("abc")); });
  expect_refusal({"rank 2 is not in 0..1"}, [&] { Comm(id, 2, 2, 0); });
  expect_refusal({"rank -1 is not in 0..1"}, [&] { Comm(id, -1, 2, 0); });
  expect_refusal({"rank 2 is not in 0..1"}, [&] { Comm::for_devices(id, 1, 2, {0, 0}); });
  expect_refusal({"size must be positive, not 0"}, [&] { Comm(id, 0, 0, 0); });
  expect_refusal({"device index -1"}, [&] { Comm(id, 0, 1, -1); });
  expect_refusal({"devices is empty"}, [&] { Comm::for_devices({}); });
  expect_refusal({"timeout must be positive"}, [&] { Comm::all_devices(zero); });
  expect_refusal({"timeout must be positive"}, [&] { Comm::all_devices(nan); });
  expect_refusal({"handle is null"}, [&] { Comm::adopt(nullptr); });
  expect_refusal({"handle is null"}, [&] { Comm::borrow(nullptr); });
  expect_refusal({"not 0"}, [&] { nc::run_ranks<Tested>(0, [](Comm&) {}); });
  expect_refusal({"1..4096, not 5000"}, [&] { nc::run_ranks<Tested>(5000, [](Comm&) {}); });
  SUCCEED();
}

TEST_CASE("a borrowed handle outlives the borrower, and a released one can be adopted") {
  on_ranks([](Comm& comm, Stream& stream) {
    {
      const Comm borrowed = Comm::borrow(comm.native_handle());
      expect(borrowed.rank() == comm.rank() && borrowed.size() == comm.size() &&
             borrowed.device() == comm.device());
      expect_usable(borrowed, stream);
      borrowed.abort();
    }
    ncclComm_t handle = comm.release();
    expect(!comm);
    comm = Comm::adopt(handle, patient());
    expect(comm.native_handle() == handle);
    expect_usable(comm, stream);
  });
}

TEST_CASE("close waits for the work, and leaves the communicator empty") {
  AllRanks ranks;
  ranks.sum_data();
  ranks.each([](Comm& comm, Stream& stream, Buffer<int>& data) {
    comm.close();
    CHECK(tested_backend()->stream_is_idle(stream.native_handle()));
    CHECK_FALSE(comm);
    comm.close();
    expect_refusal({"closed"}, [&] { nc::all_reduce(comm, data, nc::sum, stream); });
    CHECK(data.to_vector(stream) == Ints{triangle(rank_count())});
  });
}

TEST_CASE("one wait covers several communicators") {
  AllRanks a;
  AllRanks b;
  b.sum_data();
  nc::wait(b.comms, b.streams);
  a.sum_data();
  nc::wait({a.comms.data(), b.comms.data()}, a.streams[0]);
  nc::wait(a.comms, nullptr);
  CHECK(tested_backend()->stream_is_idle(a.streams[0].native_handle()));
  CHECK(a.values() == a.summed());
  expect_refusal({"but 0 streams"}, [&] { nc::wait(a.comms, std::vector<nc::StreamRef>()); });
}

TEST_CASE("the caller's current device is kept") {
  if (nc::device_count<Tested>() < 2) SKIP("needs two devices");
  tested_backend()->select_device(1);
  {
    AllRanks ranks;
    Event event(0);
    event.record(ranks.streams[0]);
    ranks.sum_data();
    CHECK(ranks.values() == ranks.summed());
    CHECK(tested_backend()->current_device() == 1);
    expect_refusal({"stream is on device 1, not on device 0"},
                   [&] { nc::broadcast(ranks.comms[0], ranks.data[0], 0, ranks.streams[1]); });
    expect_refusal({"is on device 1, not on device 0"},
                   [&] { nc::broadcast(ranks.comms[0], ranks.data[1], 0, ranks.streams[0]); });
  }
  CHECK(tested_backend()->current_device() == 1);
  tested_backend()->select_device(0);
}
