// Random programs of every kind of call, launched directly and replayed, against a reference. All
// buffers of a rank lie in one arena, which is compared whole, so a stray write shows too.

#include <random>

#include "low_latency/support.hpp"

#if NCCL_CPP_HAS_ONE_SIDED
namespace low_latency {

using Bytes = std::vector<char>;
using nc::detail::Type;

#ifdef __CUDACC__
__global__ void delay_kernel(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}
#endif

/// The emulator has delays of its own.
void delay([[maybe_unused]] std::uint64_t dice, [[maybe_unused]] const Stream& stream) {
#ifdef __CUDACC__
  if (dice % 4 == 0) {
    nc::detail::launch_kernel(delay_kernel, 1, 1, stream.native_handle(),
                              static_cast<long long>(dice / 4 % 40000));
  }
#endif
}

/// Its results are small integers, whatever the order of the row's total.
struct Shift {
  __host__ __device__ float prepare(std::size_t row, std::size_t column, __half& value) const {
    value = __float2half(__half2float(value) + static_cast<float>((row + column) % 3));
    return __half2float(value);
  }
  __host__ __device__ __half finish(std::size_t row, std::size_t column, __half value,
                                    float total) const {
    const auto term = static_cast<int>(total) % 64 + static_cast<int>((2 * row + column) % 5);
    return __float2half(__half2float(value) + static_cast<float>(term));
  }
};

struct Range {
  Type type;
  std::size_t offset;
  std::size_t count;

  [[nodiscard]] std::size_t size() const { return nc::detail::info(type).size; }

  void set(Bytes& arena, std::size_t i, float value) const {
    const std::uint32_t bits = type == Type::float16    ? inner::narrow<Type::float16>(value)
                               : type == Type::bfloat16 ? inner::narrow<Type::bfloat16>(value)
                               : type == Type::float32  ? inner::narrow<Type::float32>(value)
                                                        : static_cast<std::uint32_t>(value);
    std::memcpy(&arena[offset + i * size()], &bits, size());
  }
  template <class T>
  nc::Span<T> span(Buffer<char>& arena) const {
    return {reinterpret_cast<T*>(arena.data() + offset), count};
  }
  nc::DynamicSpan dynamic(Buffer<char>& arena) const {
    return {static_cast<void*>(arena.data() + offset), count, nc::detail::to_nccl(type)};
  }
};

struct Step {
  enum class Kind : std::uint8_t { sum, plan, rows, route };

  Kind kind;
  std::vector<Range> in;  // A plan has several. For `route`, the second has the counts.
  std::vector<Range> out;
  std::size_t row_size = 1;
};

/// The same on all ranks, except for where the ranges lie.
class Program {
 public:
  Program(unsigned seed, const Comm& comm, int steps)
      : random_(seed),
        own_(static_cast<std::size_t>(comm.rank())),
        ranks_(static_cast<std::size_t>(comm.size())) {
    // Runs of one kind reuse the window soonest.
    auto kind = Step::Kind::sum;
    for (int i = 0; i < steps; ++i) {
      if (random_() % 2 == 0) kind = static_cast<Step::Kind>(random_() % 4);
      steps_.push_back(make_step(kind));
    }
  }

  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] std::size_t bytes() const { return end_; }
  static float scale_of(std::size_t rank) { return static_cast<float>(1 + rank % 2); }

  /// The arena before and after a run on the data of `variant`.
  [[nodiscard]] std::array<Bytes, 2> arenas(unsigned variant) const {
    std::array<Bytes, 2> both{Bytes(end_, 0x55), Bytes(end_, 0x55)};
    std::uint64_t key = variant;
    for (const Step& step : steps_) {
      key = mix(key, 1U);
      if (step.kind == Step::Kind::route) {
        route(step, key, both);
        continue;
      }
      for (std::size_t i = 0; i < step.in.size(); ++i) reduce(step, i, mix(key, i), both);
    }
    return both;
  }

 private:
  /// Small counts are as likely as large ones, and some go to NCCL.
  std::size_t any_count(std::size_t most) {
    const std::size_t limit = std::max<std::size_t>(most >> random_() % 6, 1);
    return random_() % 32 == 0 ? 0 : 1 + random_() % limit;
  }

