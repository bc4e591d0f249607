// Which blocks of a graph the GPU starts first.

#include "support/affine.hpp"

#if NCCL_CPP_HAS_GRAPHS
namespace priorities {

__global__ void busy(int* started) {
  if (threadIdx.x == 0) atomicAdd(started, 1);
  for (const long long start = clock64(); clock64() - start < 100000;) {
  }
}
__global__ void await_start(const volatile int* started) {
  for (const long long start = clock64(); *started == 0 && clock64() - start < 1000000000;) {
  }
}
__global__ void look(const int* started, int* seen) { *seen = *started; }

}  // namespace priorities

TEST_CASE("a graph's urgent stream overtakes the waiting blocks of another", "[graph]") {
  need(nc::Feature::graphs);
  constexpr int blocks = 100000;
  const auto comms = Comm::for_devices({0});
  const Stream stream(0);
  const Stream urgent(0, -100);
  auto counts = buffer_of({0, 0}, comms[0], stream);
  const nc::Graph graph(comms[0], {stream, urgent}, [&] {
    using nc::detail::launch_kernel;
    int* started = counts.data();
    launch_kernel(priorities::await_start, 1, 1, urgent.native_handle(), started);
    launch_kernel(priorities::look, 1, 1024, urgent.native_handle(), started, started + 1);
    launch_kernel(priorities::busy, blocks, 1024, stream.native_handle(), started);
  });
  graph.launch(stream);
  const Ints seen = counts.to_vector(stream);
  CHECK(seen[0] == blocks);
  CHECK((seen[1] > 0 && seen[1] < blocks / 2));
}
#endif
