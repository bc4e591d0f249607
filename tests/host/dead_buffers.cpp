// How much memory dead buffers hold, on a backend whose frees wait for every device.

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <nccl_cpp/detail/backend/device_selection.hpp>
#include <nccl_cpp/detail/host/host_backend.hpp>
#include <nccl_cpp/host.hpp>
#include <thread>

#include "support/harness.hpp"

namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

/// Only pretends that a block is large. The tests use its first bytes.
struct PeerDevices final : nc::detail::host::HostBackend {
  static constexpr int devices = 8;

  void* allocate(std::size_t bytes) override {
    const std::lock_guard<std::mutex> lock(mutex);
    if (held + bytes > limit)
      throw nc::detail::Fault{{}, "full", ncclSuccess, cudaErrorMemoryAllocation};
    void* memory = HostBackend::allocate(std::min(bytes, std::size_t{256}));
    most = std::max(most, held += sizes[memory] = bytes);
    return memory;
  }

  void deallocate(void* memory) override {
    for (int device = 0; device < devices; ++device) {
      const nc::detail::DeviceGuard guard(*this, device);
      await_device();
    }
    const std::lock_guard<std::mutex> lock(mutex);
    held -= sizes.extract(memory).mapped();
    HostBackend::deallocate(memory);
  }

  std::mutex mutex;
  std::map<void*, std::size_t> sizes;
  std::size_t held = 0;
  std::size_t most = 0;
  std::size_t limit = SIZE_MAX;
};

PeerDevices& peers() {
  static auto* const instance = new PeerDevices();
  return *instance;
}

}  // namespace

template <>
struct nc::detail::BackendOf<PeerDevices> {
  static Backend& get() { return peers(); }
};

namespace {

using PeerComm = nc::Communicator<PeerDevices>;
using PeerStream = nc::Stream<PeerDevices>;
using PeerBuffer = nc::Buffer<int, PeerDevices>;

constexpr std::size_t large_count = 100 * mebibyte / sizeof(int);

/// Each step makes a buffer, sums in it, and waits for the step before.
template <class Count>
void run_steps(PeerComm& comm, const Count& count_at) {
  const PeerStream stream(comm);
  std::array<nc::Event<PeerDevices>, 2> done{nc::Event(comm), nc::Event(comm)};
  std::atomic<int> right{0};
  constexpr std::size_t rounds = 40;
  for (std::size_t step = 0; step < rounds; ++step) {
    PeerBuffer data(count_at(step), comm);
    int* first = data.data();
    // A block that is reused too early is overwritten here, before its sum is read.
    *first = static_cast<int>(step);
    nc::all_reduce(comm, data.subspan(0, 1), nc::sum, stream);
    peers().enqueue(stream.native_handle(), [&, first, step] {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      right += static_cast<int>(*first == static_cast<int>(step) * comm.size());
    });
    done.at(step % 2).record(stream);
    done.at((step + 1) % 2).synchronize();
  }
  comm.wait(stream);
  expect(right == rounds, "a sum was lost");
}

/// Rank 0 of two on other devices has work that waits for rank 1.
struct BusyPeer {
  BusyPeer() {
    std::thread([&] { nc::all_reduce(comms[0], data[0], nc::sum, streams[0]); }).join();
  }
  BusyPeer(const BusyPeer&) = delete;
  BusyPeer& operator=(const BusyPeer&) = delete;
  ~BusyPeer() { comms[0].abort(); }

  std::vector<PeerComm> comms = PeerComm::for_devices({0, 1}, patient());
  std::array<PeerStream, 2> streams{PeerStream(0), PeerStream(1)};
  std::array<PeerBuffer, 2> data{PeerBuffer(1, 0), PeerBuffer(1, 1)};
};

}  // namespace

TEST_CASE("a buffer for each step neither deadlocks eight devices nor piles up") {
  const auto most_per_device = [](const auto& count_at) {
    peers().most = 0;
    nc::run_ranks<PeerDevices>(
        Ints{0, 1, 2, 3, 4, 5, 6, 7}, [&](PeerComm& comm) { run_steps(comm, count_at); },
        patient());
    CHECK(peers().held == 0);
    return peers().most / PeerDevices::devices / mebibyte;
  };
  CHECK(most_per_device([](std::size_t /*step*/) { return large_count; }) <= 500);
  // Without reuse, these buffers of up to 200 MiB would hold 6,000.
  CHECK(most_per_device([](std::size_t step) { return large_count / 40 * (41 + step); }) <= 2200);
}

