// Ranks that are threads on one GPU.

#include <atomic>
#include <stdexcept>

#include "support/harness.hpp"

// With streams straight from CUDA, two ranks hang about once in a thousand rounds.
TEST_CASE("thread ranks do not hang when they enqueue several calls on new streams") {
  if (!ranks_are_threads()) SKIP("needs all ranks in one process");
  std::atomic<int> arrivals{0};
  std::atomic<bool> is_over{false};
  on_ranks([&](Comm& comm, Stream& stream) {
    // It spins, because the hang needs the ranks to launch at the same moment.
    const auto meet = [&] {
      const int wanted = (arrivals++ / comm.size() + 1) * comm.size();
      while (arrivals < wanted) {
        if (!comm) throw std::runtime_error("another rank failed");
      }
    };
    auto data = buffer_of(Ints(256, comm.rank()), comm, stream);
    nc::all_reduce(comm, data, nc::max, stream);
    comm.wait(stream);
    const nc::detail::Deadline end(std::chrono::seconds(2));
    for (meet(); !is_over; meet()) {
      const Stream fresh(comm);
      meet();
      nc::all_reduce(comm, data, nc::max, fresh);
      nc::all_reduce(comm, data, nc::max, fresh);
      comm.wait(fresh);
      if (end.passed()) is_over = true;
    }
    expect(data.to_vector(stream) == Ints(256, comm.size() - 1));
  });
}
