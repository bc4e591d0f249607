// Operations whose ranks have parts of different sizes.

#include <algorithm>
#include <list>
#include <numeric>
#include <optional>
#include <random>

#include "support/harness.hpp"

namespace uneven {

constexpr int untouched = -1;

/// Element i of what `from` has for `to`.
int sample(int from, int to, int i) { return from * 10000 + to * 1000 + i; }

/// Counts, and where they lie: packed, or else backwards with a gap after each.
struct Plan {
  Plan(Ints its_counts, bool has_gaps) : counts(std::move(its_counts)), offsets(counts.size()) {
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const std::size_t rank = has_gaps ? counts.size() - 1 - i : i;
      offsets[rank] = size;
      size += counts[rank] + int{has_gaps};
    }
    parts = has_gaps ? nc::Parts::at(counts, offsets) : nc::Parts(counts);
  }

  /// A buffer in which `value(rank, i)` fills each rank's part.
  template <class Value>
  [[nodiscard]] Ints filled(const Value& value) const {
    Ints data(static_cast<std::size_t>(size), untouched);
    for (std::size_t rank = 0; rank < counts.size(); ++rank) {
      auto at = data.begin() + offsets[rank];
      for (int i = 0; i < counts[rank]; ++i) *at++ = value(static_cast<int>(rank), i);
    }
    return data;
  }
  [[nodiscard]] Ints part(const Ints& whole, int rank) const {
    const auto first = whole.begin() + offsets[static_cast<std::size_t>(rank)];
    return {first, first + counts[static_cast<std::size_t>(rank)]};
  }

  Ints counts;
  Ints offsets;
  int size = 0;
  nc::Parts parts;
};

/// Lays many small buffers into one, with what each must hold in the end.
struct Sheet {
  nc::Span<int> add(const Ints& before, const Ints& after) {
    const nc::Span<int> span = memory.subspan(given.size(), before.size());
    given.insert(given.end(), before.begin(), before.end());
    wanted.insert(wanted.end(), after.begin(), after.end());
    return span;
  }
  nc::Span<const int> input(const Ints& values) { return add(values, values); }
  nc::Span<int> output(const Ints& after) { return add(Ints(after.size(), untouched), after); }

  Buffer<int>& memory;
  Ints given{};
  Ints wanted{};
};

using Calls = std::vector<std::function<void(const Stream&)>>;

/// Every operation, with two buffers and in place, on counts that come from the seed.
Calls every_operation(const Comm& comm, Sheet& sheet, unsigned seed) {
  const int me = comm.rank();
  const int root = static_cast<int>(seed) % comm.size();
  const auto count = [&](int from, int to) {
    std::mt19937 random(seed * 4096 + static_cast<unsigned>(from * 64 + to));
    return seed % 4 == 0 ? 3 : std::max(0, static_cast<int>(random() % 9) - 2);
  };
  const auto plan_of = [&](const auto& count_of) {
    Ints counts;
    for (int rank = 0; rank < comm.size(); ++rank) counts.push_back(count_of(rank));
    return Plan(counts, seed % 3 == 1);
  };
  const Plan plan = plan_of([&](int rank) { return count(rank, rank); });
  const nc::Parts& parts = plan.parts;
  const auto value = [](int rank, int i) { return sample(rank, 0, i); };
  const Ints full = plan.filled(value);
  const Ints own = plan.part(full, me);
  const Ints only_own =
      plan.filled([&](int rank, int i) { return rank == me ? value(rank, i) : untouched; });
  const Ints blank(full.size(), untouched);
  const auto total = [&](int to, int i) {
    int sum = 0;
    for (int from = 0; from < comm.size(); ++from) sum += sample(from, to, i);
    return sum;
  };
  const Ints terms = plan.filled([&](int to, int i) { return sample(me, to, i); });
  const Ints reduced =
      plan.filled([&](int to, int i) { return to == me ? total(to, i) : sample(me, to, i); });
  const Plan sent = plan_of([&](int to) { return count(me, to); });
  const Plan got = plan_of([&](int from) { return count(from, me); });
  const bool is_root = me == root;
  const Comm* c = &comm;
  return {
      [=, in = sheet.input(own), out = sheet.output(full)](const Stream& s) {
        nc::all_gather_v(*c, in, out, parts, s);
      },
      [=, data = sheet.add(only_own, full)](const Stream& s) {
        nc::all_gather_v(*c, data, parts, s);
      },
      [=, in = sheet.input(own), out = sheet.output(is_root ? full : Ints())](const Stream& s) {
        is_root ? nc::gather_v(*c, in, out, parts, root, s) : nc::gather_v(*c, in, {}, {}, root, s);
      },
      [=, data = sheet.add(only_own, is_root ? full : only_own)](const Stream& s) {
        nc::gather_v(*c, data, parts, root, s);
      },
      [=, in = sheet.input(is_root ? full : Ints()), out = sheet.output(own)](const Stream& s) {
        is_root ? nc::scatter_v(*c, in, out, parts, root, s)
                : nc::scatter_v(*c, {}, out, {}, root, s);
      },
      [=, data = sheet.add(is_root ? full : blank, is_root ? full : only_own)](const Stream& s) {
        nc::scatter_v(*c, data, parts, root, s);
      },
      [=, in = sheet.input(terms), out = sheet.output(plan.part(reduced, me))](const Stream& s) {
        nc::reduce_scatter_v(*c, in, out, parts, nc::sum, s);
      },
      [=, data = sheet.add(terms, reduced)](const Stream& s) {
        nc::reduce_scatter_v(*c, data, parts, nc::sum, s);
      },
      [=, in = sheet.input(sent.filled([&](int to, int i) { return sample(me, to, i); })),
       out = sheet.output(got.filled([&](int from, int i) { return sample(from, me, i); }))](
          const Stream& s) { nc::all_to_all_v(*c, in, sent.parts, out, got.parts, s); },
  };
}

}  // namespace uneven

