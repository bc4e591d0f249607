// What only the emulator can show: hardware that misbehaves, the number of launches, residency, and
// the moment at which a failed kernel ends.

#include <nccl_cpp/host.hpp>

#include "double/cuda.hpp"
#include "low_latency/support.hpp"
#include "support/warnings.hpp"

#if NCCL_CPP_HAS_ONE_SIDED
namespace low_latency {

/// Changes a setting of the emulator while it lives.
template <class T>
class Changed {
 public:
  Changed(std::atomic<T>& setting, T value) : setting_(setting), old_(setting.exchange(value)) {}
  Changed(const Changed&) = delete;
  Changed& operator=(const Changed&) = delete;
  ~Changed() { setting_ = old_; }

 private:
  std::atomic<T>& setting_;
  T old_;
};

TEST_CASE("a failed self-test turns all ranks off, and leaves the communicator healthy",
          "[.low_latency]") {
  for (std::atomic<int>* defect :
       {&Emulator::muted_device, &Emulator::bad_packets_device, &Emulator::bad_vectors_device}) {
    const Changed broken(*defect, 1);
    const Changed hurried(Emulator::clock_speed, defect == &Emulator::muted_device ? 100U : 1U);
    AllFast all;
    for (const Fast& fast : all.fast) CHECK((fast && !fast.is_active()));
    const unsigned before = Emulator::launches;
    all.expect_sums(sizes[0] / 4);
    CHECK(Emulator::launches == before);
  }
}

TEST_CASE("without code for the GPU, all goes to NCCL", "[.low_latency]") {
  const Changed missing(Emulator::has_code, false);
  AllFast all;
  CHECK(!all.fast[0].is_active());
  all.expect_sums(1);
}

TEST_CASE("if one rank cannot reach the windows, all go to NCCL", "[.low_latency]") {
  const unsigned before = Emulator::launches;
  test_double::hide_windows_from(1);
  AllFast all;
  test_double::hide_windows_from(-1);
  for (const Fast& fast : all.fast) CHECK(!fast.is_active());
  all.expect_sums(1);
  CHECK(Emulator::launches == before);
}

TEST_CASE("a LowLatency that gets no window says so", "[.low_latency]") {
  AllRanks ranks;
  auto earlier = nc::SymmetricBuffer<int, Tested>::for_ranks(1, ranks.comms);
  earlier.pop_back();
  const Warnings warnings;
  CHECK(!Fast::for_ranks(ranks.comms)[0].is_active());
  CHECK(warnings.text().find("granted no window") != std::string::npos);
}

TEST_CASE("the self-test has one kernel at a time on each rank", "[.low_latency]") {
  Emulator::most_queued = 0;
  const AllFast all;
  CHECK((all.fast[0].is_active() && Emulator::most_queued == 1));
}

/// Each `Number` has kernels that no other test has loaded.
template <int Number>
struct Unchanged {
  static float prepare(std::size_t, std::size_t, float&) { return 0; }
  static float finish(std::size_t, std::size_t, float value, float) { return value; }
};

TEST_CASE("a kernel's first load does not wait for its own Group", "[.low_latency]") {
  AllFast all;
  // The first size has the epilogue in its kernel, and the other in a second one.
  for (const std::size_t bytes : {sizes[0], sizes[2]}) {
    all.fill(bytes / 4);
    Group group;
    for (std::size_t rank = 0; rank < all.comms.size(); ++rank) {
      Buffer<float>& data = all.floats[rank];
      const auto rest = data.subspan(1, data.size() - 1);
      nc::all_reduce(all.fast[rank], data.subspan(0, 1), nc::sum, all.streams[rank]);
      nc::all_reduce_rows(all.fast[rank], rest, rest, rest.size(), Unchanged<0>(),
                          all.streams[rank]);
    }
    group.end();
    all.expect_floats(triangle(rank_count()));
  }
}

TEST_CASE("a kernel's first load obeys the deadline", "[.low_latency]") {
  AllFast all;
  all.fill(1);
  nc::all_reduce(all.comms[0], all.data[0], nc::sum, all.streams[0]);  // No other rank joins.
  all.comms[0].set_timeout(std::chrono::milliseconds(50));
  expect_throws<nc::Timeout>({}, [&] {
    Group group;
    nc::all_reduce_rows(all.fast[0], all.floats[0], all.floats[0], 1, Unchanged<1>(),
                        all.streams[0]);
    group.end();
  });
}

TEST_CASE("a plan's first call does not wait for a kernel that is running", "[.low_latency]") {
  for (std::size_t method = 0; method < 3; ++method) {
    AllFast all;
    all.fill(sizes[method] / 4);
    std::vector<nc::Fused<Tested>> plans;
    plans.reserve(all.comms.size());
    for (std::size_t rank = 0; rank < all.comms.size(); ++rank)
      plans.push_back({all.comms[rank], {all.floats[rank]}});
    // One thread makes the calls rank by rank, so each kernel runs until the last rank has come.
    for (std::size_t rank = 0; rank < all.comms.size(); ++rank) {
      all.comms[rank].set_timeout(std::chrono::seconds(10));
      all.sum_on(rank);
      nc::all_reduce(all.fast[rank], plans[rank], nc::sum, all.streams[rank]);
    }
    all.expect_floats(rank_count() * triangle(rank_count()));
  }
}

TEST_CASE("each call is one launch", "[.low_latency]") {
  AllFast all;
  all.fill(2 * tile);
  std::vector<nc::Fused<Tested>> plans;
  for (std::size_t rank = 0; rank < all.comms.size(); ++rank) {
    Buffer<float>& data = all.floats[rank];
    plans.emplace_back(all.comms[rank],
                       std::vector{data.subspan(0, 3), data.subspan(3, 2 * tile - 3)});
  }
  const unsigned before = Emulator::launches;
  for (std::size_t rank = 0; rank < all.comms.size(); ++rank)
    nc::all_reduce(all.fast[rank], plans[rank], nc::sum, all.streams[rank]);
  all.expect_floats(triangle(rank_count()));
  for (std::size_t rank = 0; rank < all.comms.size(); ++rank) {
    const auto part = [&](std::size_t at) { return all.floats[rank].subspan(at, 8); };
    nc::all_reduce_rms_norm(all.fast[rank], part(0), part(8), part(16), part(24), 0,
                            all.streams[rank]);
  }
  nc::wait(all.comms, all.streams);
  CHECK(Emulator::launches - before == 2 * all.comms.size());
}

TEST_CASE("ranks that share a GPU share its multiprocessors", "[.low_latency]") {
  const Setting allowed("NCCL_MULTI_RANK_GPU_ENABLE", "1");
  const auto comms = Comm::for_devices({0, 0, 0, 1}, patient());
  for (const int multiprocessors : {7, 2}) {
    const Changed few(Emulator::multiprocessors, multiprocessors);
    for (const Fast& fast : Fast::for_ranks(comms, small_limits()))
      CHECK(nc::detail::Access::state(fast)->limits.blocks ==
            static_cast<unsigned>(multiprocessors / 3));
  }
}

TEST_CASE("a kernel that has timed out holds its stream until all ranks know", "[.low_latency]") {
  AllFast all;
  all.fill(1);
  all.sum_on(0);
  std::atomic<bool> was_known{false};
  enqueue_kernel(all.streams[0].native_handle(), [&] { was_known = !all.comms[1]; });
  all.comms[0].set_timeout(std::chrono::milliseconds(50));
  REQUIRE(becomes_idle(all.streams[0]));
  CHECK(was_known);
  CHECK_THROWS_AS(all.comms[0].wait(all.streams[0]), nc::Timeout);
}

TEST_CASE("an abort leaves the windows mapped for a kernel that has yet to start",
          "[.low_latency]") {
  AllFast all;
  all.fill(1);
  const void* window = nc::detail::Access::state(all.fast[0])->window.native_handle();
  std::atomic<bool> is_last_abort{false};
  std::atomic<bool> was_unmapped{false};
  enqueue_kernel(all.streams[0].native_handle(), [&] {
    nc::detail::Deadline(patient().timeout).poll([&] { return is_last_abort.load(); });
    // A slow machine can only make this miss a fault.
    was_unmapped = nc::detail::Deadline(std::chrono::milliseconds(200)).poll([&] {
      return !test_double::find_allocation(window);
    });
  });
  all.sum_on(0);
  for (std::size_t rank = 1; rank < all.comms.size(); ++rank) all.comms[rank].abort();
  is_last_abort = true;
  all.comms[0].abort();
  REQUIRE(becomes_idle(all.streams[0]));
  CHECK(!was_unmapped);
}

TEST_CASE("one thread that makes a LowLatency for each rank is told of for_ranks",
          "[.low_latency]") {
  AllRanks all;
  all.comms[0].set_timeout(std::chrono::milliseconds(50));
  expect_throws<nc::Timeout>({"LowLatency::for_ranks"}, [&] { const Fast fast(all.comms[0]); });
}

TEST_CASE("one rank has no use for the kernels", "[.low_latency]") {
  const auto comms = Comm::for_devices({0}, patient());
  CHECK(!Fast(comms[0]).is_active());
}

TEST_CASE("on Host, an epilogue runs on the CPU", "[.low_latency]") {
  REQUIRE_NOTHROW(nc::run_ranks<nc::Host>(2, [](nc::Communicator<nc::Host>& comm) {
    const nc::Stream stream(comm);
    const nc::LowLatency fast(comm);
    nc::Buffer<float, nc::Host> memory(10, comm);
    memory.copy_from({1, 3, 0, -1, 1, 1, 2, -4, 5, 10}, stream);
    const auto in = memory.subspan(0, 4);
    nc::all_reduce_rms_norm(fast, in, memory.subspan(4, 4), memory.subspan(8, 2), in, 0, stream);
    const Floats got = memory.to_vector(stream);
    const Floats wanted{15 / std::sqrt(29.F),
                        70 / std::sqrt(29.F),
                        10 / std::sqrt(20.F),
                        -60 / std::sqrt(20.F),
                        3,
                        7,
                        2,
                        -6,
                        5,
                        10};
    for (std::size_t i = 0; i < got.size(); ++i) expect(std::abs(got[i] - wanted[i]) < 1e-5F);
    expect(!fast.is_active());
  }));
}

}  // namespace low_latency
#endif
