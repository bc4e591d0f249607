// usage: low_latency RANKS
// `LowLatency` beside plain NCCL, on bfloat16 and with a thread for each rank. It verifies each
// method, launched directly and in a graph, and prints a line of JSON for each time.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <nccl_cpp/low_latency.cuh>
#include <string>
#include <vector>

#include "shared_gpu.hpp"
#include "trials.cuh"

#if NCCL_CPP_HAS_ONE_SIDED
namespace {

namespace inner = nc::detail::low_latency;
using Comm = nc::Communicator<>;
using Gpu = inner::GpuOf<nc::Linked>::Type;
using T = __nv_bfloat16;
using Values = std::vector<T>;

constexpr std::size_t kib = 1024;
constexpr std::size_t most_bytes = 16 * kib * kib;
constexpr std::size_t most = most_bytes / sizeof(T);
constexpr std::size_t hidden = 4096;
constexpr int steps_per_graph = 100;

__global__ void empty_kernel() {}

/// Small integers, whose sums are exact.
float value_of(std::size_t rank, std::size_t i) { return static_cast<float>((rank * 3 + i) % 7); }

template <class Make>
Values values(std::size_t count, const Make& make) {
  Values all(count);
  for (std::size_t i = 0; i < count; ++i) all[i] = __float2bfloat16(make(i));
  return all;
}

/// A communicator's settings, with an input and an output in one kind of memory.
struct Setting {
  std::string name;
  ncclComm_t comm;
  T* in;
  T* out;
};

struct Candidate {
  std::string name;
  const Setting& setting;
  std::function<void()> step;
  /// Whether the output is right, or empty if there is none.
  std::function<bool(const Values&)> is_right;
  bool can_be_captured = true;
};

struct Bench : Trials {
  int ctas;  // The most thread blocks that a rank can have.
  bool is_captured = false;
  std::size_t own = static_cast<std::size_t>(comm.rank());
  std::size_t ranks = static_cast<std::size_t>(comm.size());
  std::vector<Setting> settings{};
  std::vector<std::pair<std::string, nc::LowLatency<>>> fast{};

  [[nodiscard]] float sum_of(std::size_t i) const {
    float total = 0;
    for (std::size_t rank = 0; rank < ranks; ++rank) total += value_of(rank, i);
    return total;
  }
  void settle() {
    comm.wait(stream);
    barrier.meet(comm);
  }

  /// Returns what launches `count` steps.
  std::function<void()> launcher(const Candidate& one, int count) {
    const auto steps = [&one, count] {
      for (int i = 0; i < count; ++i) one.step();
    };
    if (!is_captured) return steps;
    settle();
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    check(cudaStreamBeginCapture(raw, cudaStreamCaptureModeThreadLocal));
    steps();
    check(cudaStreamEndCapture(raw, &graph));
    check(cudaGraphInstantiateWithFlags(&ready, graph, 0));
    check(cudaGraphDestroy(graph));
    check(cudaGraphUpload(ready, raw));
    settle();
    const std::shared_ptr<CUgraphExec_st> owner(ready, cudaGraphExecDestroy);
    return [this, owner] { check(cudaGraphLaunch(owner.get(), raw)); };
  }

  /// `prepare(setting)` fills the input. The output has `count` elements.
  template <class Prepare>
  void measure(const std::string& name, std::size_t bytes, std::size_t count,
               const std::vector<Candidate>& all, const Prepare& prepare) {
    const std::string work = name + (is_captured ? ", graph" : ", direct");
    const int steps = is_captured && bytes <= most_bytes / 8 ? steps_per_graph : steps_per_wait;
    std::vector<std::string> names;
    std::vector<std::function<void()>> series;
    for (const Candidate& one : all) {
      if (is_captured && !one.can_be_captured) continue;
      const nc::Span<T> out(one.setting.out, count);
      out.copy_from(values(count, [](std::size_t) { return -1.F; }), stream);
      prepare(one.setting);
      settle();
      const std::function<void()> once = launcher(one, 1);
      once();
      settle();
      if (one.is_right && !one.is_right(out.to_vector(stream)))
        throw std::runtime_error(concat("wrong result: ", work, ", ", bytes, " B, ", one.name));
      names.push_back(one.name);
      series.emplace_back([this, launch = launcher(one, steps)] {
        launch();
        comm.wait(stream);
      });
      settle();
    }
    const std::vector<double> times = medians(
        21, [&] { barrier.meet(comm); }, series);
    for (std::size_t i = 0; own == 0 && i < names.size(); ++i) {
      print("work", json_string(work), "method", json_string(names[i]), "bytes", bytes, "ns",
            std::lround(times[i] * 1e9 / steps));
    }
    settle();
  }

