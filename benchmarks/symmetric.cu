// usage: symmetric RANKS
// Symmetric memory beside ordinary memory, with a thread for each rank. It prints a line of JSON
// for each result, which report.py reads. It is a program of its own because `fusion` sets
// NCCL_MAX_CTAS on a shared GPU, which would override the tuning.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "models.hpp"
#include "shared_gpu.hpp"
#include "trials.cuh"

#if NCCL_CPP_HAS_WINDOWS
namespace {

struct Bench : Trials {
  using Comm = nc::Communicator<>;

  /// The name of a method on the tuned communicator or the default one, which says what it got.
  static std::string name_of(const char* owner, bool is_symmetric, bool is_tuned) {
    return concat(is_symmetric ? "symmetric " : "no window, ", owner, is_tuned ? ", tuned" : "");
  }

  Method in_buffer(const Comm& on, std::size_t count) {
    const auto data = std::make_shared<nc::SymmetricBuffer<float>>(count, on);
    barrier.meet(comm);
    return {name_of("buffer", data->is_symmetric(), &on != &comm), {*data}, [this, &on, data] {
              nc::all_reduce(on, *data, nc::sum, stream);
            }};
  }

  Method in_buckets(const Comm& on, const Counts& counts) {
    nc::BucketOptions options;
    options.symmetric = true;
    const auto buckets = std::make_shared<nc::Buckets<float>>(on, counts, options);
    barrier.meet(comm);
    Tensors tensors;
    for (std::size_t i = 0; i < counts.size(); ++i) tensors.push_back(buckets->tensor(i));
    return {name_of("buckets", buckets->is_symmetric(), &on != &comm), tensors,
            [this, &on, buckets] { nc::all_reduce(on, *buckets, nc::sum, stream); }};
  }

  void compare_memory(const char* work, const Counts& counts, std::optional<int> max_ctas) {
    const std::size_t count = std::accumulate(counts.begin(), counts.end(), std::size_t{0});
    const nc::Options best = nc::tune_symmetric(comm, count * sizeof(float), max_ctas);
    const std::string chosen = best.min_ctas ? concat(*best.min_ctas) : "the default number of";
    if (comm.rank() == 0) std::printf("%s: tuning chose %s thread blocks\n", work, chosen.c_str());
    const Comm tuned = comm.split(0, 0, best);
    nc::Buffer<float> flat(count, comm);
    barrier.meet(comm);
    const auto plain = [&](ncclComm_t on) {
      return [&, on] {
        check(ncclAllReduce(flat.data(), flat.data(), count, ncclFloat, ncclSum, on, raw));
      };
    };
    std::vector<Method> methods{{"plain flat buffer", {flat}, plain(raw_comm)},
                                {"plain flat buffer, tuned", {flat}, plain(tuned.native_handle())}};
    for (const Comm* on : {static_cast<const Comm*>(&comm), &tuned})
      methods.push_back(counts.size() == 1 ? in_buffer(*on, count) : in_buckets(*on, counts));
    all_reduces(work, counts, methods);
  }

  void run(std::optional<int> max_ctas) {
    nc::warm_up(comm, {}, stream);
    barrier.meet(comm);
    compare_memory("16 MiB", {(std::size_t{16} << 20U) / sizeof(float)}, max_ctas);
    barrier.meet(comm);
    compare_memory("ResNet-50, by memory", resnet_50(), max_ctas);
    barrier.meet(comm);
  }
};

}  // namespace

int main(int argc, char** argv) try {
  const int ranks = argc == 2 ? std::atoi(argv[1]) : 0;
  if (ranks < 2 || ranks > 16) throw std::runtime_error("usage: symmetric RANKS, from 2 to 16");
  const int sharing = prepare_symmetric_gpus(ranks);
  nc::Options options{std::chrono::seconds(30)};
  std::optional<int> max_ctas;
  if (sharing > 1) {
    options.max_ctas = 64 / sharing;  // As in `fusion`.
    max_ctas = widest_kernel(sharing);
  }
  SpinBarrier barrier;
  nc::run_ranks(
      ranks,
      [&](nc::Communicator<>& comm) {
        Bench{{comm, barrier}}.run(max_ctas);
      },
      options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
#else
int main() { std::puts("Symmetric memory: skipped, because it needs NCCL 2.28 or later"); }
#endif
