// What only real NCCL has: its parameters, encryption and the device API.

#include <algorithm>
#include <nccl_cpp/device.hpp>

#include "support/harness.hpp"

#if NCCL_CPP_HAS_PARAMETERS
TEST_CASE("NCCL's parameters are listed and read", "[services]") {
  need(nc::Feature::parameters);
  const std::vector<std::string> names = nc::parameter_names();
  CHECK(std::count(names.begin(), names.end(), "NCCL_DEBUG") == 1);
  for (const std::string& name : names) CHECK_NOTHROW(nc::parameter(name));
  CHECK_FALSE(nc::parameter("NCCL_DEBUG").empty());
  expect_refusal({"no parameter 'NCCL_NONSENSE'"}, [] { nc::parameter("NCCL_NONSENSE"); });
}
#endif

#if NCCL_CPP_HAS_ENCRYPTION
TEST_CASE("NCCL takes a key for encryption, and gives it up again", "[services]") {
  need(nc::Feature::encryption);
  expect_refusal({"zero byte"}, [] { nc::enable_encryption(std::string(40, '\0')); });
  expect_refusal({"at least 32 bytes"}, [] { nc::enable_encryption("short"); });
  CHECK_NOTHROW(nc::enable_encryption(std::string(40, 'k')));
  nc::disable_encryption();
  on_ranks([](Comm& comm, Stream& stream) { expect_usable(comm, stream); });
}
#endif

#if NCCL_CPP_HAS_DEVICE_API
TEST_CASE("a device communicator is made where NCCL offers one, and dies in any order",
          "[services]") {
  need(nc::Feature::device_api);
  on_bare_ranks([](Comm& comm, Stream& stream) {
    const ncclCommProperties_t offered = nc::properties(comm);
    expect(offered.rank == comm.rank() && offered.nRanks == comm.size());
    expect(offered.deviceApiSupport == ranks_are_threads());
    ncclDevCommRequirements_t requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    requirements.lsaBarrierCount = 1;
    if (!offered.deviceApiSupport) {
      return expect_throws<nc::Unsupported>({"no device API"},
                                            [&] { nc::DeviceCommunicator(comm, requirements); });
    }
    expect_refusal({"must start from"},
                   [&] { nc::DeviceCommunicator(comm, ncclDevCommRequirements_t{}); });
    expect(nc::DeviceCommunicator(comm, requirements).native_handle().rank == comm.rank());
    meet_threads();
    const nc::DeviceCommunicator outlives(comm, requirements);
    meet_threads();
    expect_usable(comm, stream);
    meet_threads();
    comm.close();
    expect_refusal({"closed"}, [&] { static_cast<void>(outlives.native_handle()); });
  });
}
#endif
