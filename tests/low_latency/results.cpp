// The bits of the sums, the norm, epochs that wrap, and the calls that are refused.

#include <cmath>
#include <limits>

#include "low_latency/support.hpp"

#if NCCL_CPP_HAS_ONE_SIDED
namespace low_latency {

using inner::from_float;
using inner::to_float;

template <class T>
void expect_same_on_all_ranks(const Comm& comm, const Stream& stream,
                              const std::vector<T>& values) {
  const std::string bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  const auto hashes = nc::all_gather_value(comm, mix(0U, bytes), stream);
  for (const auto hash : hashes) expect(hash == hashes[0], "the ranks got different bits");
}

/// Any bits at all, whose sum depends on the order, among the special values.
template <class T>
T odd_value(int rank, std::size_t i) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const auto bits = static_cast<inner::BitsOf<T>>(mix(i, static_cast<unsigned>(rank)));
  switch (i % 8) {
    case 0: return from_float<T>(-0.0F);
    case 1: return inner::from_bits<T>(static_cast<inner::BitsOf<T>>(bits % 8));  // Subnormal.
    case 2: return from_float<T>(rank == 1 ? infinity : 1);
    case 3: return from_float<T>(rank == 0 ? -infinity : infinity);
    case 4: return from_float<T>(rank == 1 ? std::nanf("") : 1);
    case 5: return inner::from_bits<T>(bits);
    default: return from_float<T>(static_cast<float>(bits % 4096) / 7 - 290);
  }
}

template <class T>
void check_bits(const Comm& comm, const Stream& stream, const Fast& fast) {
  for (std::size_t method = 0; method < 3; ++method) {
    std::vector<T> values(sizes[method] / sizeof(T) - 1);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = odd_value<T>(comm.rank(), i);
    auto data = buffer_of(values, comm, stream);
    nc::all_reduce(fast, data, nc::sum, stream);
    values = data.to_vector(stream);
    for (std::size_t i = 0; i < values.size(); ++i) {
      float total = to_float(odd_value<T>(0, i));
      for (int rank = 1; rank < comm.size(); ++rank) total += to_float(odd_value<T>(rank, i));
      using Bits = inner::BitsOf<T>;
      expect(std::isnan(total) ? std::isnan(to_float(values[i]))
                               : inner::from_bits<Bits>(from_float<T>(total)) ==
                                     inner::from_bits<Bits>(values[i]),
             nc::detail::concat("method ", method, ", element ", i));
    }
    expect_same_on_all_ranks(comm, stream, values);
  }
}

/// The buffer of the norm that begins one element after an aligned address.
enum class Shifted { none, data, residual, weight };

void check_norm(const Comm& comm, const Stream& stream, const Fast& fast, std::size_t rows,
                std::size_t width, Shifted shifted = Shifted::none) {
  using T = __nv_bfloat16;
  const auto make = [&](std::size_t count, int key) {
    std::vector<T> values(count);
    for (std::size_t i = 0; i < count; ++i)
      values[i] = from_float<T>(static_cast<float>(mix(i, static_cast<unsigned>(key)) % 15) - 7);
    return values;
  };
  const std::size_t count = rows * width;
  std::vector<T> sums = make(count, 100);
  const std::vector<T> weights = make(width, 101);
  std::vector<Buffer<T>> owners;
  const auto place = [&](const std::vector<T>& values, Shifted role) {
    const nc::Span<T> span = owners.emplace_back(values.size() + 1, comm)
                                 .subspan(role == shifted ? 1 : 0, values.size());
    span.copy_from(values, stream);
    return span;
  };
  const nc::Span<T> data = place(make(count, comm.rank()), Shifted::data);
  const nc::Span<T> residual = place(sums, Shifted::residual);
  const nc::Span<T> weight = place(weights, Shifted::weight);
  constexpr float epsilon = 3;
  nc::all_reduce_rms_norm(fast, data, residual, weight, data, epsilon, stream);
  for (int rank = 0; rank < comm.size(); ++rank) {
    const std::vector<T> terms = make(count, rank);
    for (std::size_t i = 0; i < count; ++i)
      sums[i] = from_float<T>(to_float(sums[i]) + to_float(terms[i]));
  }
  const std::vector<T> kept = residual.to_vector(stream);
  const std::vector<T> normed = data.to_vector(stream);
  for (std::size_t first = 0; first < count; first += width) {
    double squares = 0;
    for (std::size_t i = first; i < first + width; ++i) squares += std::pow(to_float(sums[i]), 2);
    const double rms = std::sqrt(squares / static_cast<double>(width) + epsilon);
    for (std::size_t i = first; i < first + width; ++i) {
      const double wanted = to_float(sums[i]) * to_float(weights[i - first]) / rms;
      expect(to_float(kept[i]) == to_float(sums[i]), "wrong residual");
      expect(std::abs(to_float(normed[i]) - wanted) <= std::abs(wanted) / 200, "wrong norm");
    }
  }
  expect_same_on_all_ranks(comm, stream, normed);
}

