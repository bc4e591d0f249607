#pragma once

// Runs an operation with each way to register its input, its output or both.

#include <cstdlib>
#include <numeric>

#include "support/harness.hpp"

#if NCCL_CPP_HAS_REGISTRATION
namespace registered {

enum class By { nothing, registration, half_registration, cuda_registration, window, capture };

/// Skips the test unless its ranks can register memory in this way.
inline void need_way(By by) {
  need(nc::Feature::registration);
  if (by >= By::window && has_one_thread()) SKIP("one thread needs for_ranks to do this");
  if (by == By::window) need(nc::Feature::windows);
  if (by == By::capture) need(nc::Feature::graphs);
  if (std::getenv("NCCL_CPP_TEST_P2P") != nullptr && nc::device_count<Tested>() < rank_count() &&
      nc::library_version<Tested>() < nc::Version{2, 30, 3})
    SKIP("sharing a GPU on one host needs NCCL 2.30.3");
}

/// A count of ints that NCCL would send from registered memory. It never does so for small ones.
inline std::size_t large_count() { return on_gpu() && !is_simulated() ? std::size_t{1} << 18U : 3; }

/// Ints that are registered while this lives. All ranks make their windows together.
struct Memory {
  Memory(const Comm& comm, std::size_t count, By by)
      : data(count, comm,
             by == By::nothing || by == By::cuda_registration ? nc::BufferKind::cuda
                                                              : nc::BufferKind::nccl) {
    if (by == By::registration || by == By::cuda_registration) registration = {comm, data};
    if (by == By::half_registration) registration = {comm, data.subspan(0, count / 2)};
#if NCCL_CPP_HAS_WINDOWS
    if (by == By::window) window = {comm, data};
#endif
  }

  Buffer<int> data;
  nc::Registration<Tested> registration;
#if NCCL_CPP_HAS_WINDOWS
  nc::Window<int, Tested> window;
#endif
};

/// What element `index` of a rank's input holds.
inline int value_at(int rank, std::size_t index) { return static_cast<int>(index) * 16 + rank; }

/// One rank's two buffers.
struct Buffers {
  /// Runs `operation()`, in a graph if that is what registers. The output must then hold `wanted`,
  /// and -1 after that.
  template <class Operation>
  void expect_output(Ints wanted, const Operation& operation,
                     nc::CallSite site = nc::CallSite::current()) const {
    Ints input(in.size());
    for (std::size_t i = 0; i < input.size(); ++i) input[i] = value_at(comm.rank(), i);
    in.copy_from(input, stream);
    out.copy_from(Ints(out.size(), -1), stream);
    meet_threads();
    wanted.resize(out.size(), -1);
#if NCCL_CPP_HAS_GRAPHS
    nc::Graph<Tested> graph;
    if (is_captured) graph = {comm, stream, operation};
    meet_threads();
    if (is_captured) graph.launch(stream);
#endif
    if (!is_captured) together(operation);
    expect(out.to_vector(stream) == wanted, "wrong output", site);
    expect(in.to_vector(stream) == input, "the input changed", site);
    meet_threads();
  }

  const Comm& comm;
  const Stream& stream;
  Buffer<int>& in;
  Buffer<int>& out;
  bool is_captured;
  bool are_alike = true;  // Both are wholly registered, or neither is.
};

/// Calls `body(buffers)` on all ranks, whose buffers have `count` elements.
inline void on_mixes(By by, std::size_t count, void (*body)(const Buffers&)) {
  need_way(by);
  on_ranks([&](Comm& comm, Stream& stream) {
    connect_threads(comm, stream);
    Memory plain(comm, count, By::nothing);
    Memory first(comm, count, by);
    Memory second(comm, count, by);
    const bool is_captured = by == By::capture;
    body({comm, stream, first.data, plain.data, is_captured, false});
    body({comm, stream, plain.data, first.data, is_captured, false});
    body({comm, stream, first.data, second.data, is_captured, by != By::half_registration});
  });
}

}  // namespace registered
#endif
