// The program loads this with dlopen, and calls it inside a Group that the plugin does not know of.

#include <nccl_cpp/host.hpp>

namespace nc = nccl_cpp;

extern "C" [[gnu::visibility("default")]] void plugin_sum(const nc::Communicator<nc::Host>& comm,
                                                          nc::Span<int> data,
                                                          const nc::Stream<nc::Host>& stream) {
  nc::all_reduce(comm, data, nc::sum, stream);
}
