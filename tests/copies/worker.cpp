// Code that makes its own communicators, behind C functions. It is built as a plugin for each ABI
// of the standard library, and one of those objects also goes into a program.

#include <atomic>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <nccl_cpp/host.hpp>
#include <string>
#include <thread>

#include "plugin.hpp"

namespace nc = nccl_cpp;

namespace {

using Comm = nc::Communicator<nc::Host>;

// Returns whether `test` is true on both ranks.
bool on_two_ranks(bool (*test)(Comm&, const char*), const char* argument) {
  std::atomic<int> right{0};
  nc::run_ranks<nc::Host>(2, [&](Comm& comm) { right += test(comm, argument) ? 1 : 0; });
  return right == 2;
}

bool sum_is_right(Comm& comm, const char* /*argument*/) {
  const nc::Stream stream(comm);
  return nc::all_reduce_value(comm, comm.rank() + 1, nc::sum, stream) == 3;
}

// The backend writes this message, so it is garbled if the backend is that of another ABI.
bool backend_error_is_caught() {
  try {
    const nc::Buffer<char, nc::Host> too_large(std::size_t{1} << 50U, 0);
  } catch (const nc::Error& error) {
    std::fprintf(stderr, "caught: %.200s\n", error.what());
    return error.cuda_result() == cudaErrorMemoryAllocation &&
           std::strstr(error.what(), "memory") != nullptr;
  }
  return false;
}

bool outlives_borrower(Comm& comm, const char* path) {
  bool borrowed = false;
  {
    const Plugin plugin(path);
    // A thread-local object keeps its library loaded until its thread ends, so this thread ends.
    std::thread([&] { borrowed = plugin.find<bool(const Comm&)>("borrow")(comm); }).join();
  }
  // After this sum both ranks have closed the plugin, whose file names the recorder still has.
  const bool summed = sum_is_right(comm, nullptr);
  const std::string file = comm.recent_calls().at(0).file;
  comm.close();
  return borrowed && summed && file.find("borrower.cpp") != std::string::npos;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] bool work() {
  return on_two_ranks(sum_is_right, nullptr) && backend_error_is_caught();
}

extern "C" bool lend(const char* path) { return on_two_ranks(outlives_borrower, path); }
