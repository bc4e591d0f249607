// usage: everything PLUGIN [all]
// Checks that a plugin shares the program's groups and, with `all`, uses every public name.

#include <dlfcn.h>

#include <cstdio>
#include <exception>

#include "ranks.hpp"

#ifdef WITH_MPI
#include <nccl_cpp/mpi.hpp>
#endif
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nccl_cpp/nvtx.hpp>
#endif

namespace {

void test_plugin(const char* path) {
  void* plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (plugin == nullptr) throw std::runtime_error(dlerror());
  using Sum = void (*)(const Comm&, nc::Span<int>, const Stream&);
  const auto plugin_sum = reinterpret_cast<Sum>(dlsym(plugin, "plugin_sum"));
  CHECK(plugin_sum != nullptr);
  on_two_ranks([&](Comm& comm, const Stream& stream) {
    Ints data = filled(comm, {1}, stream);
    nc::Group<nc::Host> cancelled;
    plugin_sum(comm, data, stream);
    cancelled.cancel();
    CHECK(data.to_vector(stream) == Values{1});
    nc::Group<nc::Host> kept;
    plugin_sum(comm, data, stream);
    kept.end();
    CHECK(data.to_vector(stream) == Values{2});
  });
  std::puts("the plugin shares groups");
}

void test_mpi() {
#ifdef WITH_MPI
  MPI_Init(nullptr, nullptr);
  CHECK(reaches(nc::from_mpi<nc::Host>(MPI_COMM_SELF), 1));
  CHECK(nc::from_mpi<nc::Host>(MPI_COMM_SELF, 2, nc::Options{}).device() == 2);
  static_assert(std::is_same_v<decltype(nc::from_mpi(MPI_COMM_SELF)), nc::Communicator<>>);
  MPI_Finalize();
#else
  std::puts("skipped from_mpi: no MPI");
#endif
}

void test_nvtx() {
#if __has_include(<nvtx3/nvToolsExt.h>)
  nc::Options options;
  options.profiler = nc::nvtx;
  on_two_ranks([](Comm& comm, const Stream&) { CHECK(reaches(comm, 2)); }, options);
#else
  std::puts("skipped nvtx: no NVTX header");
#endif
}

// These ask the real library, which loads without a GPU.
void test_library() {
  CHECK(nc::library_version() == nc::header_version);
  CHECK(nc::library_version<nc::Linked>().major == NCCL_MAJOR);
  CHECK(!nc::library_path().empty());
  CHECK(nc::supports(nc::Feature::send_recv) == nc::features::send_recv);
#if NCCL_CPP_HAS_PARAMETERS
  const std::vector<std::string> names = nc::parameter_names();
  CHECK(!names.empty());
  CHECK_THROWS(nc::InvalidArgument, nc::parameter("NCCL_NO_SUCH_PARAMETER"));
#endif
#if NCCL_CPP_HAS_ENCRYPTION
  CHECK_THROWS(nc::InvalidArgument, nc::enable_encryption(std::string(32, '\0')));
  nc::disable_encryption();
#else
  std::puts("skipped the names that need a newer nccl.h");
#endif
}

// Each call is waited for before the next, since thread ranks on one GPU can otherwise hang.
void test_gpu() {
  const int gpus = nc::device_count();
  if (gpus == 0 || (gpus == 1 && nc::library_version() < nc::Version{2, 30, 3})) {
    std::puts("skipped the ranks on NCCL: they need two GPUs, or one and NCCL 2.30.3");
    return;
  }
  nc::run_ranks(2, [](nc::Communicator<>& comm) {
    const nc::Stream stream(comm);
    nc::Buffer<int> data(2, comm);
    data.copy_from({comm.rank(), 5}, stream);
    nc::all_reduce(comm, data, nc::sum, stream);
    comm.wait(stream);
    CHECK(data.to_vector(stream) == Values{1, 10});
    nc::Group group;
    nc::all_reduce(comm, data, nc::sum, stream);
    group.end();
    CHECK(data.to_vector(stream) == Values{2, 20});
  });
  std::puts("two ranks on NCCL are right");
}

}  // namespace

int main(int argc, char** argv) try {
  CHECK(argc > 1);
  test_plugin(argv[1]);
  if (argc == 2) return 0;
  test_values();
  test_communicators();
  test_operations();
  test_memory();
  test_nvtx();
  test_library();
  test_gpu();
  test_mpi();
  std::puts("all results are right");
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
