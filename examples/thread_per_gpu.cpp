// Each GPU has a thread of its own.

#include <cstdio>
#include <nccl_cpp.hpp>
#include <stdexcept>

namespace nc = nccl_cpp;

int main() try {
  nc::run_ranks(nc::device_count(), [](nc::Communicator<>& comm) {
    const nc::Stream stream(comm);
    nc::Buffer<int> data(1, comm);
    data.copy_from({comm.rank() + 1}, stream);

    nc::all_reduce(comm, data, nc::sum, stream);
    comm.wait(stream);

    const int sum = data.to_vector(stream).front();
    std::printf("rank %d: 1 + ... + %d = %d\n", comm.rank(), comm.size(), sum);
    if (sum != comm.size() * (comm.size() + 1) / 2) throw std::runtime_error("wrong sum");
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
