// Says what NCCL will find on this machine, tries a verified all-reduce, and suggests a remedy for
// each thing that is wrong. It loads NCCL at run time, so that it starts even without one.

#include <sys/statvfs.h>

#include <chrono>
#include <cstring>
#include <map>
#include <nccl_cpp/dynamic.hpp>
#include <string_view>

#include "shared_gpu.hpp"

namespace nc = nccl_cpp;
using Backend = nc::Dynamic;

namespace {

/// Each part runs in a process of its own, which a crash or a hang in it ends alone. Its exit
/// status is the number of its problems.
int problems = 0;

void problem(const std::string& what, const std::string& remedy) {
  std::printf("PROBLEM  %s\n  remedy: %s\n", what.c_str(), remedy.c_str());
  ++problems;
}

void fact(const char* name, const std::string& value) {
  std::printf("%-14s %s\n", name, value.c_str());
}

std::string cuda_release(int code) {
  return std::to_string(code / 1000) + "." + std::to_string(code % 1000 / 10);
}

void show_library() {
  fact("NCCL header", to_string(nc::header_version));
  try {
    Backend::load();
  } catch (const nc::Error& error) {
    return problem(
        error.what(),
        "install NCCL, and put its folder on LD_LIBRARY_PATH or its file in NCCL_CPP_LIBRARY");
  }
  const nc::Version version = nc::library_version<Backend>();
  fact("NCCL library", to_string(version) + ", from " + nc::library_path<Backend>());
  std::map<bool, std::string> features;
  for (const nc::Feature feature : nc::all_features) {
    std::string& list = features[nc::supports<Backend>(feature)];
    list += (list.empty() ? "" : " ") + to_string(feature);
  }
  for (const auto& [is_there, list] : features) fact(is_there ? "It has" : "It lacks", list);
  if (version < nc::header_version) {
    fact("Note",
         "the library is older than the header; plain NCCL calls may not find their functions");
  }
}

void show_peers(int count) {
  for (int from = 0; from < count; ++from) {
    std::string peers;
    for (int to = 0; to < count; ++to) {
      int can = 0;
      if (to != from) cudaDeviceCanAccessPeer(&can, from, to);
      if (can != 0) peers += " " + std::to_string(to);
    }
    fact("Peer access",
         "GPU " + std::to_string(from) + " reaches" + (peers.empty() ? " no other" : peers));
  }
}

void show_gpus() {
  int driver = 0;
  int runtime = CUDART_VERSION;
  cudaDriverGetVersion(&driver);
  cudaRuntimeGetVersion(&runtime);
  fact("CUDA runtime", cuda_release(runtime != 0 ? runtime : CUDART_VERSION));
  fact("Driver", driver == 0 ? "none" : "for CUDA " + cuda_release(driver));
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result != cudaSuccess) {
    return problem(
        std::string("there is no usable GPU: ") + cudaGetErrorString(result),
        driver == 0
            ? "install NVIDIA's driver; give a container its GPUs, as with docker run --gpus all"
        : result == cudaErrorInsufficientDriver
            ? "update the driver, or build with CUDA " + cuda_release(driver) + " or older"
            : "check CUDA_VISIBLE_DEVICES, and that nvidia-smi lists a GPU");
  }
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp gpu{};
    cudaGetDeviceProperties(&gpu, device);
    std::printf("GPU %-10d %s, sm_%d%d, %zu MiB\n", device, gpu.name, gpu.major, gpu.minor,
                gpu.totalGlobalMem >> 20U);
  }
  show_peers(count);
}

void show_shared_memory() {
  struct statvfs shared {};
  const bool exists = statvfs("/dev/shm", &shared) == 0;
  const auto free_mib = shared.f_bavail * shared.f_frsize >> 20U;
  fact("Shared memory", !exists ? "none"
                                : std::to_string(free_mib) + " MiB free of " +
                                      std::to_string(shared.f_blocks * shared.f_frsize >> 20U));
  const char* disabled = std::getenv("NCCL_SHM_DISABLE");
  if (free_mib <= 64 && (disabled == nullptr || std::strtol(disabled, nullptr, 0) != 1)) {
    problem("/dev/shm is too small for NCCL to count on",
            "enlarge it, as with docker run --shm-size=1g, or set NCCL_SHM_DISABLE=1");
  }
}

void show_settings() {
  std::vector<std::string> settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const std::string name = text.substr(0, text.find('='));
    if (name.rfind("NCCL_", 0) != 0 && name != "CUDA_VISIBLE_DEVICES") continue;
    // This output gets pasted into reports.
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    settings.push_back(has("TOKEN") || has("KEY") || has("PSK") ? name + "=(hidden)" : text);
  }
  std::sort(settings.begin(), settings.end());
  if (settings.empty()) fact("Settings", "no NCCL_* variable is set");
  for (const std::string& setting : settings) fact("Setting", setting);
}