TEST_CASE("uneven operations give the reference's result: alone, grouped and on two streams",
          "[uneven][both_ways]") {
  on_ranks([&](Comm& comm, Stream& stream) {
    connect_threads(comm, stream);
    const Stream other(comm);
    Buffer<int> memory(2048, comm);
    for (unsigned seed = 0; seed < 12; ++seed) {
      uneven::Sheet sheet{memory};
      const uneven::Calls calls = every_operation(comm, sheet, seed);
      sheet.given.resize(memory.size());
      sheet.wanted.resize(memory.size());
      memory.copy_from(sheet.given, stream);
      together([&] {
        std::optional<Group> group;
        if (seed >= 6 && groups_freely()) group.emplace();
        for (std::size_t i = 0; i < calls.size(); ++i)
          calls[i](seed % 2 == 1 && i % 2 == 1 ? other : stream);
        if (group) group->end();
      });
      comm.wait(other);
      expect(memory.to_vector(stream) == sheet.wanted, "seed " + std::to_string(seed));
    }
  });
}

TEST_CASE("one thread gathers unevenly for all ranks, beside transfers in any order", "[uneven]") {
  AllRanks ranks;
  Ints counts(ranks.comms.size(), 1);
  counts[0] = 0;
  std::vector<Buffer<int>> all;
  ranks.each([&](Comm& comm, Stream& stream, Buffer<int>&) {
    all.push_back(buffer_of(Ints(counts.size(), 0), comm, stream));
  });
  {
    const Group group;
    nc::recv(ranks.comms[0], all[0].subspan(counts.size() - 1, 1), 1, ranks.streams[0]);
    ranks.each([&](Comm& comm, Stream& stream, Buffer<int>& data) {
      nc::all_gather_v(comm, data.subspan(0, comm.rank() == 0 ? 0 : 1),
                       all[static_cast<std::size_t>(comm.rank())], counts, stream);
    });
    nc::send(ranks.comms[1], all[1].subspan(counts.size() - 1, 1), 0, ranks.streams[1]);
  }
  Ints wanted(counts.size());
  std::iota(wanted.begin(), wanted.end() - 1, 2);
  for (std::size_t i = 0; i < all.size(); ++i) CHECK(all[i].to_vector(ranks.streams[i]) == wanted);
}

