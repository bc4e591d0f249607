#pragma once

#include <thread>

#include "support/harness.hpp"

/// Allocates in each way that would call `cudaMalloc`, while the ranks before this one are
/// already in their next operation.
inline void allocate_between_operations(const Comm& comm, const Stream& stream) {
  const auto lag = [&] { std::this_thread::sleep_for(std::chrono::milliseconds(3 * comm.rank())); };
  const int size = comm.size();
  lag();
  nc::warm_up(comm, stream);
  for (int step = 0; step < 3; ++step) {
    lag();
    expect_usable(comm, stream);
  }
  lag();
  expect(nc::all_reduce_value(comm, 1, nc::sum, stream) == size);

  // Each of these needs more scratch memory than the one before.
  auto data = buffer_of(Ints(10000, 1), comm, stream);
  expect(tested_backend()->locate(data.data()).end == 0, "the buffer is from cudaMalloc");
  lag();
  nc::inclusive_scan(comm, data.subspan(0, 1000), nc::sum, stream);
#if NCCL_CPP_HAS_GRAPHS
  lag();
  nc::Graph<Tested>(comm, stream, [&] {
    nc::inclusive_scan(comm, data.subspan(1000, 9000), nc::sum, stream);
  }).launch(stream);
#else
  nc::inclusive_scan(comm, data.subspan(1000, 9000), nc::sum, stream);
#endif
  expect(data.to_vector(stream) == Ints(10000, comm.rank() + 1));

#if NCCL_CPP_HAS_REGISTRATION
  const nc::Registration registration(comm, data);
  nc::all_reduce(comm, data, nc::max, stream);
  expect(data.to_vector(stream) == Ints(10000, size));
#endif
}
