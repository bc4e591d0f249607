// Stream-ordered and pinned buffers.

#include "support/harness.hpp"

TEST_CASE("stream-ordered buffers come and go under their operations", "[buffers][both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    auto total = buffer_of({0}, comm, stream);
    // A pool that grows may wait for the GPU, which threads share.
    Buffer<int>(1024, stream).clear(stream);
    comm.wait(stream);
    meet_threads();
    for (int step = 1; step <= 10; ++step) {
      Buffer<int> data =
          step % 2 == 0 ? Buffer<int>(1, stream) : Buffer<int>(1, stream.native_handle());
      expect(data.device() == comm.device() && data.kind() == nc::BufferKind::cuda);
      data.copy_from({step}, stream);
      together([&] { nc::all_reduce(comm, data, total, nc::sum, stream); });
      data = {};
      expect(total.to_vector(stream) == Ints{step * comm.size()});
    }
  });
}

TEST_CASE("a stream-ordered buffer outlasts the group that holds its calls", "[buffers]") {
  AllRanks ranks;
  std::vector<Buffer<int>> inputs;
  ranks.each([&](Comm& comm, Stream& stream, Buffer<int>& /*data*/) {
    inputs.emplace_back(1, stream).copy_from({comm.rank() + 1}, stream);
  });
  {
    const Group group;
    ranks.each([&](Comm& comm, Stream& stream, Buffer<int>& data) {
      nc::all_reduce(comm, inputs.at(static_cast<std::size_t>(comm.rank())), data, nc::sum, stream);
    });
    inputs.clear();
    // These would get the memory of the inputs if that had been freed.
    for (const Stream& stream : ranks.streams) Buffer<int>(1, stream).clear(stream);
  }
  CHECK(ranks.values() == ranks.summed());
}

TEST_CASE("a stream-ordered buffer keeps its stream, and 0 is still a device", "[buffers]") {
  Stream stream(0);
  Buffer<int> data(2, stream);
  cudaStream_t handle = stream.native_handle();
  stream = {};
  data.copy_from({1, 2}, handle);
  CHECK(data.to_vector(handle) == Ints{1, 2});
  CHECK(Buffer<int>(1, 0).device() == 0);
  CHECK(Buffer<int>(0, nc::StreamRef(handle)).data() == nullptr);
  expect_refusal({"empty"}, [&] { Buffer<int>(1, stream); });
  expect_refusal({"overflows"}, [&] { Buffer<int>(SIZE_MAX / 2, handle); });
}

#if NCCL_CPP_HAS_GRAPHS
TEST_CASE("a graph keeps a stream-ordered buffer that dies in it, and makes none", "[buffers]") {
  need(nc::Feature::graphs);
  local_devices();
  const auto comms = Comm::for_devices({0}, patient());
  const Stream stream(0);
  Buffer<int> input(1, stream);
  Buffer<int> output(1, 0);
  input.copy_from({7}, stream);
  const nc::Graph graph(comms[0], stream, [&] {
    expect_refusal({"during the capture"}, [&] { Buffer<int>(1, stream); });
    nc::all_reduce(comms[0], input, output, nc::sum, stream);
    input = {};
  });
  Buffer<int>(1, stream).clear(stream);
  graph.launch(stream);
  CHECK(output.to_vector(stream) == Ints{7});
}
#endif

TEST_CASE("the host reads and writes a pinned buffer that operations use", "[buffers][both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    Buffer<int> data(1, comm, nc::BufferKind::pinned);
    meet_threads();
    expect(data.kind() == nc::BufferKind::pinned && data.device() == comm.device());
    *data.data() = comm.rank() + 1;
    together([&] { nc::all_reduce(comm, data, nc::sum, stream); });
    comm.wait(stream);
    expect(*data.data() == triangle(comm.size()));
  });
}

#if NCCL_CPP_HAS_REGISTRATION
TEST_CASE("a stream-ordered buffer is not registered, nor freed under a view that is",
          "[buffers]") {
  need(nc::Feature::registration);
  local_devices();
  const auto comms = Comm::for_devices({0}, patient());
  const Stream stream(0);
  Buffer<int> data(1, stream);
  data.copy_from({7}, stream);
  expect_refusal({"cannot register"}, [&] { nc::Registration<Tested>(comms[0], data); });
  if (on_gpu()) return;  // NCCL 2.32 fails on a view of such memory too.
  const nc::Span<int> memory(data);
  const nc::Registration<Tested> registration(comms[0], memory);
  data = {};
  Buffer<int>(1, stream).clear(stream);
  Buffer<int> copy(1, 0);
  nc::all_reduce(comms[0], memory, copy, nc::sum, stream);
  CHECK(copy.to_vector(stream) == Ints{7});
}
#endif
