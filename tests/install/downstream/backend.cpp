// A program that uses only the backend BACKEND, and so needs no other's library.

#include <cstdio>
#include <nccl_cpp/dynamic.hpp>
#include <nccl_cpp/host.hpp>

namespace nc = nccl_cpp;

int main() {
  const int devices = nc::device_count<nc::BACKEND>();
  int sum = 0;
  if (devices > 0) {
    nc::run_ranks<nc::BACKEND>(devices, [&](const auto& comm) {
      const int ones = nc::all_reduce_value(comm, 1, nc::sum, nc::Stream(comm));
      if (comm.rank() == 0) sum = ones;
    });
  }
  std::printf("library %s, sum %d\n", to_string(nc::library_version<nc::BACKEND>()).c_str(), sum);
  return sum == devices ? 0 : 1;
}
