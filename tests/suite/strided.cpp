// Ranges that can tell that they are not contiguous. tests/ranges has the real libraries.

#include <algorithm>
#include <array>
#include <random>

#include "support/harness.hpp"

namespace strided {
namespace {

struct Base {
  int* first;
  std::size_t count;
  [[nodiscard]] int* data() const { return first; }
  [[nodiscard]] std::size_t size() const { return count; }
};

struct Tensor : Base {
  bool answer;
  [[nodiscard]] bool is_contiguous() const { return answer; }
  void resize(std::size_t /*count*/) {}  // With this it is a host value too, as Eigen's blocks are.
};

/// Its `stride()` is in bytes.
struct Slice : Base {
  std::size_t step;
  [[nodiscard]] std::size_t stride() const { return step * sizeof(int); }
  int& operator[](std::size_t i) const { return first[i * step]; }
};

struct Cube : Base {
  std::array<long, 3> extents;
  std::array<long, 3> steps;
  [[nodiscard]] const auto& shape() const { return extents; }
  [[nodiscard]] const auto& strides() const { return steps; }
};

/// As in Boost.MultiArray, its `size()` is the number of its rows.
struct Rows : Base {
  std::size_t columns;
  [[nodiscard]] std::size_t num_elements() const { return count * columns; }
};

/// Whether the elements are those from the first to the `size()`th, each once.
bool fills_its_size(const Cube& cube) {
  std::vector<long> offsets;
  for (long i = 0; i < cube.extents[0]; ++i) {
    for (long j = 0; j < cube.extents[1]; ++j) {
      for (long k = 0; k < cube.extents[2]; ++k)
        offsets.push_back(i * cube.steps[0] + j * cube.steps[1] + k * cube.steps[2]);
    }
  }
  std::sort(offsets.begin(), offsets.end());
  long next = 0;
  return std::all_of(offsets.begin(), offsets.end(), [&](long offset) { return offset == next++; });
}

}  // namespace

TEST_CASE("a range that is not contiguous is refused wherever a buffer goes", "[strided]") {
  on_ranks([](Comm& comm, Stream& stream) {
    const auto ranks = static_cast<std::size_t>(comm.size());
    auto data = buffer_of(Ints(2 * ranks, 1), comm, stream);
    Buffer<int> good(ranks, comm);
    const Tensor bad{{data.data(), ranks}, false};
    const Ints ones(ranks, 1);
    const auto refused = [](const char* role, const auto& action) {
      expect_refusal({std::string("the ") + role + " is not contiguous", "use Strided"}, action);
    };
    refused("input", [&] { nc::all_reduce(comm, bad, nc::sum, stream); });
    refused("output", [&] { nc::all_reduce(comm, good, bad, nc::sum, stream); });
    refused("buffer", [&] { nc::all_gather(comm, bad, stream); });
    refused("input", [&] { nc::send(comm, bad, 0, stream); });
    refused("output", [&] { nc::send_recv(comm, {}, nc::no_peer, bad, 0, stream); });
    refused("output", [&] { nc::all_to_all_v(comm, good, ones, bad, ones, stream); });
    refused("range", [&] { static_cast<void>(nc::Span(bad)); });
    refused("value", [&] { static_cast<void>(nc::all_reduce_value(comm, bad, nc::sum, stream)); });
    refused("value", [&] { nc::gather_value(comm, bad, 0, stream); });
    Ints host(2 * ranks);
    refused("source", [&] { good.copy_from(Slice{{host.data(), ranks}, 2}, stream); });
#if NCCL_CPP_HAS_REGISTRATION
    if (nc::supports<Tested>(nc::Feature::registration))
      refused("memory", [&] { const nc::Registration registration(comm, bad); });
#endif

    nc::all_reduce(comm, Tensor{{data.data(), ranks}, true}, nc::sum, stream);
    nc::all_reduce(comm, Slice{{data.data() + ranks, ranks}, 1}, nc::sum, stream);
    expect(data.to_vector(stream) == Ints(2 * ranks, comm.size()));
  });
}

TEST_CASE("strides are refused exactly if they leave a gap or repeat an element", "[strided]") {
  std::mt19937 random(24);  // NOLINT(bugprone-random-generator-seed)
  const auto between = [&](long least, long most) {
    return std::uniform_int_distribution<long>(least, most)(random);
  };
  int element = 0;
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    Cube cube{{&element, 1}, {}, {}};
    for (std::size_t i = 0; i < 3; ++i) {
      cube.extents[i] = between(0, 3);
      cube.steps[i] = between(-1, 6);
      cube.count *= static_cast<std::size_t>(cube.extents[i]);
    }
    const bool is_accepted = !nc::detail::is_strided(cube);
    if (is_accepted != fills_its_size(cube)) FAIL("round " << round);
    accepted += is_accepted && cube.count > 3 ? 1 : 0;
  }
  CHECK(accepted > 20);
}

TEST_CASE("a range whose size counts only its rows is refused", "[strided][both_ways]") {
  on_ranks([](Comm& comm, Stream& stream) {
    auto data = buffer_of(Ints(4, 1), comm, stream);
    const Rows matrix{{data.data(), 2}, 2};
    expect_refusal({"input", "num_elements()"},
                   [&] { nc::all_reduce(comm, matrix, nc::sum, stream); });
    expect_refusal({"range", "num_elements()"}, [&] { static_cast<void>(nc::Span(matrix)); });
    together([&] { nc::all_reduce(comm, Rows{{data.data(), 4}, 1}, nc::sum, stream); });
    expect(data.to_vector(stream) == Ints(4, comm.size()));
  });
}

TEST_CASE("a range whose size counts its padding is a block of memory", "[strided]") {
  std::array<int, 8> memory{};
  CHECK(nc::Span(Cube{{memory.data(), 8}, {1, 2, 3}, {8, 4, 1}}).size() == 8);
  CHECK_THROWS_AS(nc::Span(Cube{{memory.data(), 6}, {1, 2, 3}, {8, 4, 1}}), nc::InvalidArgument);
}

}  // namespace strided
