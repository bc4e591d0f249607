// Every operation x type x reduction x placement x count, against support/samples.hpp.

#include <optional>

#include "support/samples.hpp"

namespace {

using nc::detail::Operation;

struct Case {
  Operation operation;
  bool in_place;
  std::size_t count;  // One rank's part.
  int root;
  nc::Reduction op;
};

/// Which buffers hold a part for each rank.
bool has_whole_input(Operation o) {
  return o == Operation::reduce_scatter || o == Operation::scatter || o == Operation::all_to_all;
}
bool has_whole_output(Operation o) {
  return o == Operation::all_gather || o == Operation::gather || o == Operation::all_to_all;
}

template <class View>
void launch_reducing(const Case& c, const Comm& comm, View in, View out, const Stream& stream) {
  switch (c.operation) {
    case Operation::all_reduce:
      return c.in_place ? nc::all_reduce(comm, in, c.op, stream)
                        : nc::all_reduce(comm, in, out, c.op, stream);
    case Operation::reduce:
      return c.in_place ? nc::reduce(comm, in, c.op, c.root, stream)
                        : nc::reduce(comm, in, out, c.op, c.root, stream);
    default:
      return c.in_place ? nc::reduce_scatter(comm, in, c.op, stream)
                        : nc::reduce_scatter(comm, in, out, c.op, stream);
  }
}

template <class View>
void launch_moving(const Case& c, const Comm& comm, View in, View out, const Stream& stream) {
  const int next = (comm.rank() + 1) % comm.size();
  const int previous = (comm.rank() + comm.size() - 1) % comm.size();
  switch (c.operation) {
    case Operation::broadcast:
      return c.in_place ? nc::broadcast(comm, in, c.root, stream)
                        : nc::broadcast(comm, in, out, c.root, stream);
    case Operation::all_gather:
      return c.in_place ? nc::all_gather(comm, in, stream) : nc::all_gather(comm, in, out, stream);
    case Operation::gather:
      return c.in_place ? nc::gather(comm, in, c.root, stream)
                        : nc::gather(comm, in, out, c.root, stream);
    case Operation::scatter:
      return c.in_place ? nc::scatter(comm, in, c.root, stream)
                        : nc::scatter(comm, in, out, c.root, stream);
    case Operation::all_to_all: return nc::all_to_all(comm, in, out, stream);
    case Operation::send_recv: return nc::send_recv(comm, in, next, out, previous, stream);
    default: {
      const Group group;
      nc::send(comm, in, next, stream);
      nc::recv(comm, out, previous, stream);
    }
  }
}

/// A run of elements in the arena.
struct Area {
  std::size_t offset;
  std::size_t count;
};

/// An element type, with the code that needs to know it.
struct Subject {
  std::string name;
  std::size_t size;
  std::function<void(const Case&, const Comm&, std::byte*, Area, Area, const Stream&)> launch;
  Samples (*samples)(std::size_t, int, nc::Reduction) = nullptr;
  bool (*is_close)(const std::byte*, const std::byte*, double) = nullptr;
};

bool reduces(Operation o) {
  return o == Operation::all_reduce || o == Operation::reduce || o == Operation::reduce_scatter;
}

template <class T, bool Dynamic = false>
Subject subject(const std::string& name) {
  Subject result{name, sizeof(T), nullptr};
  result.launch = [](const Case& c, const Comm& comm, std::byte* arena, Area in, Area out,
                     const Stream& stream) {
    const auto view = [&](Area area) {
      T* data = reinterpret_cast<T*>(arena) + area.offset;
      if constexpr (Dynamic) {
        return nc::DynamicSpan(data, area.count, nc::data_type_v<T>);
      } else {
        return nc::Span(data, area.count);
      }
    };
    if constexpr (nc::has_data_type_v<T>) {
      if (reduces(c.operation)) return launch_reducing(c, comm, view(in), view(out), stream);
    }
    launch_moving(c, comm, view(in), view(out), stream);
  };
  if constexpr (nc::has_data_type_v<T>) {
    result.samples = reducible_samples<T>;
    result.is_close = is_close<T>;
  }
  return result;
}

/// What `rank`'s output must become; nothing if it has none.
std::optional<Bytes> expected_output(const Case& c, const Samples& samples, std::size_t part,
                                     std::size_t rank) {
  const std::size_t ranks = samples.inputs.size();
  const auto root = static_cast<std::size_t>(c.root);
  Bytes out;
  const auto take = [&](const Bytes& from, std::size_t index) {
    out.insert(out.end(), from.data() + index * part, from.data() + (index + 1) * part);
  };
  if (rank != root && (c.operation == Operation::reduce || c.operation == Operation::gather)) {
    return std::nullopt;
  }
  if (reduces(c.operation)) {
    take(samples.reduced, has_whole_input(c.operation) ? rank : 0);
  } else if (has_whole_output(c.operation)) {
    for (const Bytes& input : samples.inputs) take(input, has_whole_input(c.operation) ? rank : 0);
  } else if (c.operation == Operation::broadcast || c.operation == Operation::scatter) {
    take(samples.inputs[root], has_whole_input(c.operation) ? rank : 0);
  } else {
    take(samples.inputs[(rank + ranks - 1) % ranks], 0);
  }
  return out;
}

constexpr std::size_t guard = 3;
constexpr std::byte poison{0xEE};

/// The arena is poison but for the input. Afterwards every byte of it is compared, so the guards
/// around the buffers and an input that must not change are checked too.
void run_case(const Case& c, const Subject& type, const Samples& samples, const Comm& comm,
              Buffer<std::byte>& arena, const Stream& stream) {
  const auto rank = static_cast<std::size_t>(comm.rank());
  const std::size_t whole = c.count * samples.inputs.size();
  Area in{guard, has_whole_input(c.operation) ? whole : c.count};
  Area out{2 * guard + whole, has_whole_output(c.operation) ? whole : c.count};
  const Area both{guard, std::max(in.count, out.count)};
  if (c.in_place) {
    in.offset = guard + (in.count < out.count ? rank * c.count : 0);
    out.offset = guard + (out.count < in.count ? rank * c.count : 0);
  }

  Bytes expected(arena.size(), poison);
  std::copy_n(samples.inputs[rank].data(), in.count * type.size, &expected[in.offset * type.size]);
  arena.copy_from(expected, stream);
  if (const auto output = expected_output(c, samples, c.count * type.size, rank)) {
    std::copy(output->begin(), output->end(), &expected[out.offset * type.size]);
  }
  together([&] { type.launch(c, comm, arena.data(), c.in_place ? both : in, out, stream); });

  const Bytes actual = arena.to_vector(stream);
  if (std::memcmp(actual.data(), expected.data(), actual.size()) == 0) return;
  for (std::size_t i = 0; i * type.size < actual.size(); ++i) {
    const std::byte* got = &actual[i * type.size];
    const std::byte* wanted = &expected[i * type.size];
    const bool computed = reduces(c.operation) && i - out.offset < out.count;
    if (std::memcmp(got, wanted, type.size) == 0) continue;
    if (computed && type.is_close(got, wanted, samples.tolerance)) continue;
    expect(false, nc::detail::concat(name(c.operation), c.in_place ? " in place, " : ", ", c.count,
                                     " x ", type.name, ", ", c.op.name(), ", rank ", rank,
                                     ": wrong value at element ", i, " of the arena"));
  }
}

void sweep(const Subject& type, const Comm& comm, const Stream& stream) {
  const auto ranks = static_cast<std::size_t>(comm.size());
  // Large enough on a GPU for NCCL to change protocol.
  const std::size_t large = ((is_simulated() ? 1U << 14U : 1U << 19U) / ranks) | 1U;
  int root = 0;
  const auto run = [&](std::initializer_list<Operation> operations, const Samples& samples,
                       nc::Reduction op) {
    for (const std::size_t count : {std::size_t{0}, std::size_t{1}, std::size_t{37}, large}) {
      Buffer<std::byte> arena((3 * guard + 2 * count * ranks) * type.size, comm);
      for (const Operation operation : operations) {
        root = (root + 1) % comm.size();
        run_case({operation, false, count, root, op}, type, samples, comm, arena, stream);
        if (operation >= Operation::all_to_all) continue;
        run_case({operation, true, count, root, op}, type, samples, comm, arena, stream);
      }
    }
  };
  run({Operation::broadcast, Operation::all_gather, Operation::gather, Operation::scatter,
       Operation::all_to_all, Operation::send, Operation::send_recv},
      random_bytes(large * ranks * type.size, comm.size()), nc::sum);
  if (type.samples == nullptr) return;
  std::vector<nc::Reduction> reductions{nc::sum, nc::prod, nc::min, nc::max};
  if (nc::supports<Tested>(nc::Feature::avg)) reductions.push_back(average());
  for (const nc::Reduction op : reductions) {
    run({Operation::all_reduce, Operation::reduce, Operation::reduce_scatter},
        type.samples(large * ranks, comm.size(), op), op);
  }
}

void sweep(const std::vector<Subject>& types) {
  REQUIRE(rank_count() <= 8);
  on_ranks([&](Comm& comm, Stream& stream) {
    for (const Subject& type : types) sweep(type, comm, stream);
  });
}

struct Rgb {
  unsigned char red, green, blue;
};

}  // namespace

