// An all-reduce as a user's library would have it: on NCCL, or on Host ranks with no GPU.

#include <cstdio>
#include <nccl_cpp/dynamic.hpp>
#include <nccl_cpp/host.hpp>

namespace nc = nccl_cpp;

namespace {

template <class B>
int sum_of_ones(int ranks) {
  int sum = 0;
  nc::run_ranks<B>(ranks, [&](nc::Communicator<B>& comm) {
    const nc::Stream stream(comm);
    nc::Buffer<int, B> data(1, comm);
    data.copy_from({1}, stream);
    nc::all_reduce(comm, data, nc::sum, stream);
    if (comm.rank() == 0) sum = data.to_vector(stream)[0];
  });
  return sum;
}

}  // namespace

bool report_sum() {
  const int gpus = nc::device_count();
  const int ranks = gpus > 0 ? gpus : 2;
  const int sum = gpus > 0 ? sum_of_ones<nc::Linked>(ranks) : sum_of_ones<nc::Host>(ranks);
  std::printf("header %s, library %s from %s, send_recv %d, sum %s\n",
              to_string(nc::header_version).c_str(), to_string(nc::library_version()).c_str(),
              nc::library_path().c_str(), static_cast<int>(nc::supports(nc::Feature::send_recv)),
              sum == ranks ? "right" : "wrong");
  if (nc::Dynamic::available())
    std::printf("Dynamic has %s\n", to_string(nc::library_version<nc::Dynamic>()).c_str());
  return sum == ranks;
}
