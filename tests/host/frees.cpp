// A free waits for the functions of its device and of that device's peers, as on GPUs.

#include <atomic>
#include <future>
#include <nccl_cpp/host.hpp>
#include <thread>

#include "support/harness.hpp"
#include "support/warnings.hpp"

namespace frees {

/// Whether the death of `buffer` waits for a function on `device`. The function ends after that
/// death, or after `patience`, which is short where the free is expected to wait.
bool waits_for(int device, std::chrono::milliseconds patience, Buffer<int> buffer) {
  const nc::Stream<nc::Host> stream(device);
  const std::size_t blocked = nc::host_stats().blocked_frees;
  std::promise<void> has_died;
  std::atomic<bool> has_ended{false};
  stream.enqueue([&, until = has_died.get_future()] {
    until.wait_for(patience);
    has_ended = true;
  });
  buffer = {};
  const bool has_waited = has_ended || nc::host_stats().blocked_frees != blocked;
  has_died.set_value();
  stream.synchronize();
  return has_waited;
}
constexpr std::chrono::milliseconds brief{100};
constexpr std::chrono::milliseconds ample{20000};

TEST_CASE("a free waits for its device and that device's peers, and pinned memory for all") {
  CHECK(waits_for(1, brief, Buffer<int>(1, 1)));
  CHECK_FALSE(waits_for(2, ample, Buffer<int>(1, 1)));
  const auto peers = Comm::for_devices({1, 2});
  const auto others = Comm::for_devices({2, 3});
  CHECK(waits_for(2, brief, Buffer<int>(1, 1)));
  CHECK_FALSE(waits_for(3, ample, Buffer<int>(1, 1)));
  CHECK(waits_for(3, brief, Buffer<int>(1, 1, nc::BufferKind::pinned)));
  const Stream stream(1);
  CHECK_FALSE(waits_for(1, ample, Buffer<int>(1, stream)));
}

TEST_CASE("a free that would deadlock with a peer's kernel is reported once, and is still safe") {
  const auto comms = Comm::for_devices({1, 2});
  const nc::Stream<nc::Host> peer(2);
  const std::size_t blocked = nc::host_stats().blocked_frees;
  const Warnings warnings;
  std::promise<void> go;
  int seen = 0;
  {
    auto data = buffer_of({7}, comms[0], Stream(1));
    peer.enqueue([&seen, first = data.data(), started = go.get_future()] {
      started.wait();
      seen = *first;
    });
  }
  // Later frees find the same function, and are not reported again.
  for (int i = 0; i < 2; ++i) buffer_of({7}, comms[0], Stream(1));
  go.set_value();
  peer.synchronize();
  CHECK(seen == 7);
  CHECK(nc::host_stats().blocked_frees == blocked + 1);
  CHECK(warnings.text().find("stopped waiting for a function on device 2") != std::string::npos);
}

TEST_CASE("a free stops waiting before any rank would time out") {
  const auto body = [](Comm& comm, Stream& stream) {
    expect_usable(comm, stream);
    meet_threads();
    comm.set_timeout(std::chrono::milliseconds(800));
    const nc::Stream<nc::Host> side(comm.device());
    std::promise<void> go;
    side.enqueue([started = go.get_future()] { started.wait(); });
    static_cast<void>(Buffer<int>(1, comm));
    meet_threads();
    comm.set_timeout(patient().timeout);
    go.set_value();
    expect_usable(comm, stream);
  };
  const Warnings hidden;
  on_bare_ranks(body);
}

TEST_CASE("a free stops waiting if a rank is created meanwhile") {
  const nc::UniqueId id = nc::UniqueId::create<Tested>();
  const nc::Options brisk{std::chrono::milliseconds(800)};
  const nc::Stream<nc::Host> side(0);
  std::promise<void> go;
  side.enqueue([started = go.get_future()] { started.wait(); });
  auto peer = std::async(std::launch::async, [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    return Comm(id, 1, 2, 1, brisk);
  });
  const Warnings hidden;
  static_cast<void>(Buffer<int>(1, 0));
  go.set_value();
  const Comm own(id, 0, 2, 0, brisk);
  CHECK(peer.get().size() == 2);
}

TEST_CASE("a function that owns a buffer does not wait for itself") {
  const std::size_t blocked = nc::host_stats().blocked_frees;
  const nc::Stream<nc::Host> stream(1);
  stream.enqueue([data = Buffer<int>(1, 1)] {});
  stream.synchronize();
  CHECK(nc::host_stats().blocked_frees == blocked);
}

}  // namespace frees