  void fill_input(T* to, std::size_t count) {
    nc::Span(to, count).copy_from(values(count, [&](std::size_t i) { return value_of(own, i); }),
                                  stream);
  }
  void nccl_sum(const Setting& on, const T* in, std::size_t count) const {
    check(ncclAllReduce(in, on.out, count, ncclBfloat16, ncclSum, on.comm, raw));
  }
  [[nodiscard]] auto has_sums() const {
    return [this](const Values& got) {
      for (std::size_t i = 0; i < got.size(); ++i) {
        if (__bfloat162float(got[i]) != sum_of(i)) return false;
      }
      return true;
    };
  }

  void all_reduce(std::size_t bytes) {
    const std::size_t count = bytes / sizeof(T);
    const Setting& plain = settings.front();
    std::vector<Candidate> all;
    all.reserve(settings.size() + fast.size() + 1);
    for (const Setting& on : settings)
      all.push_back({on.name, on, [&] { nccl_sum(on, on.in, count); }, has_sums()});
    for (const auto& way : fast) {
      if (&way != &fast.front() && bytes > nc::LowLatencyOptions().max_bytes) continue;
      const auto step = [&] {
        nc::all_reduce(way.second, nc::Span(plain.in, count), nc::Span(plain.out, count), nc::sum,
                       stream);
      };
      all.push_back({way.first, plain, step, has_sums()});
    }
    if (bytes == 8) {
      all.push_back({"empty kernel",
                     plain,
                     [&] { nc::detail::launch_kernel(empty_kernel, 1, 32, raw); },
                     {}});
    }
    measure("all-reduce", bytes, count, all, [&](const Setting& on) { fill_input(on.in, count); });
  }

  void norm(std::size_t rows, nc::Buffer<T>& spare) {
    const std::size_t count = rows * hidden;
    const nc::Span<T> residual = spare.subspan(hidden, count);
    const nc::Span<T> weight = spare.subspan(0, hidden);
    const auto is_right = [&](const Values& got) {
      for (std::size_t first = 0; first < count; first += hidden) {
        double squares = 0;
        for (std::size_t i = first; i < first + hidden; ++i) squares += std::pow(sum_of(i) + 1, 2);
        for (std::size_t i = first; i < first + hidden; ++i) {
          const double wanted = (sum_of(i) + 1) / std::sqrt(squares / hidden);
          if (!(std::abs(__bfloat162float(got[i]) - wanted) <= wanted / 128)) return false;
        }
      }
      return true;
    };
    std::vector<Candidate> all;
    for (const Setting& on : settings) {
      const auto step = [&] {
        // The second kernel is the library's, with a block for each row.
        using Work = inner::RowWork<T, inner::RmsNorm<T>>;
        const auto blocks = static_cast<unsigned>(rows);
        nccl_sum(on, on.in, count);
        Gpu::launch(Gpu::entry<Work, 1>(),
                    Work{nullptr,
                         reinterpret_cast<char*>(on.out),
                         hidden * sizeof(T),
                         blocks,
                         hidden * sizeof(T) / inner::unit_bytes,
                         {residual.data(), weight.data(), hidden, 0}},
                    blocks, raw, false);
      };
      all.push_back({on.name, on, step, is_right});
    }
    const Setting& plain = settings.front();
    for (const auto& way : fast) {
      const auto step = [&] {
        nc::all_reduce_rms_norm(way.second, nc::Span(plain.in, count), residual, weight,
                                nc::Span(plain.out, count), 0, stream);
      };
      all.push_back({way.first, plain, step, is_right});
    }
    measure("RMS norm", count * sizeof(T), count, all, [&](const Setting& on) {
      fill_input(on.in, count);
      spare.subspan(0, hidden + count)
          .copy_from(values(hidden + count, [](std::size_t) { return 1.F; }), stream);
    });
  }