TEST_CASE("counts that do not fit are refused, and leave nothing behind", "[uneven][both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    const auto ranks = static_cast<std::size_t>(comm.size());
    Buffer<int> data(4 * ranks, comm);
    const auto one = data.subspan(3 * ranks, 1);
    const auto out = data.subspan(0, ranks);
    const Ints ones(ranks, 1);
    Ints negative = ones;
    negative[1] = -2;
    expect_refusal({"all_gather_v on rank", "there are 1 counts but"},
                   [&] { nc::all_gather_v(comm, one, out, {1}, stream); });
    expect_refusal({"the count of rank 1 is -2"},
                   [&] { nc::all_gather_v(comm, one, out, negative, stream); });
    expect_refusal({"the sum of the counts overflows"}, [&] {
      nc::all_gather_v(comm, out, std::list<long>(ranks, PTRDIFF_MAX), stream);
    });
    expect_refusal({"2 elements at offset", "does not fit in the", "of the output"},
                   [&] { nc::all_gather_v(comm, out, Ints(ranks, 2), stream); });
    expect_refusal({"own part has 2 elements in the input but 1 in the output"},
                   [&] { nc::all_gather_v(comm, data.subspan(ranks, 2), out, ones, stream); });
    expect_refusal({"two parts of the output overlap"}, [&] {
      nc::all_gather_v(comm, one, out, nc::Parts::at(ones, Ints(ranks, 0)), stream);
    });
    expect_refusal({"overlaps the output"},
                   [&] { nc::all_to_all_v(comm, out, ones, out, ones, stream); });
    expect_refusal({"the input is float but the output is int32"}, [&] {
      nc::all_gather_v(comm, nc::DynamicSpan(one.data(), 1, ncclFloat), out, ones, stream);
    });
    expect_refusal({"root 99"}, [&] { nc::gather_v(comm, one, out, ones, 99, stream); });
    Group cancelled;
    nc::all_gather_v(comm, one, out, ones, stream);
    cancelled.cancel();
    expect(comm.recent_calls().empty());
    expect_usable(comm, stream);
  });
}

TEST_CASE("checked mode compares uneven counts pair by pair, empty ones too", "[uneven]") {
  const auto body = [](Comm& comm, Stream& stream) {
    const Ints ones(static_cast<std::size_t>(comm.size()), 1);
    auto in = buffer_of(ones, comm, stream);
    auto out = buffer_of(Ints(ones.size(), 7), comm, stream);
    Ints expected = ones;
    if (comm.rank() == 1) expected[0] = 0;
    expect_throws<nc::Mismatch>({"transfer #1 from rank 0 to rank 1: ranks disagree on the count",
                                 "rank 0: 1 x int32 to 1 (", "rank 1: 0 x int32 from 0 ("},
                                [&] { nc::all_to_all_v(comm, in, ones, out, expected, stream); });
    expect(out.to_vector(stream) == Ints(ones.size(), 7));
    expect(comm.rank() > 1 || comm.recent_calls().back().operation == "all_to_all_v");
  };
  CHECK_NOTHROW(play(body, checked()));
}

TEST_CASE("checked mode does not let a plain transfer meet one of an uneven operation",
          "[uneven]") {
  const auto body = [](Comm& comm, Stream& stream) {
    const Ints ones(static_cast<std::size_t>(comm.size()), 1);
    auto data = buffer_of(ones, comm, stream);
    expect_throws<nc::Mismatch>(
        {"transfer #1 from rank 0 to rank 1: ranks disagree on the operation"}, [&] {
          if (comm.rank() == 1) nc::recv(comm, data.subspan(0, 1), 0, stream);
          nc::scatter_v(comm, data, ones, 0, stream);
        });
  };
  if (!nc::supports<Tested>(nc::Feature::interrupt)) SKIP("this library cannot end a blocked call");
  CHECK_NOTHROW(play(body, checked()));
}

TEST_CASE("an uneven operation that a rank stays away from times out", "[uneven]") {
  if (!nc::supports<Tested>(nc::Feature::interrupt)) SKIP("this library cannot end a blocked call");
  AllRanks ranks;
  ranks.comms[0].set_timeout(std::chrono::milliseconds(500));
  Ints counts(ranks.comms.size());
  counts[1] = 1;
  expect_throws<nc::Timeout>({"gather_v #1, root 0 ("}, [&] {
    nc::gather_v(ranks.comms[0], nc::Span<int>(), ranks.data[0], counts, 0, ranks.streams[0]);
    ranks.comms[0].wait(ranks.streams[0]);
  });
}

TEST_CASE("split_evenly gives the first ranks what is left over", "[uneven]") {
  const nc::Parts parts = nc::split_evenly(11, 4);
  CHECK(Ints{parts.ranks(), static_cast<int>(parts.extent())} == Ints{4, 11});
  CHECK((parts.count(2) == 3 && parts.count(3) == 2 && parts.offset(3) == 9));
  CHECK(nc::split_evenly(1, 3).count(2) == 0);
  CHECK(nc::Parts::at({2, 0}, {5, 99}).extent() == 7);
  expect_refusal({"must be in 1.."}, [] { nc::split_evenly(1, 0); });
  expect_refusal({"no rank 4 of 4"}, [&] { static_cast<void>(parts.count(4)); });
  expect_refusal({"2 counts but 1 offsets"}, [] { nc::Parts::at({1, 1}, {0}); });
}
