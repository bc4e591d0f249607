// One thread drives every GPU.

#include <cstdio>
#include <nccl_cpp.hpp>
#include <vector>

namespace nc = nccl_cpp;

int main() try {
  const auto comms = nc::Communicator<>::all_devices();
  std::vector<nc::Stream<>> streams;
  std::vector<nc::Buffer<int>> data;
  for (const auto& comm : comms) {
    streams.emplace_back(comm);
    data.emplace_back(1, comm).copy_from({comm.rank() + 1}, streams.back());
  }

  {
    // Without a group, the first rank's call could block until the others have been made.
    const nc::Group group;
    for (std::size_t i = 0; i < comms.size(); ++i) {
      nc::all_reduce(comms[i], data[i], nc::sum, streams[i]);
    }
  }
  nc::wait(comms, streams);

  const int ranks = comms.front().size();
  const int sum = data.back().to_vector(streams.back()).front();
  std::printf("1 + ... + %d = %d\n", ranks, sum);
  return sum == ranks * (ranks + 1) / 2 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
