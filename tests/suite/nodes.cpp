// Which ranks share a machine.

#include "support/harness.hpp"

TEST_CASE("ranks of one process are all local, in a split too") {
  need(nc::Feature::split);
  const Ints devices = local_devices();
  CHECK_NOTHROW(nc::run_ranks<Tested>(
      devices,
      [](const Comm& comm) {
        expect(comm.local_rank() == comm.rank() && comm.local_size() == comm.size());
        const Comm reversed = comm.split(0, -comm.rank());
        expect(reversed.local_rank() == comm.size() - 1 - comm.rank());
        const Comm node = reversed.split_by_node();
        expect(node.rank() == reversed.rank() && node.size() == comm.size());
        meet_threads();
      },
      patient()));
}

TEST_CASE("ranks from a bare id find their machines through split_by_node") {
  need(nc::Feature::split);
  on_bare_ranks([](const Comm& comm, const Stream& stream) {
    if (!all_is_checked())
      expect_refusal({"split_by_node"}, [&] { static_cast<void>(comm.local_rank()); });
    const Comm node = comm.split_by_node();
    // Ranks that are processes may each pose as a machine.
    expect(node.size() == comm.size() || (!ranks_are_threads() && node.size() == 1));
    expect_usable(node, stream);
    meet_threads();
  });
}
