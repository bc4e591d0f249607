// A file that only uses a communicator: one all-reduce and a wait.

#include <cstddef>
#include <nccl_cpp.hpp>

namespace nc = nccl_cpp;

void sum(const nc::Communicator<>& comm, float* data, std::size_t count, cudaStream_t stream) {
  nc::all_reduce(comm, nc::Span(data, count), nc::sum, stream);
  comm.wait(stream);
}
