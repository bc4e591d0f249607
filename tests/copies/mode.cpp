// This file is built once in each mode.

#include "mode.hpp"

#include <nccl_cpp/host.hpp>

namespace nc = nccl_cpp;

struct Rank {
  const nc::Communicator<nc::Host>& comm;
  nc::Stream<nc::Host> stream;
  nc::Buffer<int, nc::Host> data;
};

namespace {

int run(void (*body)(Rank&)) {
  int result = 0;
  nc::run_ranks<nc::Host>(2, [&](const nc::Communicator<nc::Host>& comm) {
    Rank rank{comm, nc::Stream(comm), nc::Buffer<int, nc::Host>(1, comm)};
    rank.data.copy_from({1}, rank.stream);
    body(rank);
    const int value = rank.data.to_vector(rank.stream)[0];
    if (comm.rank() == 0) result = value;
  });
  return result;
}

void in_group(bool cancel, void (*body)(Rank&), Rank& rank) {
  nc::Group<nc::Host> group;
  body(rank);
  if (cancel) group.cancel();
}

void sum(Rank& rank) { nc::all_reduce(rank.comm, rank.data, nc::sum, rank.stream); }

}  // namespace

#ifdef NCCL_CPP_SEPARATE_COMPILATION
const Mode separate{"separate", run, in_group, sum};
#else
const Mode header_only{"header-only", run, in_group, sum};
#endif
