// Two plugins share a backend through a program that only uses the communicator of one of them.
// With PLUGIN this is the plugin, which the test loads under two names.

#include <dlfcn.h>

#include <cstdio>
#include <memory>
#include <nccl_cpp/host.hpp>
#include <utility>

namespace nc = nccl_cpp;
using Comm = nc::Communicator<nc::Host>;

/// `where` is a communicator or a device index.
template <class Where>
int sum_of_seven(const Comm& comm, const Where& where) {
  const nc::Stream<nc::Host> stream(where);
  nc::Buffer<int, nc::Host> data(1, where);
  data.copy_from({7}, stream);
  nc::all_reduce(comm, data, nc::sum, stream);
  return data.to_vector(stream)[0];
}

extern "C" [[gnu::visibility("default")]] Comm* make_communicator();
extern "C" [[gnu::visibility("default")]] int use_communicator(const Comm& comm);

#ifdef PLUGIN

Comm* make_communicator() { return new Comm(std::move(Comm::for_devices({0}).front())); }

// The device index makes it look for the backend by itself.
int use_communicator(const Comm& comm) { return sum_of_seven(comm, comm.device()); }

#else

template <class Function>
Function* find(const char* plugin, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(plugin, RTLD_NOW | RTLD_LOCAL), name));
}

int main(int /*argc*/, char** argv) {
  const std::unique_ptr<Comm> comm(
      find<decltype(make_communicator)>(argv[1], "make_communicator")());
  const int own = sum_of_seven(*comm, *comm);
  const int plugins = find<decltype(use_communicator)>(argv[2], "use_communicator")(*comm);
  std::printf("the program got %d and the second plugin %d\n", own, plugins);
  return own == 7 && plugins == 7 ? 0 : 1;
}

#endif
