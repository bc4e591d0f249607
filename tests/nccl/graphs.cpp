// Deadlines and teardown beside CUDA graphs, and beside a non-blocking handle made by raw calls.

#include <chrono>
#include <thread>

#include "support/harness.hpp"
#include "support/warnings.hpp"

namespace {

using std::chrono::milliseconds;

void check(cudaError_t result) { expect(result == cudaSuccess, cudaGetErrorName(result)); }

template <class Body>
cudaGraph_t capture(const Stream& stream, const Body& body) {
  check(cudaStreamBeginCapture(stream.native_handle(), cudaStreamCaptureModeGlobal));
  body();
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(stream.native_handle(), &graph));
  return graph;
}

}  // namespace

TEST_CASE("a graph that outlives its communicator makes it leak, not hang") {
  if (nc::library_version() < nc::Version{2, 13}) SKIP("this library does not wait for graphs");
  if (ranks_are_threads()) SKIP("a global capture needs a process for each rank");
  on_bare_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of({1}, comm, stream);
    expect_usable(comm, stream);
    cudaGraph_t graph = capture(stream, [&] { nc::all_reduce(comm, data, nc::sum, stream); });
    comm.set_timeout(milliseconds(500));
    if (all_is_checked()) {
      expect_throws<nc::Timeout>({"CUDA graph", "leaked"}, [&] { comm.close(); });
    } else {
      // Ranks from a bare id cannot tell the graph from a peer that is late to close.
      const Warnings warnings;
      comm.close();
      expect(warnings.text().find("CUDA graph") != std::string::npos, "there was no warning");
    }
    check(cudaGraphDestroy(graph));
    std::this_thread::sleep_for(milliseconds(1000));
  });
  on_ranks([](Comm& comm, Stream& stream) { expect_usable(comm, stream); });
}

TEST_CASE("the watchdog times out and stops an operation without disturbing a capture") {
  std::atomic<int> alarms{0};
  nc::Options options = patient();
  options.watchdog = true;
  options.watchdog_handler = [&](const nc::Error& /*error*/) { ++alarms; };
  Stuck stuck(options);
  Buffer<int> other(1, stuck.comms[0]);
  const Stream stream(stuck.comms[0]);
  cudaGraph_t graph = nullptr;
  CHECK_NOTHROW(graph = capture(stream, [&] {
                  check(cudaMemsetAsync(other.data(), 0, sizeof(int), stream.native_handle()));
                  expect(becomes_idle(stuck.streams[0]));
                }));
  CHECK(alarms == 1);
  stuck.comms[0].abort();
  check(cudaGraphDestroy(graph));
}

#if NCCL_CPP_HAS_NON_BLOCKING
TEST_CASE("a non-blocking handle can be adopted while NCCL is still making it") {
  if (!nc::supports(nc::Feature::non_blocking)) SKIP("this library has none");
  on_bare_ranks([](Comm& comm, Stream& stream) {
    auto id = buffer_of<nc::UniqueId>({comm.rank() == 0 ? nc::UniqueId::create() : nc::UniqueId()},
                                      comm, stream);
    Buffer<int> data(2, comm);
    nc::broadcast(comm, id, 0, stream);
    const nc::UniqueId shared = id.to_vector(stream)[0];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t handle = nullptr;
    nc::detail::linked_api().ncclCommInitRankConfig(&handle, comm.size(), shared.native_handle(),
                                                    comm.rank(), &config);
    const Comm adopted = Comm::adopt(handle, patient());
    expect(adopted.rank() == comm.rank());
    expect_usable(adopted, stream);
#if NCCL_CPP_HAS_SPLIT
    if (nc::supports(nc::Feature::split)) expect_usable(adopted.split(0), stream);
#endif
    meet_threads();
    // A peer's abort for the same reason may come first.
    expect_throws<nc::Error>({}, [&] {
      // The first call of its kind connects, which every release does in the background.
      nc::send_recv(adopted, data.subspan(0, 1), (comm.rank() + 1) % comm.size(),
                    data.subspan(1, 1), (comm.rank() + comm.size() - 1) % comm.size(),
                    cudaStreamPerThread);
    });
  });
}
#endif
