// The library above the backend interface allocates nothing per call, wait or warmed-up group,
// and a failed allocation leaves it usable.

#include <cstdlib>
#include <nccl_cpp/detail/compose/queue.hpp>
#include <nccl_cpp/detail/host/host_backend.hpp>
#include <nccl_cpp/host.hpp>
#include <nccl_cpp/kernels.cuh>
#include <new>
#include <thread>
#include <utility>

#include "support/harness.hpp"

namespace {

thread_local std::size_t allocations = 0;
/// How many more allocations of this thread succeed before one fails. None does if this is
/// negative.
thread_local int allocations_left = -1;

/// Runs `action`, lets `allowed` allocations succeed and fails the next. Returns whether one
/// failed.
template <class Action>
bool runs_out_of_memory(int allowed, const Action& action) {
  allocations_left = allowed;
  try {
    action();
  } catch (const std::bad_alloc&) {
    return true;
  }
  return std::exchange(allocations_left, -1) < 0;
}

/// Launches nothing, since Host's own work does allocate.
struct Idle final : nc::detail::host::HostBackend {
  [[nodiscard]] bool is_strict() const noexcept override { return false; }
  nc::detail::Progress poll(ncclComm_t /*comm*/) override { return nc::detail::Progress::done; }
  void group_start() override {}
  nc::detail::Progress group_end() override { return nc::detail::Progress::done; }
  nc::detail::Progress launch(const nc::detail::Call& /*call*/) override {
    ++launches;
    return nc::detail::Progress::done;
  }
  void launch_graph(void* /*graph*/, cudaStream_t /*stream*/) override { ++launches; }
  void copy_rows_async(void* /*to*/, std::size_t /*to_pitch*/, const void* /*from*/,
                       std::size_t /*from_pitch*/, std::size_t /*width*/, std::size_t /*rows*/,
                       cudaStream_t /*stream*/) override {
    ++launches;
  }
  template <class Function>
  void enqueue(cudaStream_t /*stream*/, const Function& /*kernel*/) {
    ++launches;
  }
  int launches = 0;
};

Idle& idle() {
  static auto* const instance = new Idle();
  return *instance;
}

}  // namespace

template <>
struct nc::detail::BackendOf<Idle> {
  static Backend& get() { return idle(); }
};
template <>
struct nc::detail::HostOf<Idle> {
  using Type = Idle;
};

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (allocations_left >= 0 && allocations_left-- == 0) throw std::bad_alloc();
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

TEST_CASE("calls, groups, plans and waits allocate nothing once warm") {
  const auto comms = nc::Communicator<Idle>::for_devices({0, 0});
  const std::array streams{nc::Stream<Idle>(0), nc::Stream<Idle>(0)};
  nc::Buffer<float, Idle> data(8, 0);
  nc::Fused plan(comms[0], {data.subspan(0, 3), data.subspan(4, 4)});
#if NCCL_CPP_HAS_GRAPHS
  const nc::Graph graph(comms[0], streams[0],
                        [&] { nc::all_reduce(comms[0], data, nc::sum, streams[0]); });
#endif
  idle().launches = 0;
  const auto step = [&] {
#if NCCL_CPP_HAS_GRAPHS
    graph.launch(streams[0]);
#endif
    nc::all_reduce(comms[0], plan, nc::sum, streams[0]);
    for (const auto& stream : streams) nc::all_reduce(comms[0], data, nc::sum, stream);
    nc::send_recv(comms[0], data.subspan(0, 4), 1, data.subspan(4, 4), 1, streams[0]);
    nc::barrier(comms[0], streams[0]);
    nc::all_gather_v(comms[0], data, {3, 5}, streams[0]);
    {
      const nc::Group<Idle> outer;
      const nc::Group<Idle> inner;
      for (int i = 0; i < 100; ++i) nc::all_gather(comms[1], data, streams[1]);
    }
    nc::Group<Idle> ended;
    ended.end();
    nc::Group<Idle>().end();
    nc::wait(comms, streams);
  };
  const std::size_t cold = allocations;
  step();
  const std::size_t warm = allocations;
  for (int i = 0; i < 9; ++i) step();
  const std::size_t later = allocations;
  CHECK(warm > cold);
  CHECK(later == warm);
  CHECK(idle().launches == 10 * (109 + NCCL_CPP_HAS_GRAPHS));
}

TEST_CASE("a strided call makes only the copies that it needs, and allocates nothing once warm") {
  const auto comms = nc::Communicator<Idle>::for_devices({0, 0});
  const nc::Stream<Idle> stream(0);
  nc::Buffer<float, Idle> data(8, 0);
  const nc::Strided grid(data.data(), 4, 2, 2);
  const auto step = [&] {
    nc::send_recv(comms[0], grid.column(0), 1, grid.column(1), 1, stream);  // Two copies.
    nc::broadcast(comms[0], grid.column(0), 0, stream);                     // The root only reads.
    nc::all_reduce(comms[0], grid, nc::sum, stream);                        // It has no gaps.
  };
  step();
  idle().launches = 0;
  const std::size_t warm = allocations;
  step();
  const std::size_t later = allocations;
  CHECK(later == warm);
  CHECK(idle().launches == 3 + 2 + 1);
}

TEST_CASE("an abort that runs out of host memory can be made again") {
  for (int allowed = 0;; ++allowed) {
    CAPTURE(allowed);
    Stuck stuck;
    const bool has_failed = runs_out_of_memory(allowed, [&] { stuck.comms[0].abort(); });
    stuck.comms[0].abort();
    REQUIRE(becomes_idle(stuck.streams[0]));
    if (!has_failed) break;
  }
}

TEST_CASE("a call for which a group's queue cannot grow leaves nothing in it") {
  const auto comms = nc::Communicator<Idle>::for_devices({0});
  const nc::Stream<Idle> stream(0);
  nc::Buffer<int, Idle> data(1, 0);
  const auto call = [&] { nc::all_reduce(comms[0], data, nc::sum, stream); };
  const nc::Group<Idle> group;
  call();
  const nc::detail::Queue& queue = *nc::detail::process::open_queue;
  while (!queue.calls.is_full()) call();
  const std::size_t held = queue.calls.size();
  REQUIRE(runs_out_of_memory(0, call));
  CHECK(queue.calls.size() == held);
  CHECK(queue.streams.back().last == held - 1);
}

TEST_CASE("a group's first call leaves no rank in its queue if any allocation fails") {
  const auto comms = nc::Communicator<Idle>::for_devices({0});
  const nc::Stream<Idle> stream(0);
  nc::Buffer<int, Idle> data(1, 0);
  bool has_failed = true;
  for (int allowed = 0; has_failed; ++allowed) {
    std::size_t ranks = 0;
    // A new thread has a new queue.
    std::thread([&] {
      const nc::Group<Idle> group;
      has_failed =
          runs_out_of_memory(allowed, [&] { nc::all_reduce(comms[0], data, nc::sum, stream); });
      ranks = nc::detail::process::open_queue->ranks.size();
    }).join();
    CHECK(ranks == (has_failed ? 0 : 1));
  }
}
