// Reductions that are made of NCCL's own: complex numbers, bool and pre-multiplied sums.

#include <array>
#include <complex>

#include "support/harness.hpp"

TEST_CASE("complex numbers are summed and averaged", "[reductions][both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    using Complex = std::complex<float>;
    const auto own = static_cast<float>(comm.rank() + 1);
    const auto total = static_cast<float>(triangle(comm.size()));
    // At an offset of one float, which is all the alignment that it has.
    auto floats = buffer_of<float>({9, own, -2 * own, 1, own, 9}, comm, stream);
    const nc::Span data(reinterpret_cast<Complex*>(floats.data() + 1), 2);
    together([&] { nc::all_reduce(comm, data, nc::sum, stream); });
    expect(floats.to_vector(stream) ==
           std::vector<float>{9, total, -2 * total, static_cast<float>(comm.size()), total, 9});
    expect(to_string(comm.recent_calls().back()).find("2 x complex64, sum") != std::string::npos);
    expect_refusal({"max cannot reduce complex64"},
                   [&] { nc::all_reduce(comm, data, nc::Reduction(nc::max), stream); });
#if NCCL_CPP_HAS_AVG
    if (!nc::supports<Tested>(nc::Feature::avg)) return;
    using Wide = std::complex<double>;
    auto wide = buffer_of(std::vector(static_cast<std::size_t>(comm.size()), Wide(comm.rank(), 4)),
                          comm, stream);
    Buffer<Wide> mean(1, comm);
    together([&] {
      (static_cast<void>(Group()), nc::reduce_scatter(comm, wide, mean, nc::avg, stream));
    });
    expect(std::abs(mean.to_vector(stream)[0] - Wide((comm.size() - 1) / 2.0, 4)) < 1e-12);
#endif
  });
}

TEST_CASE("any and all reduce bool", "[reductions][both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    Buffer<bool> in(3, comm);
    Buffer<bool> out(3, comm);
    in.copy_from(std::array{false, comm.rank() == 1, true}, stream);
    together([&] { nc::all_reduce(comm, in, out, nc::any, stream); });
    expect(out.to_vector(stream) == std::vector{false, true, true});
    together([&] { nc::reduce(comm, in, nc::Reduction(nc::all), 1, stream); });
    expect(in.to_vector(stream) == std::vector{false, false, true});
    expect_refusal({"sum cannot reduce bool"},
                   [&] { nc::all_reduce(comm, in, nc::Reduction(nc::sum), stream); });
    expect_refusal({"any cannot reduce int8"}, [&] {
      nc::all_reduce(comm, nc::DynamicSpan(in.data(), 1, ncclChar), nc::any, stream);
    });
  });
}

#if NCCL_CPP_HAS_PRE_MUL_SUM
TEST_CASE("each rank's factor scales its own input, from the host or the device",
          "[reductions][both_ways]") {
  need(nc::Feature::pre_mul_sum);
  const auto body = [](Comm& comm, Stream& stream) {
    const auto own = static_cast<float>(comm.rank() + 2);
    const auto total = static_cast<float>(triangle(comm.size()) + comm.size());
    auto data = buffer_of<float>({1, 2, 3, 0}, comm, stream);
    auto factor = buffer_of<float>({own}, comm, stream);
    together([&] { nc::all_reduce(comm, data.subspan(0, 1), nc::pre_mul_sum(own), stream); });
    together([&] {
      const Group group;
      nc::all_reduce(comm, data.subspan(1, 1), nc::pre_mul_sum(-own), stream);
      nc::all_reduce(comm, data.subspan(2, 1), nc::pre_mul_sum(nc::Span(factor)), stream);
      expect_refusal({"would run before"}, [&] { factor.copy_from({0}, stream); });
    });
    expect(data.to_vector(stream) == std::vector<float>{total, -2 * total, 3 * total, 0});
    expect_refusal({"the factor is double but the elements are float"}, [&] {
      nc::all_reduce(comm, nc::DynamicSpan(data.data(), 1, ncclFloat), nc::pre_mul_sum(2.0),
                     stream);
    });
    expect_refusal({"must be 1 element, not 4"}, [&] { nc::pre_mul_sum(nc::Span(data)); });
  };
  on_ranks(body);
  auto alone = Comm::for_devices({0});
  Stream stream(0);
  CHECK_NOTHROW(body(alone[0], stream));
}
#endif
