// What goes by the loaded library, which may be older than the header.

#include "support/harness.hpp"

TEST_CASE("what the library lacks is Unsupported, and leaves the communicator usable",
          "[both_ways]") {
  if (nc::supports<Tested>(nc::Feature::fp8)) SKIP("this library lacks no type or reduction");
  on_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of({1}, comm, stream);
    const nc::DynamicSpan fp8(data.data(), 4, static_cast<ncclDataType_t>(10));
    expect_throws<nc::Unsupported>({"NCCL 2.24", to_string(nc::library_version<Tested>()),
                                    to_string(nc::header_version), nc::library_path<Tested>()},
                                   [&] { nc::all_reduce(comm, fp8, nc::sum, stream); });
    expect_throws<nc::Unsupported>({"fp8"}, [&] {
      const Group group;
      nc::all_reduce(comm, data, nc::sum, stream);
      nc::all_reduce(comm, fp8, nc::sum, stream);
    });
    together([&] { nc::broadcast(comm, fp8, 0, stream); });
    expect(data.to_vector(stream) == Ints{1});
    expect_usable(comm, stream);
  });
}

TEST_CASE("an option takes effect or is an error") {
  nc::Options options = patient();
  options.max_ctas = 2;
  const auto create = [&] { return Comm::for_devices({0}, options); };
  if (!nc::features::kernel_options || !nc::supports<Tested>(nc::Feature::kernel_options)) {
    CHECK_THROWS_AS(create(), nc::Unsupported);
    return;
  }
  options.net_name = "Socket";
  if (nc::features::comm_name && nc::supports<Tested>(nc::Feature::comm_name)) {
    options.comm_name = "mine";
    options.traffic_class = 0;
  }
  const auto comms = create();
  expect_usable(comms[0], Stream(0));
  expect_refusal({"none of NCCL's config options"},
                 [&] { Comm::borrow(comms[0].native_handle(), options); });
  if (on_gpu()) {
    options.net_name = "NoSuchNetwork";
    CHECK_THROWS_AS(create(), nc::Error);
  }
  options.max_ctas.reset();
  options.min_ctas = 1;
  expect_refusal({"min_ctas needs max_ctas"}, create);
}
