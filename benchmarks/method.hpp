#pragma once

// Each figure is the median of interleaved rounds of plain C, the library, and plain C again; the
// two plain series against each other are the noise.

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <nccl_cpp.hpp>
#include <random>
#include <stdexcept>
#include <vector>

namespace nc = nccl_cpp;

using Clock = std::chrono::steady_clock;

inline void check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}
inline void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

/// Seconds.
struct Medians {
  double plain, ours, plain_again;
};

/// `align` runs before each timed piece. The order is shuffled, and the same on every rank.
template <class Align, class Plain, class Ours>
Medians compare(std::size_t rounds, const Align& align, const Plain& plain, const Ours& ours) {
  std::array<std::vector<double>, 3> times;
  std::array<std::size_t, 3> order{0, 1, 2};
  std::mt19937 random(1);
  for (std::size_t round = 0; round < rounds; ++round) {
    std::shuffle(order.begin(), order.end(), random);
    for (const std::size_t series : order) {
      align();
      const auto start = Clock::now();
      series == 1 ? ours() : plain();
      times[series].push_back(std::chrono::duration<double>(Clock::now() - start).count());
    }
  }
  for (auto& series : times) std::sort(series.begin(), series.end());
  return {times[0][rounds / 2], times[1][rounds / 2], times[2][rounds / 2]};
}

/// Starts two threads together without a system call, which would add its own jitter.
class SpinBarrier {
 public:
  void meet(const nc::Communicator<>& comm) {
    const unsigned round = arrivals_++ / 2;
    while (arrivals_ < 2 * (round + 1)) {
      if (!comm) throw std::runtime_error("the other rank failed");
    }
  }

 private:
  std::atomic<unsigned> arrivals_{0};
};