  Range place(Type type, std::size_t count) {
    const std::size_t size = nc::detail::info(type).size;
    const std::size_t misalignment =
        mix(random_(), own_) % 2 * (mix(end_, own_) % 16 / size * size);
    const Range range{type, end_ + misalignment, count};
    end_ = (range.offset + count * size + 31) / 16 * 16;
    return range;
  }
  Range any_floats(std::size_t most_bytes) {
    const Type type = std::array{Type::float32, Type::float16, Type::bfloat16}[random_() % 3];
    return place(type, any_count(most_bytes / nc::detail::info(type).size));
  }

  Step make_step(Step::Kind kind) {
    Step step{kind, {}, {}};
    if (kind == Step::Kind::plan) {
      for (auto left = 1 + random_() % 5; left > 0; --left) step.in.push_back(any_floats(9 * tile));
      step.out = step.in;
    } else if (kind == Step::Kind::route) {
      step.row_size = 1 + any_count(2 * tile);
      const std::size_t count = any_count(15) * step.row_size;
      step.in = {place(Type::uint8, count), place(Type::int32, ranks_)};
      step.out = {place(Type::uint8, count * ranks_), place(Type::int32, ranks_)};
    } else {
      step.row_size = 1 + any_count(5 * tile);
      const Range in = kind == Step::Kind::sum
                           ? any_floats(40 * tile)
                           : place(Type::float16, step.row_size * any_count(12));
      step.in = {in};
      step.out = {random_() % 2 == 0 ? in : place(in.type, in.count)};
    }
    return step;
  }

  static float value(std::uint64_t key, std::size_t rank, std::size_t i) {
    return static_cast<float>(mix(key + rank, i) % 16);
  }

  void reduce(const Step& step, std::size_t index, std::uint64_t key,
              std::array<Bytes, 2>& both) const {
    const Range& in = step.in[index];
    Floats sums(in.count);
    for (std::size_t i = 0; i < in.count; ++i) {
      for (Bytes& arena : both) in.set(arena, i, value(key, own_, i));
      for (std::size_t rank = 0; rank < ranks_; ++rank)
        sums[i] += value(key, rank, i) * (step.kind == Step::Kind::plan ? scale_of(rank) : 1);
    }
    for (std::size_t row = 0; step.kind == Step::Kind::rows && row < in.count / step.row_size;
         ++row) {
      float* values = &sums[row * step.row_size];
      float total = 0;
      for (std::size_t i = 0; i < step.row_size; ++i)
        total += values[i] += static_cast<float>((row + i) % 3);
      for (std::size_t i = 0; i < step.row_size; ++i)
        values[i] += static_cast<float>(static_cast<std::size_t>(total) % 64 + (2 * row + i) % 5);
    }
    for (std::size_t i = 0; i < in.count; ++i) step.out[index].set(both[1], i, sums[i]);
  }

  /// Each rank sends some of its rows, and about half of them to one rank.
  [[nodiscard]] std::size_t rows_between(const Step& step, std::uint64_t key, std::size_t from,
                                         std::size_t to) const {
    const std::size_t rows = mix(key, from) % (step.in[0].count / step.row_size + 1);
    std::size_t count = 0;
    for (std::size_t row = 0; row < rows; ++row)
      count += (row % 2 == 0 ? key : mix(key + from, row)) % ranks_ == to ? 1U : 0U;
    return count;
  }

  void route(const Step& step, std::uint64_t key, std::array<Bytes, 2>& both) const {
    const auto byte = [&](std::size_t from, std::size_t to, std::size_t i) {
      return static_cast<char>(mix(key + from * ranks_ + to, i));
    };
    std::size_t sent = step.in[0].offset;
    std::size_t received = step.out[0].offset;
    for (std::size_t peer = 0; peer < ranks_; ++peer) {
      const std::size_t to = rows_between(step, key, own_, peer);
      const std::size_t from = rows_between(step, key, peer, own_);
      for (Bytes& arena : both) step.in[1].set(arena, peer, static_cast<float>(to));
      step.out[1].set(both[1], peer, static_cast<float>(from));
      for (std::size_t i = 0; i < to * step.row_size; ++i, ++sent)
        both[0][sent] = both[1][sent] = byte(own_, peer, i);
      for (std::size_t i = 0; i < from * step.row_size; ++i)
        both[1][received++] = byte(peer, own_, i);
    }
  }

