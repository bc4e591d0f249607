// Symmetric buffers, and the tuning of their collectives.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "support/harness.hpp"
#include "support/windows.hpp"

namespace symmetric {

using Floats = std::vector<float>;
using Memory = nc::SymmetricBuffer<float, Tested>;

void sum_a_part(Comm& comm, Stream& stream) {
  constexpr std::size_t count = 5000;
  Memory made(count, comm);
  meet_threads();
  Memory data = std::move(made);
  expect(data && !made && !made.is_symmetric());  // NOLINT(bugprone-use-after-move)
  expect(data.size() == count && data.device() == comm.device());
  expect(data.is_symmetric() == gets_windows());
  expect(static_cast<bool>(data.window()) == gets_windows());
  expect(data.kind() == (gets_windows() ? nc::BufferKind::nccl : nc::BufferKind::cuda));
  if (gets_windows()) expect(data.window().span().data() == data.data());

  const auto own = static_cast<float>(comm.rank() + 1);
  data.copy_from(Floats(count, own), stream);
  nc::all_reduce(comm, data.subspan(1, count - 1), nc::sum, stream);
  Floats wanted(count, static_cast<float>(triangle(comm.size())));
  wanted[0] = own;
  expect(data.to_vector(stream) == wanted, "wrong sum");
  data.clear(stream);
  expect(data.to_vector(stream) == Floats(count, 0), "it is not zeroed");
  // NOLINTNEXTLINE(bugprone-use-after-move)
  expect_refusal({"empty or moved-from"}, [&] { nc::all_reduce(comm, made, nc::sum, stream); });
  meet_threads();
}

void refuse_together(Comm& comm, Stream& stream) {
  const bool is_last = comm.rank() == comm.size() - 1;
  const std::string last = "rank " + std::to_string(comm.size() - 1);
  expect_refusal({"rank 0 asks for 8 x float", last + " asks for 0 x float"},
                 [&] { Memory(is_last ? 0 : 8, comm); });
  expect_refusal({"rank 0 asks for 8 x float", last + " asks for 8 x int32"}, [&] {
    if (is_last) nc::SymmetricBuffer<int, Tested>(8, comm).clear(stream);
    Memory(8, comm);
  });
  expect_refusal({"overflows"}, [&] { Memory(SIZE_MAX / 2, comm); });
  expect_refusal({"Group"}, [&] { (static_cast<void>(Group()), Memory(8, comm)); });
  const Memory none(0, comm);
  expect(none && none.size() == 0 && !none.is_symmetric());

  const auto tune = [&](std::size_t bytes, std::optional<int> max_ctas) {
    return
        [&comm, bytes, max_ctas] { static_cast<void>(nc::tune_symmetric(comm, bytes, max_ctas)); };
  };
  expect_refusal({"of 8 bytes but", last, "of 0 bytes"}, tune(is_last ? 0 : 8, {}));
  expect_refusal({"max_ctas 4 but", last, "max_ctas 5"}, tune(8, is_last ? 5 : 4));
  expect_refusal({"bytes must be in 1..", "not 0"}, tune(0, {}));
  expect_refusal({"max_ctas must be in 1..64, not 0"}, tune(8, 0));
  expect_refusal({"max_ctas must be in 1..64, not 65"}, tune(8, 65));
  expect_usable(comm, stream);
}

void sum_from_one_thread(const nc::Options& options) {
  AllRanks ranks(options);
  auto data = Memory::for_ranks(2, ranks.comms);
  REQUIRE(data.size() == ranks.comms.size());
  for (std::size_t i = 0; i < data.size(); ++i) {
    CHECK(data[i].is_symmetric() == gets_windows());
    CHECK(data[i].device() == ranks.comms[i].device());
    data[i].copy_from({1, static_cast<float>(i + 1)}, ranks.streams[i]);
  }
  {
    const Group group;
    for (std::size_t i = 0; i < data.size(); ++i)
      nc::all_reduce(ranks.comms[i], data[i], nc::sum, ranks.streams[i]);
  }
  nc::wait(ranks.comms, ranks.streams);
  ranks.comms.clear();
  const Floats wanted{static_cast<float>(rank_count()), static_cast<float>(triangle(rank_count()))};
  for (std::size_t i = 0; i < data.size(); ++i)
    CHECK(data[i].to_vector(ranks.streams[i]) == wanted);
}

/// Whichever setting wins, all ranks have it, and the other options are as they were.
void tune_and_use(Comm& comm, Stream& stream) {
  comm.set_timeout(std::chrono::seconds(77));
  const nc::Options best = nc::tune_symmetric(comm, 4097, 4);
  expect(best.timeout == std::chrono::seconds(77));
  expect(best.min_ctas == best.max_ctas && best.max_ctas.value_or(4) == 4);
  expect(gets_windows() || !best.max_ctas, "it was tuned without windows");
  for (const int other : nc::all_gather_value(comm, best.max_ctas.value_or(0), stream))
    expect(other == best.max_ctas.value_or(0), "the ranks chose differently");
#if NCCL_CPP_HAS_SPLIT
  if (!gets_windows()) return;
  meet_threads();
  Comm tuned = comm.split(0, 0, best);
  sum_a_part(tuned, stream);
  tuned.close();
  meet_threads();
#endif
}

}  // namespace symmetric