TEST_CASE("a free on an idle device does not wait for the kernel of a peer device") {
  if (all_is_checked()) SKIP("a checked collective that a rank stays away from is never queued");
  BusyPeer busy;
  const std::size_t before = peers().held;
  { const PeerBuffer dead(1, 1); }
  CHECK(peers().held == before + sizeof(int));
  nc::all_reduce(busy.comms[1], busy.data[1], nc::sum, busy.streams[1]);
  nc::wait(busy.comms, busy.streams);
  CHECK(peers().held == before);
}

TEST_CASE("a block is not reused under a kernel on a stream that no rank knows") {
  if (all_is_checked()) SKIP("a checked collective that a rank stays away from is never queued");
  BusyPeer busy;
  busy.comms[1].set_timeout(std::chrono::milliseconds(200));
  const PeerStream own(1);
  std::promise<void> go;
  peers().enqueue(own.native_handle(), [started = go.get_future()] { started.wait(); });
  std::vector<const int*> addresses;
  const auto is_reused = [&] {
    const PeerBuffer data(large_count, 1);
    addresses.push_back(data.data());
    return std::count(addresses.begin(), addresses.end(), data.data()) > 1;
  };
  for (int i = 0; i < 6; ++i) CHECK_FALSE(is_reused());
  go.set_value();
  own.synchronize();
  CHECK(nc::detail::Deadline(std::chrono::seconds(10)).poll(is_reused));
}

TEST_CASE("an allocation that fails reuses what a busy peer keeps from being freed") {
  if (all_is_checked()) SKIP("a checked collective that a rank stays away from is never queued");
  const BusyPeer busy;
  const int* dead = PeerBuffer(1000, 1).data();
  peers().limit = peers().held;
  const int* next = nullptr;
  CHECK_NOTHROW(next = PeerBuffer(1000, 1).data());
  peers().limit = SIZE_MAX;
  CHECK(next == dead);
}

TEST_CASE("buffers that are made inside groups do not pile up either") {
  if (all_is_checked()) SKIP("a checked collective that a rank stays away from is never queued");
  const BusyPeer busy;
  const auto alone = PeerComm::for_devices({2}, patient());
  const PeerStream stream(2);
  peers().most = 0;
  for (int step = 0; step < 40; ++step) {
    {
      const nc::Group<PeerDevices> group;
      nc::barrier(alone[0], stream);
      nc::all_reduce(alone[0], PeerBuffer(large_count, 2).subspan(0, 1), nc::sum, stream);
    }
    alone[0].wait(stream);
  }
  CHECK(peers().most < 2000 * mebibyte);
}

TEST_CASE("a free behind work that no rank knows fails a communicator only if a rank may be lost") {
  const auto free_behind_long_work = [](PeerComm& comm) {
    const PeerStream stream(0);
    comm.set_timeout(std::chrono::milliseconds(50));
    peers().enqueue(stream.native_handle(),
                    [] { std::this_thread::sleep_for(std::chrono::milliseconds(400)); });
    const PeerBuffer dead(1, 0);
  };
  auto together = PeerComm::for_devices({0, 1});
  free_behind_long_work(together[0]);
  CHECK(together[0]);
  together.clear();

  if (all_is_checked()) return;  // Checked ranks always know of each other.
  const nc::UniqueId id = nc::UniqueId::create<PeerDevices>();
  auto other = std::async(std::launch::async, [&] { return PeerComm(id, 1, 2, 1); });
  PeerComm bare(id, 0, 2, 0);
  other.wait();
  free_behind_long_work(bare);
  CHECK_FALSE(bare);
  other.get().abort();
}

TEST_CASE("an allocation that fails learns that work on the user's own streams is over") {
  const auto comms = PeerComm::for_devices({0, 1}, patient());
  const std::array streams{PeerStream(0), PeerStream(1)};
  std::array data{PeerBuffer(large_count, 0), PeerBuffer(1, 1)};
  {
    const nc::Group<PeerDevices> group;
    for (std::size_t i = 0; i < 2; ++i)
      nc::all_reduce(comms[i], data.at(i).subspan(0, 1), nc::sum, streams.at(i).native_handle());
  }
  data[0] = {};
  peers().limit = 250 * mebibyte;
  CHECK_NOTHROW(PeerBuffer(2 * large_count, 0));
  peers().limit = SIZE_MAX;
}

TEST_CASE("a free behind a long kernel times out no wait on another device") {
  auto other = PeerComm::for_devices({1}, {std::chrono::milliseconds(100)});
  const std::array streams{PeerStream(0), PeerStream(1)};
  std::promise<void> go;
  peers().enqueue(streams[0].native_handle(), [started = go.get_future()] { started.wait(); });
  auto freeing = std::async(std::launch::async, [] { const PeerBuffer dead(1, 0); });
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  CHECK_NOTHROW(other[0].wait(streams[1]));
  go.set_value();
  freeing.get();
  other[0].set_timeout(patient().timeout);
}