/// For a hang or a wrong sum. Ranks that share a GPU talk over sockets.
const char* link_remedy() {
  if (nc::device_count<Backend>() == 1)
    return "check that the firewall lets loopback through, and read NCCL_DEBUG=INFO";
  return "rerun with NCCL_P2P_DISABLE=1; if that helps, turn off PCIe ACS or the IOMMU. Next try "
         "NCCL_SHM_DISABLE=1, and read NCCL_DEBUG=INFO";
}

const char* remedy_for(const nc::Error& error) {
  const auto says = [&](const char* part) {
    return std::string_view(error.what()).find(part) != std::string_view::npos;
  };
  if (dynamic_cast<const nc::Timeout*>(&error) != nullptr) return link_remedy();
  if (says("NCCL_CPP_")) return "correct or unset the variable that the message names";
  if (says("out of memory")) return "end the other programs on the GPU, which nvidia-smi lists";
  if (says("driver version"))
    return "update the driver, or install an NCCL built for an older CUDA";
  if (says("kernel image") || says("invalid device function"))
    return "install an NCCL built for this GPU";
  if (says("/dev/shm") || says("shared memory"))
    return "enlarge /dev/shm, or set NCCL_SHM_DISABLE=1";
  if (says("socket") || says("Socket") || says("interface"))
    return "set NCCL_SOCKET_IFNAME to an interface that is up, such as lo, and check the firewall";
  return "unset the NCCL_* settings above one by one, and rerun with NCCL_DEBUG=INFO";
}

void sum_on(nc::Communicator<Backend>& comm) {
  const nc::Stream stream(comm);
  // NCCL picks its protocol by size.
  for (const std::size_t count : {std::size_t{1}, std::size_t{1} << 22U}) {
    std::vector<int> values(count);
    const auto value = [](std::size_t i, int scale) {
      return static_cast<int>(i % 1000 + 1) * scale;
    };
    for (std::size_t i = 0; i < count; ++i) values[i] = value(i, comm.rank() + 1);
    nc::Buffer<int, Backend> data(count, comm);
    data.copy_from(values, stream);
    nc::all_reduce(comm, data, nc::sum, stream);
    for (std::size_t i = 0; i < count; ++i)
      values[i] = value(i, comm.size() * (comm.size() + 1) / 2);
    if (data.to_vector(stream) != values) {
      return problem("rank " + std::to_string(comm.rank()) + " got a wrong sum", link_remedy());
    }
  }
}

/// Runs `part` in a child process for each of `ranks`, and ends those that outlast `limit`.
template <class Part>
void isolated(const char* name, int ranks, std::chrono::duration<double> limit, const Part& part) {
  std::vector<pid_t> children;
  children.reserve(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank) {
    children.push_back(shared_gpu::spawn([&] {
      problems = 0;
      alarm(static_cast<unsigned>(std::min(limit.count(), 1e6)));
      try {
        part(rank);
      } catch (const nc::Error& error) {
        problem(error.what(), remedy_for(error));
      }
      return problems;
    }));
  }
  for (const pid_t child : children) {
    int status = 0;
    waitpid(child, &status, 0);
    if (WIFEXITED(status)) {
      problems += WEXITSTATUS(status);
    } else {
      problem(std::string(name) + (WTERMSIG(status) == SIGALRM ? " hung" : " crashed"),
              "check that nvidia-smi works, look for Xid errors in dmesg, and reinstall NCCL");
    }
  }
}

void try_all_reduce(int gpus) {
  nc::Options options;
  const char* given = std::getenv("NCCL_CPP_TIMEOUT");
  if (given == nullptr || given[std::strspn(given, " \t\r\n")] == '\0')
    options.timeout = std::chrono::seconds(60);
  const auto limit = std::chrono::seconds(10) +
                     (options.timeout.count() > 0 ? options.timeout * 3 : std::chrono::seconds(0));
  const int before = problems;
  if (gpus > 1) {
    isolated("the all-reduce", 1, limit,
             [&](int /*rank*/) { nc::run_ranks<Backend>(gpus, sum_on, options); });
  } else {
    // One rank alone would only copy.
    const shared_gpu::IdPipe ids;
    isolated("the all-reduce", 2, limit, [&](int rank) {
      shared_gpu::stay_local();
      shared_gpu::pose_as_host(rank);
      const nc::UniqueId id = ids.share<Backend>(rank, 2);
      if (!id) return;  // Rank 0 says why.
      nc::Communicator<Backend> comm(id, rank, 2, 0, options);
      sum_on(comm);
    });
  }
  if (problems != before) return;
  fact("All-reduce", gpus > 1 ? "right on " + std::to_string(gpus) + " GPUs"
                              : "right on 2 ranks that share the GPU");
}

}  // namespace

int main() try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::chrono::seconds limit(60);
  isolated("loading NCCL", 1, limit, [](int /*rank*/) { show_library(); });
  isolated("asking CUDA", 1, limit, [](int /*rank*/) { show_gpus(); });
  const bool can_try = problems == 0;
  show_shared_memory();
  show_settings();
  if (can_try) {
    try_all_reduce(shared_gpu::count_gpus<Backend>());
  } else {
    fact("All-reduce", "not tried");
  }
  return problems == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
