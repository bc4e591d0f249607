// What the NCCL 2 backend must get right with several devices, or with NCCL's own settings.

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "double/double.hpp"
#include "support/harness.hpp"

namespace backend_tests {

using std::chrono::milliseconds;

#if NCCL_CPP_HAS_SPLIT
/// Whether NCCL itself takes the communicator, which has one rank, to be non-blocking.
bool launches_in_background(const Comm& comm) {
  const Stream stream(comm);
  Buffer<int> data(1, comm);
  const ncclResult_t result = ncclAllReduce(data.data(), data.data(), 1, ncclInt, ncclSum,
                                            comm.native_handle(), stream.native_handle());
  expect(nc::detail::Deadline(patient().timeout).poll([&] {
    return tested_backend()->poll(comm.native_handle()) == nc::detail::Progress::done;
  }));
  comm.wait(stream);
  return result == ncclInProgress;
}
#endif

TEST_CASE("a launch that fails inside NCCL leaves the caller's device selected") {
  need(nc::Feature::interrupt);
  AllRanks ranks;
  const Comm& comm = ranks.comms[1];
  // The peer never connects, so this blocks in NCCL until the timeout aborts it.
  const auto receive = [&] { nc::recv(comm, ranks.data[1], 0, ranks.streams[1]); };
  const auto check = [&](const auto& call) {
    ranks.comms[1].set_timeout(milliseconds(200));
    CHECK_THROWS_AS(call(), nc::Timeout);
    CHECK(tested_backend()->current_device() == 0);
  };
  SECTION("a first call") { check(receive); }
  SECTION("a group") {
    check([&] { (static_cast<void>(Group()), receive()); });
  }
  SECTION("on the fast path") {
    nc::send_recv(comm, nc::Span<int>(), 1, nc::Span<int>(), 1, ranks.streams[1]);
    check(receive);
  }
}

#if NCCL_CPP_HAS_SCALABLE_INIT  // NCCL_CONF_FILE came with the same release.
TEST_CASE("settings from NCCL's configuration file count as those of the environment do",
          "[.conf_file]") {
  const auto path =
      std::filesystem::temp_directory_path() / ("nccl_cpp_" + std::to_string(getpid()) + ".conf");
  // The first line for a name counts, and NCCL reads a number as strtoll does.
  std::ofstream(path) << "# NCCL_COMM_BLOCKING=1\nNCCL_COMM_BLOCKING=0x0\nNCCL_COMM_BLOCKING=1\n"
                         "NCCL_COMM_SPLIT_SHARE_RESOURCES=1\nNCCL_COMM_SHRINK_SHARE_RESOURCES=1\n";
  const Setting file("NCCL_CONF_FILE", path);
  const Setting outranks_file("NCCL_COMM_SHRINK_SHARE_RESOURCES", "00");
  const nc::detail::Backend& backend = *tested_backend();
  // NCCL has yet to read the file.
  CHECK(backend.shares_abort_flag(nc::detail::ChildKind::split, {}));
  CHECK_FALSE(backend.shares_abort_flag(nc::detail::ChildKind::shrink, {}));

  AllRanks ranks;
  std::filesystem::remove(path);
  CHECK_THROWS_AS(nc::all_reduce(ranks.comms[0], ranks.data[0], nc::sum, cudaStreamPerThread),
                  nc::Unsupported);
  ranks.sum_data();
  CHECK(ranks.values() == ranks.summed());

  // NCCL keeps the value that it has read.
  const Setting too_late("NCCL_COMM_BLOCKING", "1");
  CHECK(backend.is_non_blocking({}));
  CHECK(launches_in_background(Comm::for_devices({1})[0]));
}
#endif

#if NCCL_CPP_HAS_SPLIT
TEST_CASE("a child whose options have no config is known to have its parent's") {
  nc::Options options = patient();
  options.blocking = false;
  const auto parent = Comm::for_devices({1}, options);
  CHECK(launches_in_background(parent[0].split(0)));
  const Comm child = parent[0].split(0, 0, patient());
  CHECK(launches_in_background(child));
  CHECK(nc::detail::Access::state(child)->is_non_blocking);
  options.blocking = true;
  CHECK_FALSE(launches_in_background(parent[0].split(0, 0, options)));
}
#endif

}  // namespace backend_tests
