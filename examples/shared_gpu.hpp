#pragma once

// Runs several real NCCL ranks on fewer GPUs. This is for trying things out: the ranks compete
// for one GPU, so their speed says nothing about NVLink or a network.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <nccl_cpp.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace shared_gpu {

/// Keeps NCCL's sockets on this machine.
inline void stay_local() {
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  setenv("NCCL_IB_DISABLE", "1", 0);
  setenv("NCCL_RAS_ENABLE", "0", 0);
}

template <class B = nccl_cpp::Linked>
bool threads_can_share() {
  return nccl_cpp::library_version<B>() >= nccl_cpp::Version{2, 30, 3};
}

/// Must come before the process's first CUDA call. `blocks` is the most for one rank's kernel.
inline void allow_threads(int blocks = 4) {
  setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
  // All ranks' kernels must fit on the GPU at once, and none may wait for another's first load.
  setenv("NCCL_MAX_CTAS", std::to_string(blocks).c_str(), 0);
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  setenv("CUDA_MODULE_LOADING", "EAGER", 0);
}

/// Runs `body` in a child process, whose exit status is its result.
template <class Body>
pid_t spawn(const Body& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot start a process");
  if (child > 0) return child;
  int status = 1;
  try {
    status = body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  std::fflush(nullptr);
  _exit(status);
}

/// Asks in a child process: once CUDA has started, this one could not fork or change its settings.
template <class B = nccl_cpp::Linked>
int count_gpus() {
  int status = 0;
  waitpid(spawn([] { return nccl_cpp::device_count<B>(); }), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 0;
}

/// From 2.5, NCCL lets processes share a GPU if each poses as a host of its own.
inline void pose_as_host(int rank) {
  setenv("NCCL_HOSTID", ("host" + std::to_string(rank)).c_str(), 1);
}

/// Takes rank 0's id to the other processes, which are all forked after this was made.
class IdPipe {
 public:
  IdPipe() { require(pipe(ends_.data()) == 0); }

  template <class B = nccl_cpp::Linked>
  [[nodiscard]] nccl_cpp::UniqueId share(int rank, int ranks) const {
    nccl_cpp::UniqueId id;
    if (rank != 0) return require(read(ends_[0], &id, sizeof id) == sizeof id), id;
    // Even an empty one, so that the others fail too instead of waiting.
    const auto hand_out = [&] {
      for (int other = 1; other < ranks; ++other)
        require(write(ends_[1], &id, sizeof id) == sizeof id);
    };
    try {
      id = nccl_cpp::UniqueId::create<B>();
    } catch (const nccl_cpp::Error&) {
      hand_out();
      throw;
    }
    hand_out();
    return id;
  }

 private:
  static void require(bool works) {
    if (!works) throw std::runtime_error("the pipe for NCCL's id failed");
  }

  std::array<int, 2> ends_{};
};

/// Calls `function(comm)` in a process for each rank.
template <class Function>
void run_processes(int ranks, int gpus, const Function& function) {
  const IdPipe ids;
  const auto run_rank = [&](int rank) {
    pose_as_host(rank);
    nccl_cpp::Communicator comm(ids.share(rank, ranks), rank, ranks, rank % gpus);
    function(comm);
    comm.close();
    return 0;
  };
  std::vector<pid_t> running;
  running.reserve(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank) running.push_back(spawn([&] { return run_rank(rank); }));
  while (!running.empty()) {
    int status = 1;
    running.erase(std::remove(running.begin(), running.end(), wait(&status)), running.end());
    if (status == 0) continue;
    for (const pid_t other : running) kill(other, SIGKILL);
    throw std::runtime_error("a rank failed");
  }
}

}  // namespace shared_gpu