  std::mt19937 random_;
  std::size_t own_;
  std::size_t ranks_;
  std::vector<Step> steps_;
  std::size_t end_ = 0;
};

void enqueue(const Step& step, const Fast& fast, nc::Fused<Tested>& plan, Buffer<char>& arena,
             const Stream& stream) {
  const Range& in = step.in[0];
  const Range& out = step.out[0];
  switch (step.kind) {
    case Step::Kind::sum:
      return nc::all_reduce(fast, in.dynamic(arena), out.dynamic(arena), nc::sum, stream);
    case Step::Kind::plan: return nc::all_reduce(fast, plan, nc::sum, stream);
    case Step::Kind::rows:
      return nc::all_reduce_rows(fast, in.span<__half>(arena), out.span<__half>(arena),
                                 step.row_size, Shift(), stream);
    case Step::Kind::route:
      return nc::all_to_all_v(fast, in.span<char>(arena), step.in[1].span<int>(arena),
                              out.span<char>(arena), step.out[1].span<int>(arena), step.row_size,
                              stream);
  }
}

/// Runs directly, replayed and in a `Group` in turn. Without kernels, it only runs directly.
void run_program(const Comm& comm, const Stream& stream, const Fast& fast, unsigned seed, int steps,
                 unsigned runs) {
  const Program program(seed, comm, steps);
  const std::array<std::array<Bytes, 2>, 2> variants{program.arenas(0), program.arenas(1)};
  Buffer<char> arena(program.bytes(), comm);
  std::vector<nc::Fused<Tested>> plans;
  for (const Step& step : program.steps()) {
    plans.emplace_back();
    if (step.kind != Step::Kind::plan) continue;
    std::vector<nc::DynamicSpan> tensors;
    tensors.reserve(step.in.size());
    for (const Range& range : step.in) tensors.push_back(range.dynamic(arena));
    nc::FusedOptions options;
    options.direct_bytes = 2 * tile;
    options.scale = Program::scale_of(static_cast<std::size_t>(comm.rank()));
    plans.back() = {comm, tensors, options};
  }
  std::mt19937 dice(seed * 8 + static_cast<unsigned>(comm.rank()));
  const auto body = [&] {
    for (std::size_t i = 0; i < plans.size(); ++i) {
      delay(dice(), stream);
      enqueue(program.steps()[i], fast, plans[i], arena, stream);
    }
  };
  meet_threads();
  Graph graph;
  for (unsigned run = 0; run < runs; ++run) {
    const auto& [before, after] = variants[run % 2];
    arena.copy_from(before, stream);
    if (run % 3 == 0 || !fast.is_active()) {
      body();
    } else if (run % 3 == 1) {
      if (!graph) graph = Graph(comm, stream, body);
      graph.launch(stream);
    } else {
      const Group group;
      body();
    }
    const Bytes got = arena.to_vector(stream);
    if (got == after) continue;
    const auto wrong = std::mismatch(got.begin(), got.end(), after.begin()).first;
    expect(false, nc::detail::concat("program ", seed, ", run ", run, ": byte ",
                                     wrong - got.begin(), " is wrong"));
  }
  meet_threads();
}

void run_programs(unsigned programs, int steps, unsigned runs) {
  need_kernels();
  on_ranks([&](Comm& comm, Stream& stream) {
    const Fast fast = active(comm, stream);
    for (unsigned seed = 0; seed < programs; ++seed)
      run_program(comm, stream, fast, seed, steps, runs);
  });
}

}  // namespace low_latency

TEST_CASE("random programs of low-latency calls give the reference's results",
          "[.low_latency][low_latency_programs]") {
  low_latency::run_programs(4, 40, 3);
}

TEST_CASE("a million low-latency calls give the reference's results", "[.low_latency_million]") {
  low_latency::run_programs(20, 50, 1000);
}

TEST_CASE("without windows, the same programs give the same results through NCCL",
          "[.low_latency]") {
  const WithoutWindows older;
  on_ranks([](Comm& comm, Stream& stream) {
    connect_threads(comm, stream);
    const low_latency::Fast fast(comm);
    expect(!fast.is_active());
    low_latency::run_program(comm, stream, fast, 0, 24, 1);
  });
}
#endif