TEST_CASE("a SymmetricBuffer is a buffer, and says whether it has a window", "[symmetric]") {
  on_ranks(symmetric::sum_a_part);
}

TEST_CASE("a SymmetricBuffer is ordinary memory on an NCCL without windows", "[symmetric]") {
  const WithoutWindows old_library;
  on_ranks(symmetric::sum_a_part);
}

TEST_CASE("symmetric memory is ordinary while the ranks have different windows", "[symmetric]") {
  if (!gets_windows()) SKIP("these ranks get no windows");
  on_ranks([](Comm& comm, Stream& stream) {
    using symmetric::Memory;
    Memory first(1, comm);
    Memory second(1, comm);
    meet_threads();
    // The ranks are left with as many windows, but not the same.
    (comm.rank() == 0 ? first : second) = {};
    expect(!Memory(1, comm).is_symmetric(), "NCCL would have placed it differently on each rank");
    meet_threads();
    first = {};
    second = {};
    symmetric::sum_a_part(comm, stream);
  });
}

TEST_CASE("all ranks refuse symmetric memory and tuning that differ or are out of range",
          "[symmetric]") {
  on_ranks(symmetric::refuse_together);
}

TEST_CASE("one thread makes symmetric buffers, which outlive their ranks", "[symmetric]") {
  SECTION("as they are") { symmetric::sum_from_one_thread(patient()); }
  SECTION("checked") { symmetric::sum_from_one_thread(checked()); }
  SECTION("without windows") {
    const WithoutWindows old_library;
    symmetric::sum_from_one_thread(patient());
  }
  SECTION("for no ranks") {
    expect_refusal({"is empty"}, [] { symmetric::Memory::for_ranks(1, {}); });
    expect_refusal({"communicator is empty"}, [] { symmetric::Memory(1, Comm()); });
  }
}

TEST_CASE("one thread that makes or tunes symmetric memory rank by rank is told what to write",
          "[symmetric]") {
  need(nc::Feature::interrupt);
  AllRanks ranks;
  Comm& comm = ranks.comms[0];
  comm.set_timeout(std::chrono::milliseconds(200));
  SECTION("a buffer") {
    expect_throws<nc::Timeout>({"for_ranks"}, [&] { symmetric::Memory(1, comm); });
  }
  SECTION("tuning") {
    expect_throws<nc::Timeout>({"call tune_symmetric(comms, bytes)"},
                               [&] { static_cast<void>(nc::tune_symmetric(comm, 4)); });
  }
}

TEST_CASE("checked mode compares the offsets in a SymmetricBuffer", "[.symmetric_long]") {
  if (!gets_windows()) SKIP("these ranks get no windows");
  const auto differ = [](Comm& comm, Stream& stream) {
    symmetric::Memory data(2, comm);
    expect_throws<nc::Mismatch>({"offset"}, [&] {
      nc::all_reduce(comm, data.subspan(comm.rank() == 0 ? 0 : 1, 1), nc::sum, stream);
    });
  };
  CHECK_NOTHROW(play(differ, checked()));
}

#if NCCL_CPP_HAS_ONE_SIDED
TEST_CASE("a put reaches the peer's SymmetricBuffer", "[.symmetric_long]") {
  need(nc::Feature::one_sided);
  if (!gets_windows()) SKIP("these ranks get no windows");
  on_ranks([](Comm& comm, Stream& stream) {
    const int before = (comm.rank() + comm.size() - 1) % comm.size();
    nc::SymmetricBuffer<int, Tested> data(2, comm);
    data.copy_from({comm.rank(), -1}, stream);
    nc::barrier(comm, stream);
    nc::put(comm, data.subspan(0, 1), data.window(), 1, (comm.rank() + 1) % comm.size(), stream);
    nc::wait_signal(comm, before, 1, stream);
    expect(data.to_vector(stream) == Ints{comm.rank(), before});
    nc::barrier(comm, stream);
  });
}
#endif

TEST_CASE("tuning gives all ranks the same options, which a split takes", "[.symmetric_long]") {
  SECTION("as they are") { on_ranks(symmetric::tune_and_use); }
  SECTION("checked") { CHECK_NOTHROW(play(symmetric::tune_and_use, checked())); }
  SECTION("from a bare id") { on_bare_ranks(symmetric::tune_and_use); }
  SECTION("without windows") {
    const WithoutWindows old_library;
    on_ranks(symmetric::tune_and_use);
  }
}

TEST_CASE("a setting's time is that of the slowest rank, on every rank", "[.symmetric_long]") {
  on_ranks([](Comm& comm, Stream& /*stream*/) {
    const nc::detail::Seconds own(comm.rank() == 1 ? 2.5 : 1e-6);
    const auto time = nc::detail::slowest_time({nc::detail::Access::state(comm)}, own, {"", {}});
    expect(time > nc::detail::Seconds(2.49) && time < nc::detail::Seconds(2.51));
  });
}

TEST_CASE("one thread tunes all ranks, and they stay usable", "[symmetric]") {
  for (const nc::Options& options : {patient(), checked()}) {
    AllRanks ranks(options);
    const nc::Options best = nc::tune_symmetric(ranks.comms, 4096, 4);
    CHECK(best.checked == options.checked);
    CHECK(best.max_ctas.value_or(4) == 4);
    ranks.sum_data();
    CHECK(ranks.values() == ranks.summed());
  }
}
