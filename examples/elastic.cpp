// usage: elastic [VICTIM]
// Runs four processes, kills one of them (rank 2 unless told), and finishes on the other three.

#include <chrono>
#include <csignal>
#include <cstdio>
#include <nccl_cpp.hpp>
#include <stdexcept>
#include <string>

#include "shared_gpu.hpp"

namespace nc = nccl_cpp;

namespace {

constexpr int ranks = 4;
constexpr int steps = 10;

/// Sums `step` + rank over all ranks.
void work(const nc::Communicator<>& comm, const nc::Stream<>& stream, int step) {
  nc::Buffer<int> data(1, comm);
  data.copy_from({step + comm.rank()}, stream);
  nc::all_reduce(comm, data, nc::sum, stream);
  const int size = comm.size();
  if (data.to_vector(stream)[0] != size * step + size * (size - 1) / 2)
    throw std::logic_error("wrong sum");
}

/// A failure can catch ranks in different steps, so they go back to the earliest.
int agree_on_step(const nc::Communicator<>& comm, const nc::Stream<>& stream, int step) {
  nc::Buffer<int> data(1, comm);
  data.copy_from({step}, stream);
  nc::all_reduce(comm, data, nc::min, stream);
  return data.to_vector(stream)[0];
}

int run_rank(bool is_victim) {
  auto comm = nc::from_launcher({std::chrono::seconds(60)});
  comm.set_timeout(std::chrono::seconds(10));
  const nc::Stream stream(comm);
  auto last_success = std::chrono::steady_clock::now();
  for (int step = 0; step < steps;) {
    if (is_victim && step == steps / 2) std::raise(SIGKILL);
    try {
      work(comm, stream, step);
      ++step;
      last_success = std::chrono::steady_clock::now();
    } catch (const nc::Error& error) {
      std::printf("%s\n", error.what());
      auto [survivors, lost] = comm.reform();
      comm = std::move(survivors);
      step = agree_on_step(comm, stream, step);
      const std::chrono::duration<double> pause = std::chrono::steady_clock::now() - last_success;
      for (const int rank : lost) {
        if (comm.rank() == 0)
          std::printf("going on without rank %d after %.1f s\n", rank, pause.count());
      }
    }
  }
  std::printf("rank %d of %d finished with the right sums\n", comm.rank(), comm.size());
  return comm.size() == ranks - 1 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  int victim = 2;
  char extra = 0;
  if (argc > 2 || (argc == 2 && (std::sscanf(argv[1], "%2d %c", &victim, &extra) != 1 ||
                                 victim < 0 || victim >= ranks))) {
    throw std::runtime_error("expected [VICTIM], a rank in 0..3");
  }
  const int gpus = shared_gpu::count_gpus();
  if (gpus == 0) {
    std::puts("skipped: no GPU");
    return 77;
  }
  shared_gpu::stay_local();
  // What a launcher would do, except that it would end the job when a rank dies.
  setenv("WORLD_SIZE", "4", 1);
  setenv("LOCAL_WORLD_SIZE", "4", 1);
  setenv("NCCL_CPP_TOKEN", std::to_string(getpid()).c_str(), 1);
  for (int rank = 0; rank < ranks; ++rank) {
    shared_gpu::spawn([&] {
      for (const char* name : {"RANK", "LOCAL_RANK"}) setenv(name, std::to_string(rank).c_str(), 1);
      if (gpus < ranks) shared_gpu::pose_as_host(rank);
      return run_rank(rank == victim);
    });
  }
  int finished = 0;
  for (int status = 0; wait(&status) > 0;) finished += static_cast<int>(status == 0);
  return finished == ranks - 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
