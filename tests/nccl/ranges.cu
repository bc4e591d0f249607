// Other libraries' buffers and streams. Compiled by nvcc as C++20, with per-thread default streams.

#include <thrust/device_vector.h>

#include <cuda/std/span>
#include <cuda/stream_ref>
#include <span>

#include "support/harness.hpp"

TEST_CASE("Thrust vectors, spans and stream_ref are accepted") {
  // One thread drives all ranks, because Thrust waits for the whole GPU, which they may share.
  AllRanks ranks;
  std::vector<thrust::device_vector<int>> in;
  std::vector<thrust::device_vector<int>> out;
  in.reserve(ranks.comms.size());
  out.reserve(ranks.comms.size());
  for (const Comm& comm : ranks.comms) {
    cudaSetDevice(comm.device());
    in.emplace_back(1, comm.rank() + 1);
    out.emplace_back(1, 0);
    cudaDeviceSynchronize();
  }
  const auto check = [&](int expected, const auto& launch) {
    {
      const Group group;
      for (std::size_t i = 0; i < in.size(); ++i) {
        launch(ranks.comms[i], std::as_const(in[i]), out[i],
               cuda::stream_ref(ranks.streams[i].native_handle()));
      }
    }
    nc::wait(ranks.comms, ranks.streams);
    for (const auto& result : out) CHECK(static_cast<int>(result[0]) == expected);
  };
  check(triangle(rank_count()), [](Comm& comm, auto& from, auto& to, cuda::stream_ref stream) {
    nc::all_reduce(comm, from, to, nc::sum, stream);
  });
  check(rank_count(), [](Comm& comm, auto& from, auto& to, cuda::stream_ref stream) {
    nc::all_reduce(comm, nc::Span(from), std::span<int>(to.data().get(), 1), nc::max, stream);
  });
  check(1, [](Comm& comm, auto& from, auto& to, cuda::stream_ref stream) {
    nc::all_reduce(comm, cuda::std::span<const int>(from.data().get(), 1),
                   cuda::std::span<int>(to.data().get(), 1), nc::min, nc::StreamRef(stream));
  });
  cudaSetDevice(0);
}

TEST_CASE("a null stream means what the caller's compiler flags say") {
  const nc::StreamRef null = nullptr;
  CHECK(null.native_handle() == cudaStreamPerThread);
}

TEST_CASE("the start from a launcher works when nvcc has compiled it") {
  const Comm comm = nc::from_launcher<Tested>().reform().comm;
  CHECK(comm.size() == 1);
}