  /// The tensors lie side by side, of which only the flat buffer makes use.
  void many_tensors() {
    constexpr std::size_t size = 4 * kib / sizeof(T);
    constexpr std::size_t count = 256 * size;
    const Setting& plain = settings.front();
    std::vector<nc::Span<T>> tensors;
    for (std::size_t at = 0; at < count; at += size) tensors.emplace_back(plain.out + at, size);
    nc::Fused plan(comm, tensors);
    const auto group = [&] {
      check(ncclGroupStart());
      for (const nc::Span<T> one : tensors)
        check(ncclAllReduce(one.data(), one.data(), size, ncclBfloat16, ncclSum, raw_comm, raw));
      check(ncclGroupEnd());
    };
    std::vector<Candidate> all{
        {"plain, in a group", plain, group, has_sums(), false},
        {"Fused on NCCL", plain, [&] { nc::all_reduce(comm, plan, nc::sum, stream); }, has_sums()}};
    for (const Setting& on : settings)
      all.push_back({on.name + ", flat", on, [&] { nccl_sum(on, on.out, count); }, has_sums()});
    for (const auto& way : fast) {
      all.push_back({way.first, plain, [&] { nc::all_reduce(way.second, plan, nc::sum, stream); },
                     has_sums()});
    }
    measure("256 x 4 KiB", count * sizeof(T), count, all,
            [&](const Setting& on) { fill_input(on.out, count); });
  }

  /// Each rank sends half of its rows to the next, and deals out the rest.
  void routing() {
    constexpr std::size_t rows = 16;
    constexpr std::size_t share = rows * hidden;
    const auto rows_between = [&](std::size_t from, std::size_t to) {
      int count = to == (from + 1) % ranks ? rows / 2 : 0;
      for (std::size_t row = 0; row < rows / 2; ++row) count += row % ranks == to ? 1 : 0;
      return count;
    };
    std::vector<int> host(2 * ranks);
    for (std::size_t to = 0; to < ranks; ++to) host[to] = rows_between(own, to);
    nc::Buffer<int> counts(host.size(), comm);
    counts.copy_from(host, stream);
    nc::Buffer<int> pinned(host.size(), comm, nc::BufferKind::pinned);
    const auto is_routed = [&](const Values& got) {
      std::size_t at = 0;
      for (std::size_t from = 0; from < ranks; ++from) {
        std::size_t i = 0;
        for (std::size_t to = 0; to < own; ++to) i += rows_between(from, to) * hidden;
        for (const std::size_t end = i + rows_between(from, own) * hidden; i < end; ++i) {
          if (__bfloat162float(got[at++]) != value_of(from, i)) return false;
        }
      }
      return true;
    };
    const auto is_padded = [&](const Values& got) {
      for (std::size_t i = 0; i < got.size(); ++i) {
        if (__bfloat162float(got[i]) != value_of(i / share, own * share + i % share)) return false;
      }
      return true;
    };
    const Setting& plain = settings.front();
    const auto through_host = [&] {
      check(ncclAlltoAll(counts.data(), counts.data() + ranks, 1, ncclInt32, raw_comm, raw));
      check(cudaMemcpyAsync(pinned.data(), counts.data(), host.size() * sizeof(int),
                            cudaMemcpyDeviceToHost, raw));
      check(cudaStreamSynchronize(raw));
      check(ncclGroupStart());
      for (std::size_t peer = 0, sent = 0, received = 0; peer < ranks; ++peer) {
        const std::size_t to = pinned.data()[peer] * hidden;
        const std::size_t from = pinned.data()[ranks + peer] * hidden;
        check(ncclSend(plain.in + sent, to, ncclBfloat16, static_cast<int>(peer), raw_comm, raw));
        check(ncclRecv(plain.out + received, from, ncclBfloat16, static_cast<int>(peer), raw_comm,
                       raw));
        sent += to, received += from;
      }
      check(ncclGroupEnd());
    };
    const auto on_device = [&] {
      nc::all_to_all_v(fast.front().second, nc::Span(plain.in, share), counts.subspan(0, ranks),
                       nc::Span(plain.out, ranks * share), counts.subspan(ranks, ranks), hidden,
                       stream);
    };
    std::vector<Candidate> all{
        {"plain, counts through the host", plain, through_host, is_routed, false},
        {fast.front().first, plain, on_device, is_routed}};
    for (const Setting& on : settings) {
      const auto step = [&] {
        check(ncclAlltoAll(on.in, on.out, share, ncclBfloat16, on.comm, raw));
      };
      if (on.name.find("wide") == std::string::npos)
        all.push_back({on.name + ", padded", on, step, is_padded});
    }
    measure("token routing", share * sizeof(T), ranks * share, all,
            [&](const Setting& on) { fill_input(on.in, ranks * share); });
  }

