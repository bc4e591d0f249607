// `Strided` in seeded random shapes, beside a model of every rank's memory.

#include <algorithm>
#include <array>
#include <bitset>
#include <random>

#include "support/harness.hpp"

namespace strided_random {
namespace {

using Size = std::size_t;

struct Dice {
  Size between(Size least, Size most) { return least + engine() % (most - least + 1); }
  std::mt19937 engine{24};  // NOLINT(bugprone-random-generator-seed)
};

/// Each call has this many elements of a rank's memory to itself.
constexpr Size area = 128;
constexpr Size most_calls = 3;

struct Shape {
  /// Where element `i` lies.
  [[nodiscard]] Size at(Size i) const { return first + i / columns * stride + i % columns; }
  [[nodiscard]] Size size() const { return rows * columns; }

  Size first, rows, columns, stride;
  bool is_span = false;
};

bool share_an_element(const Shape& a, const Shape& b) {
  std::bitset<area> used;
  for (Size i = 0; i < a.size(); ++i) used.set(a.at(i) % area);
  for (Size i = 0; i < b.size(); ++i) {
    if (used[b.at(i) % area]) return true;
  }
  return false;
}

Shape draw_shape(Dice& dice, Size count, Size start) {
  Size columns = dice.between(1, count);
  while (count % columns != 0) --columns;
  const bool is_span = dice.between(0, 3) == 0;
  return {start + dice.between(0, 20), count / columns, columns,
          columns + (is_span ? 0 : dice.between(0, 5)), is_span};
}

enum class Kind : std::uint8_t { all_reduce, reduce, broadcast, send_recv, send_and_recv };

/// One operation. Each rank has shapes of its own, which may lie in each other's gaps.
struct Step {
  Step(Dice& dice, Size ranks, Size start, bool is_transfer)
      : kind(static_cast<Kind>(is_transfer ? dice.between(3, 4) : dice.between(0, 2))),
        peer(dice.between(0, ranks - 1)) {
    const Size count = dice.between(1, 12);
    while (ins.size() < ranks) {
      const Shape in = draw_shape(dice, count, start);
      const Shape out = draw_shape(dice, count, start);
      const bool is_in_place = !is_transfer && dice.between(0, 3) == 0;
      if (!is_in_place && share_an_element(in, out)) continue;
      ins.push_back(in);
      outs.push_back(is_in_place ? in : out);
    }
  }

  /// What `rank`'s memory is afterwards, if `value(rank, index)` is every rank's before.
  template <class Value>
  void apply(Size rank, Ints& memory, const Value& value) const {
    if (kind == Kind::reduce && rank != peer) return;
    const Size source = kind == Kind::broadcast ? peer : (rank + ins.size() - peer) % ins.size();
    for (Size i = 0; i < outs[rank].size(); ++i) {
      int& result = memory[outs[rank].at(i)] = 0;
      for (Size other = 0; other < ins.size(); ++other) {
        if (kind <= Kind::reduce || other == source) result += value(other, ins[other].at(i));
      }
    }
  }

  template <class In, class Out>
  void call(const Comm& comm, const In& in, const Out& out, const Stream& stream) const {
    const int root = static_cast<int>(peer);
    const int to = (comm.rank() + root) % comm.size();
    const int from = (comm.rank() + comm.size() - root) % comm.size();
    switch (kind) {
      case Kind::all_reduce: return nc::all_reduce(comm, in, out, nc::sum, stream);
      case Kind::reduce: return nc::reduce(comm, in, out, nc::sum, root, stream);
      case Kind::broadcast: return nc::broadcast(comm, in, out, root, stream);
      case Kind::send_recv: return nc::send_recv(comm, in, to, out, from, stream);
      case Kind::send_and_recv: break;
    }
    const Group group;
    nc::recv(comm, out, from, stream);
    nc::send(comm, in, to, stream);
  }

  void run(const Comm& comm, int* memory, const Stream& stream) const {
    const auto with_view = [&](const Shape& shape, const auto& use) {
      if (shape.is_span) return use(nc::Span(memory + shape.first, shape.size()));
      use(nc::Strided(memory + shape.first, shape.rows, shape.columns, shape.stride));
    };
    const auto rank = static_cast<Size>(comm.rank());
    with_view(ins[rank], [&](const auto& in) {
      with_view(outs[rank], [&](const auto& out) { call(comm, in, out, stream); });
    });
  }

  Kind kind;
  Size peer;  // The root, or how many ranks further on a transfer goes.
  std::vector<Shape> ins;
  std::vector<Shape> outs;
};

void run_rounds(Comm& comm, Stream& stream) {
  connect_threads(comm, stream);
  const auto rank = static_cast<Size>(comm.rank());
  Buffer<int> data(most_calls * area, comm);
  Dice dice;
  for (Size round = 0; round < 40; ++round) {
    const auto value = [&](Size of, Size index) {
      return static_cast<int>(round + 50 * index + 20000 * of);
    };
    Ints wanted(data.size());
    for (Size i = 0; i < wanted.size(); ++i) wanted[i] = value(rank, i);
    data.copy_from(wanted, stream);

    const auto run_steps = [&] {
      for (Size i = dice.between(1, most_calls); i-- > 0;) {
        const Step step(dice, static_cast<Size>(comm.size()), i * area, dice.between(0, 1) == 0);
        step.run(comm, data.data(), stream);
        step.apply(rank, wanted, value);
      }
    };
    if (round % 2 == 0 && groups_freely()) {
      together([&] {
        const Group group;
        run_steps();
      });
    } else {
      together(run_steps);
    }
    expect(data.to_vector(stream) == wanted, "round " + std::to_string(round));
  }
}

}  // namespace

TEST_CASE("ranks with different shapes get the model's result, gaps included",
          "[strided][both_ways]") {
  need(nc::Feature::send_recv);
  on_ranks(run_rounds);
}

TEST_CASE("rows overlap exactly if they share an element", "[strided]") {
  std::array<char, area> memory{};
  const auto rows_of = [&](const Shape& shape) {
    const nc::Strided view(&memory.at(shape.first), shape.rows, shape.columns, shape.stride);
    return nc::detail::Access::state(view);
  };
  Dice dice;
  int interleaved = 0;
  for (int round = 0; round < 20000; ++round) {
    const Shape a = draw_shape(dice, dice.between(1, 12), 0);
    const Shape b = draw_shape(dice, dice.between(1, 12), 0);
    const bool overlap = share_an_element(a, b);
    if (rows_of(a).overlaps(rows_of(b)) != overlap) FAIL("round " << round);
    interleaved += !overlap && a.first < b.first && b.first < a.at(a.size() - 1) ? 1 : 0;
  }
  CHECK(interleaved > 200);
}

}  // namespace strided_random
