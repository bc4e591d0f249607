#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <nccl_cpp.hpp>
#include <nccl_cpp/host.hpp>
#include <thread>
#include <vector>

#include "check.hpp"

namespace nc = nccl_cpp;

using Comm = nc::Communicator<nc::Host>;
using Stream = nc::Stream<nc::Host>;
using Ints = nc::Buffer<int, nc::Host>;
using Values = std::vector<int>;

/// Runs `body` on two `Host` ranks. It is no template, so `run_ranks` is compiled only once.
inline void on_two_ranks(const std::function<void(Comm&, const Stream&)>& body,
                         const nc::Options& options = {}) {
  nc::run_ranks<nc::Host>(
      2, [&](Comm& comm) { body(comm, Stream(comm)); }, options);
}

/// Runs `body(0)` and `body(1)` at once, for ranks that make their own communicator.
inline void on_two_threads(const std::function<void(int)>& body) {
  std::thread other(body, 1);
  body(0);
  other.join();
}

inline Ints filled(const Comm& comm, const Values& values, const Stream& stream) {
  Ints buffer(values.size(), comm);
  buffer.copy_from(values, stream);
  return buffer;
}

/// Whether an all-reduce on `comm` reaches exactly `size` ranks.
inline bool reaches(const Comm& comm, int size) {
  const Stream stream(comm);
  return comm.size() == size && nc::all_reduce_value(comm, 1, nc::sum, stream) == size;
}

void test_values();
void test_communicators();
void test_operations();
void test_memory();