  void add_fast(const std::string& name, const nc::LowLatencyOptions& options) {
    if (!fast.emplace_back(name, nc::LowLatency(comm, options)).second.is_active())
      throw std::runtime_error("LowLatency is not active");
  }

  void run(nc::Options options) {
    if (!nc::LowLatency(comm).is_active()) {
      if (own == 0) std::puts("LowLatency: skipped, because it is not active on these ranks");
      return;
    }
    options.graph_usage_mode = 1;
    const Comm tuned = comm.split(0, 0, options);
    options.min_ctas = options.max_ctas = ctas;
    options.cga_cluster_size = 0;
    const Comm wide = comm.split(0, 0, options);
    nc::Buffer<T> memory(2 * most, comm);
    nc::Buffer<T> spare(33 * hidden, comm);
    nc::SymmetricBuffer<T> in_tuned(2 * most, tuned);
    nc::SymmetricBuffer<T> in_wide(2 * most, wide);
    const auto add = [&](const char* name, const Comm& on, T* data) {
      settings.push_back({name, on.native_handle(), data, data + most});
    };
    add("plain, default", comm, memory.data());
    add("plain, tuned", tuned, memory.data());
    add("plain, tuned, wide", wide, memory.data());
    add("plain, window", tuned, in_tuned.data());
    add("plain, window, wide", wide, in_wide.data());
    add_fast("LowLatency", {});
    add_fast("LowLatency, one shot", {SIZE_MAX});
    add_fast("LowLatency, two shots", {0, SIZE_MAX});
    add_fast("LowLatency, barriers", {0, 0});
    for (const Comm* on : {static_cast<const Comm*>(&comm), &tuned, &wide}) {
      nc::warm_up(*on, stream);
      settle();
    }
    // A capture slows a communicator's later direct calls, so those come first.
    for (const bool captures : {false, true}) {
      is_captured = captures;
      for (const std::size_t bytes : {std::size_t{8}, kib, 8 * kib, 64 * kib, 256 * kib,
                                      most_bytes / 16, most_bytes / 8, most_bytes})
        all_reduce(bytes);
      for (const std::size_t rows : {1U, 8U, 32U}) norm(rows, spare);
      many_tensors();
      routing();
    }
    barrier.meet(comm);
  }
};

}  // namespace

int main(int argc, char** argv) try {
  const int ranks = argc == 2 ? std::atoi(argv[1]) : 0;
  if (ranks < 2 || ranks > 16) throw std::runtime_error("usage: low_latency RANKS, from 2 to 16");
  const int sharing = prepare_symmetric_gpus(ranks);
  nc::Options options{std::chrono::seconds(30)};
  if (sharing > 1) options.max_ctas = 64 / sharing;  // As in `fusion`.
  const int ctas = widest_kernel(sharing);
  SpinBarrier barrier;
  nc::run_ranks(
      ranks,
      [&](Comm& comm) {
        Bench{{comm, barrier}, ctas}.run(options);
      },
      options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
#else
int main() { std::puts("LowLatency: skipped, because it needs NCCL 2.29 or later"); }
#endif
