// Sums 16 MiB over all ranks, checks every element, and times it. scripts/demo runs this.

#include <chrono>
#include <cstdio>
#include <nccl_cpp/host.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "shared_gpu.hpp"

namespace nc = nccl_cpp;

namespace {

constexpr std::size_t count = std::size_t{4} << 20U;
constexpr int repeats = 10;
constexpr int most_ranks = 32;

/// Small whole numbers, so that a sum is exact in any order.
float value(std::size_t index, int factor) {
  return static_cast<float>(factor * int(index % 1000));
}

template <class B>
void run_rank(nc::Communicator<B>& comm) {
  const nc::Stream stream(comm);
  nc::Buffer<float, B> in(count, comm);
  nc::Buffer<float, B> out(count, comm);
  std::vector<float> host(count);
  for (std::size_t i = 0; i < count; ++i) host[i] = value(i, comm.rank() + 1);
  in.copy_from(host, stream);

  nc::all_reduce(comm, in, out, nc::sum, stream);  // The first call also connects the ranks.
  out.copy_from(std::vector<float>(count, -1), stream);
  nc::barrier(comm, stream);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) nc::all_reduce(comm, in, out, nc::sum, stream);
  comm.wait(stream);
  const std::chrono::duration<double> time = (std::chrono::steady_clock::now() - start) / repeats;

  const int ranks = comm.size();
  host = out.to_vector(stream);
  for (std::size_t i = 0; i < count; ++i) {
    if (host[i] == value(i, ranks * (ranks + 1) / 2)) continue;
    throw std::runtime_error("rank " + std::to_string(comm.rank()) +
                             " has a wrong sum at element " + std::to_string(i) + ": " +
                             std::to_string(host[i]));
  }
  nc::barrier(comm, stream);
  if (comm.rank() != 0) return;
  const double bus_bytes = 2.0 * (ranks - 1) / ranks * count * sizeof(float);
  std::printf("all_reduce of %zu floats: every sum is correct on every rank\n", count);
  std::printf("time %.3f ms, bus bandwidth %.2f GB/s\n", time.count() * 1e3,
              bus_bytes / time.count() / 1e9);
}

/// 0 if not given.
int parse_ranks(const std::vector<std::string>& arguments) {
  if (arguments.empty()) return 0;
  std::string text;
  for (const std::string& argument : arguments) text += (text.empty() ? "" : " ") + argument;
  int ranks = 0;
  char extra = 0;
  if (std::sscanf(text.c_str(), "--ranks%*[= ]%3d %c", &ranks, &extra) != 1 || ranks < 1 ||
      ranks > most_ranks) {
    throw std::runtime_error("expected [--ranks N] with N in 1.." + std::to_string(most_ranks) +
                             ", not '" + text + "'");
  }
  return ranks;
}

}  // namespace

int main(int argc, char** argv) try {
  int ranks = parse_ranks({argv + 1, argv + argc});
  const int gpus = shared_gpu::count_gpus();
  if (gpus == 0) {
    if (ranks == 0) ranks = nc::device_count<nc::Host>();
    std::printf("No GPU: %d Host ranks, on CPU threads\n", ranks);
    nc::run_ranks<nc::Host>(ranks, run_rank<nc::Host>);
    return 0;
  }

  if (ranks == 0) ranks = gpus;
  shared_gpu::stay_local();
  std::printf("NCCL %s: %d rank(s) on %d GPU(s)", to_string(nc::library_version()).c_str(), ranks,
              std::min(ranks, gpus));
  if (ranks <= gpus) {
    std::puts(ranks == 1 ? "; one rank only copies, so try --ranks 2" : ", a thread each");
    nc::run_ranks(ranks, run_rank<nc::Linked>);
  } else if (shared_gpu::threads_can_share() && ranks <= 8 * gpus) {
    std::puts(", shared by threads");
    shared_gpu::allow_threads();
    nc::run_ranks(ranks, run_rank<nc::Linked>);
  } else {
    std::puts(", shared by processes that talk over sockets");
    shared_gpu::run_processes(ranks, gpus, run_rank<nc::Linked>);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
