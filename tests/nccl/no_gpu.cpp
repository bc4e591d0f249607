// Runs with the GPUs hidden, and so on any machine.

#include <nccl_cpp/host.hpp>

#include "support/harness.hpp"

TEST_CASE("having no GPU or driver is an error that says so") {
  REQUIRE(nc::device_count() == 0);
  CHECK(nc::library_version().major == nc::header_version.major);
  expect_throws<nc::Error>({"all_devices", "no usable GPU or driver", "cudaError"},
                           [] { nc::Communicator<>::all_devices(); });
  for (const int ranks : {nc::device_count(), 2}) {
    expect_throws<nc::Error>({"run_ranks", "no usable GPU"},
                             [&] { nc::run_ranks(ranks, [](auto&) {}); });
  }
  expect_throws<nc::Error>({"Stream", "no usable GPU"}, [] { nc::Stream(0); });
  expect_throws<nc::Error>({"Buffer", "no usable GPU"}, [] { nc::Buffer<int>(1, 0); });
}

TEST_CASE("a default Group holds the calls of another backend too") {
  AllRanks ranks;
  {
    nc::Group group;
    ranks.sum_data();
    group.cancel();
  }
  {
    const nc::Group group;
    ranks.each([](Comm& comm, Stream& stream, Buffer<int>& data) {
      nc::all_reduce(comm, data, nc::sum, stream);
    });
  }
  CHECK(ranks.values() == ranks.summed());
}