TEST_CASE("every operation on integers", "[sweep][both_ways]") {
  sweep({subject<std::int8_t>("int8"), subject<std::uint8_t>("uint8"),
         subject<std::int32_t>("int32"), subject<std::uint32_t>("uint32"),
         subject<std::int64_t>("int64"), subject<std::uint64_t>("uint64")});
}

TEST_CASE("every operation on half, float and double", "[sweep][both_ways]") {
  sweep({subject<__half>("half"), subject<float>("float"), subject<double>("double")});
}

TEST_CASE("every operation on bfloat16", "[sweep][both_ways]") {
#if NCCL_CPP_HAS_BFLOAT16
  if (!nc::supports<Tested>(nc::Feature::bfloat16)) SKIP("this library has no bfloat16");
  sweep({subject<__nv_bfloat16>("bfloat16")});
#else
  SKIP("these headers have no bfloat16");
#endif
}

TEST_CASE("every operation on fp8", "[sweep][both_ways]") {
#if NCCL_CPP_HAS_FP8
  if (!nc::supports<Tested>(nc::Feature::fp8) || !gpu_reduces_fp8())
    SKIP("reducing fp8 needs NCCL 2.24 and sm_90");
  sweep({subject<__nv_fp8_e4m3>("fp8_e4m3"), subject<__nv_fp8_e5m2>("fp8_e5m2")});
#else
  SKIP("these headers have no fp8");
#endif
}

TEST_CASE("every operation on types that NCCL lacks", "[sweep][both_ways]") {
  sweep({subject<short>("short"), subject<Rgb>("Rgb")});
}

TEST_CASE("every operation on a type known at run time", "[sweep][both_ways]") {
  sweep({subject<__half, true>("dynamic half"), subject<std::int64_t, true>("dynamic int64")});
}
