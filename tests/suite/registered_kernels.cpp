// Operations with kernels on registered memory. g++ compiles this for Host, and nvcc for the GPU.

#include <catch2/generators/catch_generators.hpp>

#include "support/affine.hpp"
#include "support/registered.hpp"

#if NCCL_CPP_HAS_REGISTRATION
namespace registered {

Ints xor_of(int ranks, std::size_t first, std::size_t count) {
  Ints total(count);
  for (std::size_t i = 0; i < count; ++i) {
    for (int rank = 0; rank < ranks; ++rank) total[i] ^= value_at(rank, first + i);
  }
  return total;
}

void reduce_rows(const Buffers& b) {
  const std::size_t rows = large_count();
  Ints spaced = xor_of(b.comm.size(), 0, 2 * rows - 1);
  for (std::size_t i = 1; i < spaced.size(); i += 2) spaced[i] = -1;
  b.expect_output(spaced, [&] {
    nc::all_reduce(b.comm, nc::Strided(b.in.data(), rows, 1, 2),
                   nc::Strided(b.out.data(), rows, 1, 2), nc::bit_xor, b.stream);
  });
}

void reduce_by_kernel(const Buffers& b) {
  const int ranks = b.comm.size();
  const std::size_t part = large_count();
  const std::size_t even = part * static_cast<std::size_t>(ranks);
  for (const std::size_t count : {even, even + 1, std::size_t{1}}) {
    const auto in = b.in.subspan(0, count);
    const auto out = b.out.subspan(0, count);
    const Ints total = xor_of(ranks, 0, count);
    b.expect_output(total, [&] { nc::all_reduce(b.comm, in, out, nc::bit_xor, b.stream); });
    b.expect_output(b.comm.rank() == 1 ? total : Ints(),
                    [&] { nc::reduce(b.comm, in, out, nc::bit_xor, 1, b.stream); });
    b.expect_output(Ints(count, ranks % 2 == 0 ? 0 : 5), [&] {
      const nc::detail::DeviceGuard for_kernel(*tested_backend(), b.comm.device());
      affine(out, 0, 5, b.stream);
      nc::all_reduce(b.comm, out, nc::bit_xor, b.stream);
    });
  }
  b.expect_output(xor_of(ranks, part * static_cast<std::size_t>(b.comm.rank()), part), [&] {
    nc::reduce_scatter(b.comm, b.in.subspan(0, even), b.out.subspan(0, part), nc::bit_xor,
                       b.stream);
  });
  reduce_rows(b);
}

/// The first tensor is sent as it is, and the second is packed.
nc::Fused<Tested> plan_of(const Comm& comm, Buffer<int>& data) {
  nc::FusedOptions options;
  options.direct_bytes = 2 * sizeof(int);
  return {comm, {data.subspan(1, data.size() - 1), data.subspan(0, 1)}, options};
}

void reduce_by_plan(const Buffers& b) {
  nc::Fused<Tested> plan = plan_of(b.comm, b.out);
  b.expect_output(Ints(b.out.size(), -b.comm.size()),
                  [&] { nc::all_reduce(b.comm, plan, nc::sum, b.stream); });
}

}  // namespace registered

TEST_CASE("custom reductions take registered memory", "[kernels][registered][both_ways]") {
  using registered::By;
  const By by = GENERATE(By::registration, By::half_registration, By::cuda_registration, By::window,
                         By::capture);
  CAPTURE(by);
  const std::size_t count = registered::large_count() * static_cast<std::size_t>(rank_count()) + 1;
  registered::on_mixes(by, count, registered::reduce_by_kernel);
}

TEST_CASE("a Strided gets a custom reduction's result if a capture may register scratch memory",
          "[kernels][registered][strided]") {
  using registered::By;
  if (!is_simulated()) SKIP("NCCL reads the variable only once");
  const Setting legacy("NCCL_LEGACY_CUDA_REGISTER", "1");
  registered::on_mixes(By::capture, 2 * registered::large_count(), registered::reduce_rows);
}

TEST_CASE("plans take registered memory", "[fused][registered][both_ways]") {
  using registered::By;
  const By by = GENERATE(By::registration, By::window, By::capture);
  CAPTURE(by);
  registered::on_mixes(by, registered::large_count(), registered::reduce_by_plan);
}

TEST_CASE("checked mode names a plan that only some ranks have registered", "[fused][registered]") {
  using registered::By;
  registered::need_way(By::registration);
  on_bare_ranks(
      [](Comm& comm, Stream& stream) {
        registered::Memory memory(comm, 4, comm.rank() == 0 ? By::registration : By::nothing);
        nc::Fused<Tested> plan = registered::plan_of(comm, memory.data);
        expect_throws<nc::Mismatch>({"ranks disagree on registration", "is not registered"},
                                    [&] { nc::all_reduce(comm, plan, nc::sum, stream); });
      },
      checked());
}
#endif
