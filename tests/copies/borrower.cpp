// A plugin that only uses a communicator, which the program has made and will go on using.

#include <nccl_cpp/host.hpp>

namespace nc = nccl_cpp;

extern "C" [[gnu::visibility("default")]] bool borrow(const nc::Communicator<nc::Host>& comm) {
  const nc::Stream stream(comm);
  nc::Buffer<int, nc::Host> data(1, comm);
  data.copy_from({1}, stream);
  const auto sum = [&] { nc::all_reduce(comm, data, nc::sum, stream); };
  sum();
#if NCCL_CPP_HAS_GRAPHS
  const nc::Graph graph(comm, stream, sum);
  graph.launch(stream);
#else
  sum();
#endif
  return data.to_vector(stream)[0] == comm.size() * comm.size();
}