/// Makes it look as if every block had made `calls` calls with packets.
void set_epochs(AllFast& all, std::uint32_t calls) {
  for (std::size_t rank = 0; rank < all.comms.size(); ++rank) {
    auto& memory = nc::detail::Access::state(all.fast[rank])->counters;
    std::vector<inner::Counters> counters = memory.to_vector(all.streams[rank]);
    for (auto& block : counters[0].of) block.epoch = calls;
    memory.copy_from(counters, all.streams[rank]);
  }
}

/// The same for barriers, whose flags are in the window.
void set_barriers(AllFast& all, std::uint32_t calls) {
  for (std::size_t rank = 0; rank < all.comms.size(); ++rank) {
    auto& state = *nc::detail::Access::state(all.fast[rank]);
    std::vector<inner::Counters> counters = state.counters.to_vector(all.streams[rank]);
    for (auto& block : counters[0].of) block.barriers = block.exchanges = calls;
    state.counters.copy_from(counters, all.streams[rank]);
    const std::vector<std::uint32_t> flags(inner::WindowLayout::headers / 4, calls);
    nc::Span(reinterpret_cast<std::uint32_t*>(state.memory.data()), flags.size())
        .copy_from(flags, all.streams[rank]);
  }
}

TEST_CASE("all ranks get the bits of a sum in rank order, special values included",
          "[.low_latency]") {
  need_kernels();
  on_ranks([](Comm& comm, Stream& stream) {
    const Fast fast = active(comm, stream);
    check_bits<float>(comm, stream, fast);
    check_bits<__half>(comm, stream, fast);
    check_bits<__nv_bfloat16>(comm, stream, fast);
  });
}

TEST_CASE("the residual and the norm are right by every method", "[.low_latency]") {
  need_kernels();
  on_ranks([](Comm& comm, Stream& stream) {
    const Fast fast = active(comm, stream);
    for (const std::size_t bytes : sizes) check_norm(comm, stream, fast, 7, bytes / 14);
    check_norm(comm, stream, fast, 1, 9 * tile / 2);  // The row is longer than a lane.
    check_norm(comm, stream, fast, 0, 5);
  });
}

TEST_CASE("the norm is right on rows of whole words, however each rank's buffers are aligned",
          "[.low_latency]") {
  need_kernels();
  on_ranks([](Comm& comm, Stream& stream) {
    const Fast fast = active(comm, stream);
    // A thread holds two tiles of a row at once, and keeps any more in the output.
    for (const std::size_t bytes : {tile / 2, 2 * tile, 5 * tile - 8}) {
      for (const Shifted shifted :
           {Shifted::none, Shifted::data, Shifted::residual, Shifted::weight})
        check_norm(comm, stream, fast, 2, bytes / 2, comm.rank() == 0 ? shifted : Shifted::none);
    }
  });
}

TEST_CASE("one shot is right for more than a thread holds at once", "[.low_latency]") {
  need_kernels();
  on_ranks([](Comm& comm, Stream& stream) {
    const Fast fast = active(comm, stream, {32 * tile, 0, 32 * tile, 2});
    check_bits<__nv_bfloat16>(comm, stream, fast);
  });
}

TEST_CASE("the default limits fit the window, and other types and reductions go to NCCL",
          "[.low_latency]") {
  need_kernels();
  on_ranks([](Comm& comm, Stream& stream) {
    // The emulator takes too long for megabytes.
    const Fast fast =
        active(comm, stream, is_simulated() ? small_limits() : nc::LowLatencyOptions());
    const inner::Limits limits = nc::detail::Access::state(fast)->limits;
    const auto own = static_cast<float>(comm.rank() + 1);
    const auto check = [&](auto value, std::size_t count, auto op, int result, const char* name) {
      using T = decltype(value);
      auto data = buffer_of(std::vector(count, value), comm, stream);
      nc::all_reduce(fast, data, op, stream);
      expect(comm.recent_calls().back().operation == name, name);
      expect(data.to_vector(stream) == std::vector(count, static_cast<T>(result)));
    };
    const int total = triangle(comm.size());
    for (const std::size_t bytes : {limits.one_shot_bytes, limits.packet_bytes, limits.max_bytes})
      check(own, bytes / 4, nc::sum, total, "LowLatency all_reduce");
    check(own, limits.max_bytes / 4 + 1, nc::sum, total, "all_reduce");
    check(own, 3, nc::max, comm.size(), "all_reduce");
    check(double{own}, 3, nc::sum, total, "all_reduce");
  });
}

