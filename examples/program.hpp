#pragma once

// The start-up of an example that takes one optional argument, its number of ranks, and runs them
// in one process.

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <nccl_cpp.hpp>
#include <stdexcept>
#include <string>

#include "shared_gpu.hpp"

namespace program {

constexpr int most_ranks = 32;
constexpr int most_ranks_on_a_gpu = 8;

inline int parse_ranks(int argc, char** argv, int otherwise) {
  if (argc < 2) return otherwise;
  std::string text = argv[1];
  for (int i = 2; i < argc; ++i) text.append(" ").append(argv[i]);
  const char* const end = text.data() + text.size();
  int ranks = 0;
  if (std::from_chars(text.data(), end, ranks).ptr != end || ranks < 1 || ranks > most_ranks) {
    throw std::runtime_error("expected [RANKS], a number in 1.." + std::to_string(most_ranks) +
                             ", not '" + text + "'");
  }
  return ranks;
}

inline int skip(const std::string& reason) {
  std::printf("skipped: %s\n", reason.c_str());
  return 77;
}

/// Calls `is_right(ranks)`, and returns the exit status: 0 if that is true, 1 if it is false or on
/// any error, and 77 if the ranks cannot run here. Must come before the process's first CUDA call.
inline int run(int argc, char** argv, bool (*is_right)(int ranks)) try {
  const int gpus = shared_gpu::count_gpus();
  const int ranks = parse_ranks(argc, argv, std::clamp(gpus, 2, most_ranks));
  if (gpus == 0) return skip("no GPU");
  shared_gpu::stay_local();
  if (ranks > gpus) {
    if (!shared_gpu::threads_can_share()) return skip("ranks need NCCL 2.30.3 to share a GPU");
    if (ranks > most_ranks_on_a_gpu * gpus)
      return skip("at most " + std::to_string(most_ranks_on_a_gpu) + " ranks can share a GPU");
    shared_gpu::allow_threads();
  }
  setenv("NCCL_CPP_TIMEOUT", "60", 0);  // The default of 10 minutes suits a long job.
  return is_right(ranks) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace program
