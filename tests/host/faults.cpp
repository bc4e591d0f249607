#include <atomic>
#include <chrono>
#include <future>
#include <nccl_cpp/host.hpp>
#include <random>

#include "support/harness.hpp"
#include "support/usage.hpp"

namespace {

using HostComm = nc::Communicator<nc::Host>;
using std::chrono::milliseconds;

constexpr int steps = 6;

/// Step `step` of a small job: one operation, whose result it checks.
void work(HostComm& comm, const nc::Stream<nc::Host>& stream, int step) {
  const int rank = comm.rank();
  const int size = comm.size();
  nc::Buffer<int, nc::Host> in(1, comm);
  nc::Buffer<int, nc::Host> out(1, comm);
  in.copy_from({rank + 1}, stream);
  int wanted = triangle(size);
  if (step % 3 == 0) {
    nc::all_reduce(comm, in, out, nc::sum, stream);
  } else if (step % 3 == 1) {
    const nc::Group<nc::Host> group;
    nc::all_reduce(comm, in, out, nc::sum, stream);
  } else {
    nc::send_recv(comm, in, (rank + 1) % size, out, (rank + size - 1) % size, stream);
    wanted = (rank + size - 1) % size + 1;
  }
  expect(out.to_vector(stream) == Ints{wanted}, "a wrong result was reported as done");
}

struct FaultPoint {
  int size;
  int victim;
  nc::HostFault fault;
  int call;
  bool recovers;
};

void run_through(const FaultPoint& point) {
  std::atomic<int> finished{0};
  const auto body = [&](HostComm& comm) {
    const nc::Stream stream(comm);
    if (comm.rank() == point.victim) nc::inject_fault(comm, point.fault, point.call);
    if (point.fault == nc::HostFault::stalls) comm.set_timeout(milliseconds(30));
    try {
      for (int step = 0; step < steps; ++step) work(comm, stream, step);
      nc::barrier(comm, stream);
    } catch (const nc::Error&) {
      if (!point.recovers) throw;
      comm.set_timeout(patient().timeout);
      auto [rest, lost] = comm.reform();
      expect(lost == (point.fault == nc::HostFault::dies ? Ints{point.victim} : Ints{}),
             "wrong ranks lost");
      work(rest, stream, 0);
      ++finished;
    }
  };
  try {
    nc::run_ranks<nc::Host>(point.size, body, patient());
  } catch (const nc::Error& error) {
    expect(!point.recovers, error.what());
    const bool is_timeout = dynamic_cast<const nc::Timeout*>(&error) != nullptr;
    return expect(is_timeout == (point.fault == nc::HostFault::stalls), error.what());
  }
  expect(point.recovers && finished == point.size - int{point.fault == nc::HostFault::dies},
         "a fault went unnoticed");
}

}  // namespace

TEST_CASE("an injected fault strikes the nth call, and says what it is") {
  nc::run_ranks<nc::Host>(
      3,
      [](HostComm& comm) {
        const nc::Stream stream(comm);
        expect_refusal({"count from 1"}, [&] { nc::inject_fault(comm, nc::HostFault::fails, 0); });
        const HostComm other = comm.split(0);
        if (comm.rank() == 1) nc::inject_fault(comm, nc::HostFault::fails, 2);
        if (comm.rank() == 2) nc::inject_fault(other, nc::HostFault::dies, 2);
        nc::barrier(comm, stream);
        nc::barrier(other, stream);
        std::this_thread::sleep_for(milliseconds(200));
        expect_throws<nc::Error>({"an injected fault"}, [&] { nc::barrier(comm, stream); });
        const auto call = [&] { nc::barrier(other, stream); };
        if (comm.rank() != 2) return expect_throws<nc::Error>({"rank 2 failed: it died"}, call);
        expect_throws<nc::RankDied>({"it died"}, call);
        expect_throws<nc::RankDied>({"it died"}, [&] { static_cast<void>(other.reform()); });
      },
      patient());
  SUCCEED();
}

TEST_CASE("a seeded sweep of 1,000 fault points ends with no hang, wrong result or leak",
          "[.sweep]") {
  const Usage before = Usage::settled();
  const auto sweep = [](unsigned seed) {
    std::mt19937 random(seed);
    const auto below = [&](int n) { return static_cast<int>(random() % static_cast<unsigned>(n)); };
    for (int i = 0; i < 250; ++i) {
      FaultPoint point{2 + below(4), 0, static_cast<nc::HostFault>(below(3)), 1 + below(steps + 1),
                       below(2) == 0};
      point.victim = below(point.size);
      try {
        run_through(point);
      } catch (const std::exception& error) {
        expect(false, nc::detail::concat("seed ", seed, ", point ", i, ": ", error.what()));
      }
    }
  };
  std::vector<std::future<void>> sweeps;
  for (const unsigned seed : {1U, 2U, 3U, 4U})
    sweeps.push_back(std::async(std::launch::async, sweep, seed));
  for (auto& each : sweeps) CHECK_NOTHROW(each.get());
  CHECK(Usage::settled().threads <= before.threads + 1);  // A sanitizer starts one of its own.
  const nc::detail::Registry& registry = nc::detail::process::registry();
  const std::lock_guard<std::mutex> lock(nc::detail::process::registry().mutex);
  CHECK(registry.ranks.empty());
  CHECK(registry.retired.empty());
}
