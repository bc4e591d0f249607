// Making, dividing and ending communicators, and their groups, graphs and failures.

#include <atomic>
#include <chrono>
#include <mutex>
#include <string>
#include <type_traits>

#include "ranks.hpp"

namespace {

static_assert(std::is_same_v<Comm::Backend, nc::Host>);

void test_starts() {
  const nc::UniqueId id = nc::UniqueId::create<nc::Host>();
  on_two_threads([&](int rank) {
    Comm comm(id, rank, 2, rank + 1, nc::Options{std::chrono::seconds(60)});
    CHECK(comm && comm.rank() == rank && comm.device() == rank + 1 && reaches(comm, 2));
    CHECK(comm.timeout().count() == 60);
    comm.set_timeout(std::chrono::minutes(2));
    CHECK(comm.timeout().count() == 120);
    comm.close();
    CHECK(!comm);
  });
  CHECK(Comm::all_devices().size() == 4);
  CHECK(Comm::for_devices(nc::UniqueId::create<nc::Host>(), 0, 2, {3, 1})[0].device() == 3);
#if NCCL_CPP_HAS_SCALABLE_INIT
  CHECK(reaches(Comm::scalable({nc::UniqueId::create<nc::Host>()}, 0, 1, 0), 1));
#endif
  CHECK(reaches(nc::from_launcher<nc::Host>(), 1));
  nc::run_ranks<nc::Host>({2, 3}, [](Comm& comm) { CHECK(comm.device() == comm.rank() + 2); });

  std::mutex mutex;
  std::string stored;
  const auto put = [&](const std::string& line) {
    const std::lock_guard<std::mutex> lock(mutex);
    stored = line;
  };
  const auto get = [&] {
    const std::lock_guard<std::mutex> lock(mutex);
    return stored;
  };
  on_two_threads(
      [&](int rank) { CHECK(reaches(nc::from_store<nc::Host>(rank, 2, rank, put, get), 2)); });
}

void test_handles() {
  Comm first(nc::UniqueId::create<nc::Host>(), 0, 1, 0);
  ncclComm_t handle = first.native_handle();
  CHECK(first.release() == handle && !first);
  CHECK(reaches(Comm::borrow(handle), 1));
  CHECK(reaches(Comm::adopt(handle), 1));
}

void test_one_thread() {
  const std::vector<Comm> comms = Comm::for_devices({0, 1});
  std::vector<Stream> streams;
  std::vector<Ints> data;
  for (const Comm& comm : comms) {
    streams.emplace_back(comm);
    data.push_back(filled(comm, {3}, streams.back()));
  }
  {
    const nc::Group<nc::Host> group;
    for (std::size_t i = 0; i < 2; ++i) nc::all_reduce(comms[i], data[i], nc::sum, streams[i]);
  }
  nc::wait(comms, streams);
  CHECK(*data[0].data() == 6 && *data[1].data() == 6);
#if NCCL_CPP_HAS_SPLIT
  CHECK(nc::split(comms, {0, 1})[1].size() == 1);
  CHECK(nc::split(comms, {0, 0}, {1, 0})[0].rank() == 1);
#endif
}

void test_children() {
#if NCCL_CPP_HAS_SPLIT
  on_two_ranks([](Comm& comm, const Stream& stream) {
    const Comm reversed = comm.split(0, -comm.rank());
    CHECK(reversed.rank() == 1 - comm.rank() && reaches(reversed, 2));
    CHECK(reaches(comm.split(comm.rank()), 1));
    CHECK(!comm.split(nc::no_color, 0, nc::Options{}));

    Ints data = filled(comm, {1}, stream);
    nc::all_reduce(comm, data, nc::sum, stream);
    nc::wait({&comm, &reversed}, stream);
    CHECK(*data.data() == 2);
    nc::all_reduce(reversed, data, nc::sum, stream);
    nc::wait(std::array<const Comm*, 2>{&comm, &reversed}, stream);
    CHECK(*data.data() == 4);
  });
#endif
#if NCCL_CPP_HAS_SHRINK
  const std::vector<Comm> pair = Comm::for_devices({0, 1});
  CHECK(reaches(pair[0].shrink({1}), 1));
#endif
#if NCCL_CPP_HAS_REVOKE
  pair[1].revoke();
  CHECK(!pair[1]);
#endif
#if NCCL_CPP_HAS_GROW
  const Comm alone(nc::UniqueId::create<nc::Host>(), 0, 1, 0);
  const nc::UniqueId id = alone.growth_id();
  on_two_threads(
      [&](int rank) { CHECK(reaches(rank == 0 ? alone.grow(2) : Comm::join(id, 1, 2, 1), 2)); });
#endif
}

void test_groups(Comm& comm, const Stream& stream) {
  Ints data = filled(comm, {1}, stream);
  nc::Group<nc::Host> group;
  nc::all_reduce(comm, data, nc::sum, stream);
#if NCCL_CPP_HAS_ESTIMATES
  CHECK(group.estimate().count() == 0);
#endif
  group.end();
  CHECK(data.to_vector(stream) == Values{2});
#if NCCL_CPP_HAS_CALL_CONFIG
  {
    const nc::Group<nc::Host> configured(nc::CallConfig{2, 2});
    nc::all_reduce(comm, data, nc::sum, stream);
  }
  CHECK(data.to_vector(stream) == Values{4});
#endif
}

void test_graphs([[maybe_unused]] Comm& comm, [[maybe_unused]] const Stream& stream) {
#if NCCL_CPP_HAS_GRAPHS
  Ints data = filled(comm, {1}, stream);
  const Stream other(comm);
  const auto body = [&] { nc::all_reduce(comm, data, nc::sum, stream); };
  const nc::Graph one(comm, stream, body);
  const nc::Graph two(comm, {stream, other}, body);
  CHECK(one && data.to_vector(stream) == Values{1});
  one.launch(stream);
  two.launch(stream);
  CHECK(data.to_vector(stream) == Values{4});
#endif
}

void test_recording() {
  static std::atomic<int> begun{0};
  static std::atomic<int> ended{0};
  nc::Options options;
  options.profiler = {[](const char*) { ++begun; }, [] { ++ended; }};
  on_two_ranks(
      [](Comm& comm, const Stream& stream) {
        Ints data = filled(comm, {1, 2}, stream);
        nc::all_reduce(comm, data, nc::sum, stream, nc::CallSite{"caller.cpp", 12});
        comm.wait(stream);
        CHECK(to_string(comm.recent_calls().at(0)) ==
              "all_reduce #1 of 2 x int32, sum (caller.cpp:12)");
      },
      options);
  CHECK(begun == 2 && ended == 2);
}

void fail_alone(nc::HostFault fault, std::chrono::milliseconds timeout) {
  Comm comm(nc::UniqueId::create<nc::Host>(), 0, 1, 0);
  const Stream stream(comm);
  comm.set_timeout(timeout);
  nc::inject_fault(comm, fault);
  nc::barrier(comm, stream);
}

void test_failures() {
  CHECK_THROWS(nc::Error, fail_alone(nc::HostFault::fails, std::chrono::minutes(1)));
  CHECK_THROWS(nc::RankDied, fail_alone(nc::HostFault::dies, std::chrono::minutes(1)));
  CHECK_THROWS(nc::Timeout, fail_alone(nc::HostFault::stalls, std::chrono::milliseconds(50)));

  nc::Options checked;
  checked.checked = true;
  const auto disagree = [](Comm& comm, const Stream& stream) {
    Ints data(comm.rank() == 0 ? 1U : 2U, comm);
    nc::all_reduce(comm, data, nc::sum, stream);
    comm.wait(stream);
  };
  CHECK_THROWS(nc::Mismatch, on_two_ranks(disagree, checked));

  std::atomic<bool> recovered{false};
  on_two_ranks([&](Comm& comm, const Stream& stream) {
    if (comm.rank() == 1) nc::inject_fault(comm, nc::HostFault::dies, 2);
    try {
      while (true) nc::barrier(comm, stream);
    } catch (const nc::Error&) {
      const auto [survivors, lost] = comm.reform();
      recovered = lost == Values{1} && reaches(survivors, 1);
    }
  });
  CHECK(recovered);

  const Comm alone(nc::UniqueId::create<nc::Host>(), 0, 1, 0);
  const nc::Reformed<nc::Host> reformed = nc::from_launcher<nc::Host>().reform();
  CHECK(reaches(reformed.comm, 1) && reformed.lost.empty());
  alone.abort();
  CHECK_THROWS(nc::Error, reaches(alone, 1));
}

}  // namespace

void test_communicators() {
  test_starts();
  test_handles();
  test_one_thread();
  test_children();
  on_two_ranks(test_groups);
  on_two_ranks(test_graphs);
  test_recording();
  test_failures();
}
