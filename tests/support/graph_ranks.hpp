#pragma once

// What the tests of `Graph::for_ranks` share. Copies stand in for the user's kernels, because
// nvcc 13.0 loops forever on these tests' lambdas between the pragmas of Catch2's macros.

#include <cstddef>
#include <functional>
#include <nccl_cpp/detail/backend/device_selection.hpp>

#include "support/harness.hpp"

#if NCCL_CPP_HAS_GRAPHS
namespace graphs_for_ranks {

using Graph = nc::Graph<Tested>;

inline void in_group(const std::function<void()>& body) {
  const Group group;
  body();
}

struct Ranks : AllRanks {
  explicit Ranks(const nc::Options& options = patient())
      : AllRanks((need(nc::Feature::graphs), options)) {}

  /// Enqueues a copy of `from` to the element of rank `i`.
  void copy(std::size_t i, const Buffer<int>& from, const Stream& stream) {
    const nc::detail::DeviceGuard guard(*tested_backend(), comms[i].device());
    tested_backend()->copy_async(data[i].data(), from.data(), sizeof(int), stream.native_handle());
  }
  template <class Body>
  Graph capture(const Body& body, nc::CallSite site = nc::CallSite::current()) {
    return Graph::for_ranks(comms, streams, body, site);
  }
  Graph summing(nc::CallSite site = nc::CallSite::current()) {
    return capture([&] { sum_data(); }, site);
  }
  void sum_alone(std::size_t i, nc::CallSite site = nc::CallSite::current()) {
    nc::all_reduce(comms[i], data[i], nc::sum, streams[i], site);
  }
  [[nodiscard]] Ints all(int value) const {
    Ints result(comms.size(), value);
    return result;
  }

  /// Connects the ranks for collectives, and ranks 0 and 1 for transfers.
  void connect() {
    if (!is_simulated()) return nc::warm_up(comms, streams);
    // A simulated warm-up is slow.
    static_cast<void>(nc::all_reduce_value(comms, untouched(), nc::sum, streams));
    for (const int root : {0, 1}) nc::gather_value(comms, untouched(), root, streams);
  }

  void expect_usable() {
    summing().launch(streams);
    CHECK(values() == summed());
  }
};

}  // namespace graphs_for_ranks
#endif