TEST_CASE("a plan's tensor may span several chunks", "[.low_latency]") {
  need_kernels();
  on_ranks([](Comm& comm, Stream& stream) {
    constexpr std::size_t chunk = nc::detail::chunk_bytes;
    const Fast fast = active(comm, stream, {0, 0, 2 * chunk, 2});
    auto data = buffer_of(Floats(chunk / 4 + 3, 1), comm, stream);
    nc::Fused plan(comm, {data});
    meet_threads();
    nc::all_reduce(fast, plan, nc::sum, stream);
    expect(comm.recent_calls().back().operation == "LowLatency all_reduce");
    expect(data.to_vector(stream) == Floats(data.size(), static_cast<float>(comm.size())));
  });
}

TEST_CASE("a slot that was last used 2^32 calls ago is not taken for fresh", "[.low_latency]") {
  need_kernels();
  AllFast all;
  const std::size_t count = sizes[1] / 4;
  set_epochs(all, 104);
  for (int turn = 0; turn < 2; ++turn) all.expect_sums(count);
  set_epochs(all, UINT32_MAX - 2);
  for (int call = 0; call < 6; ++call) all.expect_sums(3 * tile / 4);
  set_epochs(all, 104);
  all.fill(count);
  for (std::size_t rank = 0; rank < all.comms.size(); ++rank) {
    all.floats[rank].clear(all.streams[rank]);
    for (int turn = 0; turn < 2; ++turn) all.sum_on(rank);
  }
  all.expect_floats(0);
}

TEST_CASE("the numbers of barriers wrap", "[.low_latency]") {
  need_kernels();
  AllFast all;
  set_barriers(all, UINT32_MAX - 2);
  for (int call = 0; call < 3; ++call) all.expect_sums(sizes[2] / 4);
}

TEST_CASE("ranks on several machines use NCCL", "[.low_latency_machines]") {
  if (ranks_are_threads() || gets_windows()) SKIP("needs processes that pose as machines");
  on_ranks([](Comm& comm, Stream& stream) {
    const Fast fast(comm);
    expect(!fast.is_active());
    check_norm(comm, stream, fast, 2, 5);
  });
}

TEST_CASE("a LowLatency refuses bad options and arguments, and stays usable", "[.low_latency]") {
  on_ranks([](Comm& comm, Stream& stream) {
    const auto make = [&](const nc::LowLatencyOptions& options) { return Fast(comm, options); };
    expect_refusal({"rank 1 asks for", "max_ctas 2"}, [&] { make({0, 0, 0, 1 + comm.rank()}); });
    expect_refusal({"max_ctas must be in 1..64"}, [&] { make({0, 0, 0, 65}); });
    expect_refusal({"max_bytes must be at most"}, [&] { make({0, 0, SIZE_MAX, 1}); });
    const Fast fast = make(small_limits());
    const auto ranks = static_cast<std::size_t>(comm.size());
    Buffer<__nv_bfloat16> memory(64, comm);
    Buffer<int> counts(2 * ranks, comm);
    const auto part = [&](std::size_t at, std::size_t count) { return memory.subspan(at, count); };
    const auto norm = [&](auto residual, auto weight, float epsilon) {
      nc::all_reduce_rms_norm(fast, part(0, 8), residual, weight, part(8, 8), epsilon, stream);
    };
    const auto route = [&](auto out, std::size_t counts_at, std::size_t length, std::size_t row) {
      nc::all_to_all_v(fast, part(0, 8), counts.subspan(0, ranks), out,
                       counts.subspan(counts_at, length), row, stream);
    };
    expect_refusal({"empty or moved-from"},
                   [&] { nc::all_reduce(Fast(), memory, nc::sum, stream); });
    expect_refusal({"overlap"},
                   [&] { nc::all_reduce(fast, part(0, 8), part(1, 8), nc::sum, stream); });
    expect_refusal({"all_reduce_rms_norm", "rows of 3"},
                   [&] { norm(part(16, 8), part(32, 3), 0); });
    expect_refusal({"rows of 0"}, [&] { norm(part(16, 8), part(32, 0), 0); });
    expect_refusal({"the residual has 4"}, [&] { norm(part(16, 4), part(32, 4), 0); });
    expect_refusal({"the residual overlaps"}, [&] { norm(part(8, 8), part(32, 4), 0); });
    expect_refusal({"epsilon"}, [&] { norm(part(16, 8), part(32, 4), -1); });
    expect_refusal({"rows of 3"}, [&] { route(part(8, 9), ranks, ranks, 3); });
    expect_refusal({"the input and the output overlap"},
                   [&] { route(part(4, 8), ranks, ranks, 4); });
    expect_refusal({"counts overlap"}, [&] { route(part(8, 8), 0, ranks, 4); });
    expect_refusal({"counts have 1 elements"}, [&] { route(part(8, 8), ranks, 1, 4); });
    check_norm(comm, stream, fast, 2, 5);
  });
}

}  // namespace low_latency
#else
TEST_CASE("LowLatency's kernels",
          "[.low_latency][low_latency_programs][low_latency_million][low_latency_killed]"
          "[low_latency_machines]") {
  SKIP("needs the header of NCCL 2.29");
}
#endif
